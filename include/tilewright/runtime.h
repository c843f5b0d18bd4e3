/* Runs compiled libraries from C. Link with -ltilewright_runtime.
 *
 * No call throws or exits. A model is immutable, and any number of threads may share it. A session
 * belongs to one caller at a time, and holds the state of a model that has any. */
#ifndef TILEWRIGHT_RUNTIME_H
#define TILEWRIGHT_RUNTIME_H

#include <dlpack/dlpack.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* DLPack's type code for booleans, which its older headers lack. */
#define TW_DL_BOOL 6

typedef enum tw_status {
  TW_OK = 0,
  TW_ERROR = 1,         /* Anything that is not listed below. */
  TW_INVALID_MODEL = 2, /* The file is not a whole compiled library. */
  TW_UNSUPPORTED = 3,   /* The library is for another machine or a newer runtime. */
  TW_INVALID_INPUT = 4  /* An argument or a tensor is wrong, or a file cannot be read. */
} tw_status;

typedef struct tw_model tw_model;
typedef struct tw_session tw_session;

/* An input or an output. It lives as long as its model. */
typedef struct tw_tensor_info {
  const char* name;
  DLDataType dtype;
  int ndim;
  const int64_t* shape;       /* -1 where the size is known only at run time. */
  const char* const* symbols; /* The names of those sizes, and NULL for the others. */
} tw_tensor_info;

/* The message of this thread's last failed call. It lasts until the next one fails. */
const char* tw_last_error(void);

tw_status tw_model_open(const char* path, tw_model** model);

/* Opens a library that is `length` bytes of an open file, such as an uncompressed entry of an
 * Android package. The descriptor keeps its position, and may be closed afterwards. If `offset` is
 * a multiple of the page size the weights are mapped, and otherwise they are copied. */
tw_status tw_model_open_fd(int fd, int64_t offset, int64_t length, tw_model** model);

/* Opens a copy of a library that is in memory. */
tw_status tw_model_open_bytes(const void* bytes, size_t length, tw_model** model);

/* The target whose code the model runs. It lives as long as the model. NULL gives NULL. */
const char* tw_model_target(const tw_model* model);

/* Sessions of the model stay usable. Accepts NULL. */
void tw_model_close(tw_model* model);

size_t tw_model_input_count(const tw_model* model);
size_t tw_model_output_count(const tw_model* model);
tw_status tw_model_input(const tw_model* model, size_t index, const tw_tensor_info** info);
tw_status tw_model_output(const tw_model* model, size_t index, const tw_tensor_info** info);

/* `threads` counts the caller's. 0 means TILEWRIGHT_NUM_THREADS, or else every usable core. */
tw_status tw_session_create(const tw_model* model, int threads, tw_session** session);

/* Makes a new session that starts from this one's state, and then goes its own way. */
tw_status tw_session_copy(const tw_session* session, tw_session** copy);

/* Returns the session's state to its start. */
tw_status tw_session_reset(tw_session* session);

/* Forgets the positions from `length` on, where runs only append to the state, as they do to a
 * key-value cache. */
tw_status tw_session_truncate(tw_session* session, int64_t length);

/* Accepts NULL. */
void tw_session_destroy(tw_session* session);

/* Runs the model on tensors in host memory, in the model's order and with any strides. The results
 * are written into `outputs`, which may overlap the inputs. With an `output_count` of 0, the
 * session allocates them instead. A failed run leaves the session usable, and its state as it was.
 */
tw_status tw_session_run(tw_session* session, const DLTensor* inputs, size_t input_count,
                         const DLTensor* outputs, size_t output_count);

/* The same for a model for CUDA, on the caller's `cudaStream_t`; NULL is the default stream. It
 * does not wait at its end, so tensors on the device must last until the stream has done the work.
 */
tw_status tw_session_run_on_stream(tw_session* session, const DLTensor* inputs, size_t input_count,
                                   const DLTensor* outputs, size_t output_count, void* stream);

/* Describes an output that the session allocated in its last run. It is dense, and lasts until the
 * next run ends, so it may be an input of that run. */
tw_status tw_session_output(const tw_session* session, size_t index, DLTensor* output);

#ifdef __cplusplus
}
#endif

#endif
