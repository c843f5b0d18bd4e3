/* A plug-in that negates float32 vectors, and misbehaves as the macros below tell it to. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tilewright/plugin.h>

#ifndef VERSION
#define VERSION TW_PLUGIN_VERSION
#endif

/* With LOG, takes only what it sees as one composite, and appends each region to that file. */
static const char* refuse(const char* region) {
#ifdef LOG
  return strstr(region, "\"composites\":[]") ? "it takes only composites" : NULL;
#else
  return strstr(region, "\"op\":\"negative\"") ? NULL : "it only negates";
#endif
}

static const char* generate(const char* region, const char* function, const char* target,
                            const tw_code_sink* sink) {
  static char bytes[1 << 16];
#if defined(OBJECT)
  FILE* file = fopen(OBJECT, "rb");
  sink->add_object(sink, bytes, fread(bytes, 1, sizeof bytes, file));
  fclose(file);
#elif defined(SOURCE)
  snprintf(bytes, sizeof bytes, SOURCE, function);
  sink->add_c_source(sink, bytes);
#elif defined(LOG)
  FILE* file = fopen(LOG, "a");
  fprintf(file, "%s\n", region);
  fclose(file);
#endif
  return NULL;
}

static const char* run(void* state, void* const* tensors, const int64_t* sizes,
                       const tw_services* services) {
  if (sizes[0] == 13) return "13 is unlucky";
  for (int64_t i = 0; i < sizes[0]; ++i) ((float*)tensors[1])[i] = -((float*)tensors[0])[i];
  return NULL;
}

const tw_plugin* tw_plugin_entry(void) {
  static const tw_plugin plugin = {.version = VERSION,
                                   .name = "probe",
#ifdef LOG
                                   .patterns = "conv2d add? relu|sigmoid",
                                   .layouts = "conv2d=NHWC,OHWI",
#endif
                                   .refuse = refuse,
                                   .generate = generate,
                                   .run = run};
  return &plugin;
}
