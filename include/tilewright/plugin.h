/* The interface through which a library takes over parts of a model. docs/offload.md defines the
 * JSON of a region. A plug-in is a shared library that exports `tw_plugin_entry`, and links to
 * nothing of Tilewright's.
 *
 * A function that returns a string returns NULL on success, and otherwise a message, which must
 * stay valid until that thread next calls the plug-in. Any function may be called from several
 * threads at once, and none may throw. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Later versions only append fields. Tilewright loads every version up to its own. */
#define TW_PLUGIN_VERSION 1

/* Runs iterations [begin, end) of a loop. No two tasks that run at once have the same `thread`. */
typedef void (*tw_task)(void* closure, int64_t begin, int64_t end, int64_t thread);

/* What a region may use during one run. */
typedef struct tw_services tw_services;
struct tw_services {
  /* How many threads the user allows. */
  int64_t threads;

  /* Covers [0, count) on the model's threads, and returns when all is done. Do not nest it. */
  void (*parallel_for)(const tw_services* services, tw_task task, void* closure, int64_t count);

  /* Memory aligned to 64 bytes, or NULL. It lasts until the next call, or until the run returns. */
  void* (*scratch)(const tw_services* services, int64_t bytes);
};

/* `tensors` holds the region's inputs and then its outputs, each dense, row-major and aligned to
 * its element size. No output overlaps another tensor. A constant input keeps its address and its
 * contents for the life of `state`. `sizes` has a number for each of the region's "sizes". */
typedef const char* (*tw_region_function)(void* state, void* const* tensors, const int64_t* sizes,
                                          const tw_services* services);

/* Where generated code goes. Each call copies one file, and all are linked into the model. */
typedef struct tw_code_sink tw_code_sink;
struct tw_code_sink {
  void (*add_c_source)(const tw_code_sink* sink, const char* text);
  void (*add_object)(const tw_code_sink* sink, const void* bytes, size_t size);
};

/* `version`, `name` and `refuse` are required, and so is `generate` or `run`. */
typedef struct tw_plugin {
  int64_t version;  /* TW_PLUGIN_VERSION */
  const char* name; /* Letters, digits and underscores. */

  /* Composite patterns, with semicolons between them: "conv2d add? relu|clip?; multiply add". */
  const char* patterns;

  /* The layouts to convert the graph to first: "conv2d=NHWC,OHWI; pool=NHWC". */
  const char* layouts;

  /* Finds whatever the plug-in needs on this machine. The message should say what to install. */
  const char* (*prepare)(void);

  /* Is shown one node or one match of a pattern, as a region. Says why not, or NULL to take it. */
  const char* (*refuse)(const char* region);

  /* Gives code that exports `function`, a `tw_region_function` whose `state` is NULL. The model
   * then runs without the plug-in. A region for which it gives no code is left to `run`. */
  const char* (*generate)(const char* region, const char* function, const char* target,
                          const tw_code_sink* sink);

  /* `create` is called once for each region when a model is loaded. All sessions share `state`. */
  const char* (*create)(const char* region, void** state);
  tw_region_function run;
  void (*destroy)(void* state);

  /* A library that has threads of its own lends them here, so that two pools do not compete. The
   * model's generated code then runs on them too. Each `thread` must be under `threads`. Returns 0,
   * having done nothing, to leave the loop to the model's own threads. */
  int (*parallel_for)(int64_t threads, tw_task task, void* closure, int64_t count);
} tw_plugin;

__attribute__((visibility("default"))) const tw_plugin* tw_plugin_entry(void);

#ifdef __cplusplus
}
#endif
