/* A library of format version 2, written without the compiler or its headers. Users have stored
 * libraries like it, so it must load and run for good: never edit it to follow a change.
 *
 * Its state starts as {7, 7}. Given x int32 [], it appends x to the state and gives the sum of it
 * all. A negative x fails the run after the next state has been written. */
#include <stdint.h>

typedef struct Context {
  int64_t threads;
  const char* fault;
  void (*parallel_for)(void);
  void (*reserve)(void);
  void* (*output)(struct Context*, int64_t index, const int64_t* shape);
  void (*fail)(struct Context*, const char* text, const int64_t* values, int64_t count);
} Context;

__attribute__((section(".tilewright.metadata"), used, retain)) static const char metadata[] =
    "{\"format_version\":2,\"target\":\"llvm\",\"features\":[],\"symbols\":[\"past\"],"
    "\"inputs\":[{\"name\":\"x\",\"dtype\":\"int32\",\"shape\":[]}],"
    "\"outputs\":[{\"name\":\"sum\",\"dtype\":\"int32\",\"shape\":[]}],"
    "\"state\":[{\"name\":\"history\",\"dtype\":\"int32\",\"shape\":[\"past\"],\"start\":[2],"
    "\"initial\":[7,0,0,0]}],\"kernels\":[]}";

int32_t tw_entry(Context* context, const void* const* inputs, const int64_t* symbols) {
  const int32_t x = *(const int32_t*)inputs[0];
  const int32_t* history = inputs[1];
  const int64_t length = symbols[0] + 1;
  int32_t* sum = context->output(context, 0, &length);
  int32_t* next = context->output(context, 1, &length);
  if (!sum || !next) return 1;
  *sum = 0;
  for (int64_t i = 0; i < length; ++i) *sum += next[i] = i + 1 < length ? history[i] : x;
  if (x >= 0) return 0;
  context->fail(context, "x is negative", &length, 0);
  return 1;
}
