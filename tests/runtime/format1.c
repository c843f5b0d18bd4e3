/* A library of format version 1, written without the compiler or its headers. Users have stored
 * libraries like it, so it must load and run for good: never edit it to follow a change.
 *
 * Given x float32 [n] and i int64 [], it gives twice = 2 * x and picked = x[i]. */
#include <stdint.h>
#include <string.h>

typedef void Task(void* closure, int64_t begin, int64_t end, int64_t thread);

typedef struct Context {
  int64_t threads;
  const char* fault;
  void (*parallel_for)(struct Context*, Task*, void* closure, int64_t count);
  void* (*reserve)(struct Context*, int64_t slot, int64_t bytes, int64_t keep);
  void* (*output)(struct Context*, int64_t index, const int64_t* shape);
  void (*fail)(struct Context*, const char* text, const int64_t* values, int64_t count);
  void (*begin_kernel)(struct Context*, int64_t kernel);
  void (*end_kernel)(struct Context*, int64_t kernel, int64_t flops, int64_t bytes);
} Context;

__attribute__((section(".tilewright.metadata"), used, retain)) static const char metadata[] =
    "{\"format_version\":1,\"target\":\"llvm\",\"features\":[],\"symbols\":[\"n\"],"
    "\"inputs\":[{\"name\":\"x\",\"dtype\":\"float32\",\"shape\":[\"n\"]},"
    "{\"name\":\"i\",\"dtype\":\"int64\",\"shape\":[]}],"
    "\"outputs\":[{\"name\":\"twice\",\"dtype\":\"float32\",\"shape\":[\"n\"]},"
    "{\"name\":\"picked\",\"dtype\":\"float32\",\"shape\":[]}],"
    "\"kernels\":[{\"name\":\"add\",\"nodes\":[\"<script>\"],\"ops\":[\"add\"],"
    "\"implementation\":\"loop\",\"device\":\"cpu\",\"schedule\":\"default\"}]}";

static void double_in_place(void* values, int64_t begin, int64_t end, int64_t thread) {
  (void)thread;
  for (int64_t i = begin; i < end; ++i) ((float*)values)[i] *= 2;
}

int32_t tw_entry(Context* context, const void* const* inputs, const int64_t* symbols) {
  const float* x = inputs[0];
  const int64_t n = symbols[0];
  const int64_t i = *(const int64_t*)inputs[1];
  if (i < 0 || i >= n) {
    context->fail(context, "the index \1 is not under \1", (const int64_t[]){i, n}, 2);
    return 1;
  }
  float* scratch = context->reserve(context, 0, 4 * n, 0);
  float* twice = context->output(context, 0, &n);
  float* picked = context->output(context, 1, &n);
  if (!scratch || !twice || !picked) return 1;
  if (context->begin_kernel) context->begin_kernel(context, 0);
  memcpy(scratch, x, 4 * n);
  context->parallel_for(context, double_in_place, scratch, n);
  memcpy(twice, scratch, 4 * n);
  if (context->end_kernel) context->end_kernel(context, 0, n, 8 * n);
  *picked = x[i];
  return 0;
}
