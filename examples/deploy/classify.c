/* Prints the best class for raw float32 values on standard input: classify MODEL.so < image.raw
 * The model takes one tensor of a fixed shape, and its first output holds a score for each class.
 */
#include <stdio.h>
#include <stdlib.h>
#include <tilewright/runtime.h>

static void fail(const char* message) {
  fprintf(stderr, "error: %s\n", message);
  exit(1);
}

static void check(tw_status status) {
  if (status != TW_OK) fail(tw_last_error());
}

static size_t count_elements(const int64_t* shape, int ndim) {
  size_t count = 1;
  for (int axis = 0; axis < ndim; ++axis) {
    if (shape[axis] < 1) fail("every size must be fixed and positive");
    count *= (size_t)shape[axis];
  }
  return count;
}

int main(int argc, char** argv) {
  if (argc != 2) fail("usage: classify MODEL.so < image.raw");
  tw_model* model;
  tw_session* session;
  const tw_tensor_info* info;
  check(tw_model_open(argv[1], &model));
  check(tw_session_create(model, 0, &session));
  check(tw_model_input(model, 0, &info));

  const size_t count = count_elements(info->shape, info->ndim);
  float* values = calloc(count, sizeof(float));
  if (!values || fread(values, sizeof(float), count, stdin) != count) fail("too few values");
  const DLTensor input = {.data = values,
                          .device = {kDLCPU, 0},
                          .ndim = info->ndim,
                          .dtype = {kDLFloat, 32, 1},
                          .shape = (int64_t*)info->shape};

  DLTensor output;
  check(tw_session_run(session, &input, 1, NULL, 0));
  check(tw_session_output(session, 0, &output));
  if (output.dtype.code != kDLFloat || output.dtype.bits != 32) fail("the scores are not float32");

  const float* scores = output.data;
  const size_t classes = count_elements(output.shape, output.ndim);
  size_t best = 0;
  for (size_t i = 1; i < classes; ++i) {
    if (scores[i] > scores[best]) best = i;
  }
  printf("%zu\n", best);

  free(values);
  tw_session_destroy(session);
  tw_model_close(model);
  return 0;
}
