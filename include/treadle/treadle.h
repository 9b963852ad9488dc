/* Treadle's C API. No function keeps a pointer that it is given. Any thread may call any of them. */
#ifndef TREADLE_TREADLE_H
#define TREADLE_TREADLE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

/* NOLINTBEGIN(performance-enum-size): C has one size for these. */

/* One for each of the errors in <treadle/error.hpp>. */
typedef enum treadle_status {
  TREADLE_OK,
  TREADLE_INPUT_ERROR,
  TREADLE_UNSUPPORTED,
  TREADLE_INDEX_ERROR,
  TREADLE_DEVICE_ERROR,
  TREADLE_OUT_OF_MEMORY,
  TREADLE_INTERNAL_ERROR
} treadle_status;

typedef enum treadle_dtype {
  TREADLE_BOOL,
  TREADLE_INT8,
  TREADLE_UINT8,
  TREADLE_INT16,
  TREADLE_UINT16,
  TREADLE_INT32,
  TREADLE_UINT32,
  TREADLE_INT64,
  TREADLE_FLOAT16,
  TREADLE_BFLOAT16,
  TREADLE_FLOAT32,
  TREADLE_FLOAT64
} treadle_dtype;

/* NOLINTEND(performance-enum-size) */

/* A dense, row-major array on the host. */
typedef struct treadle_tensor {
  const char* name;
  treadle_dtype dtype;
  size_t rank;
  const int64_t* shape;
  const void* data;
  size_t bytes;
} treadle_tensor;

typedef struct treadle_model treadle_model;
typedef struct treadle_result treadle_result;

/* The cause of this thread's last failure. It lasts until the next one. */
const char* treadle_last_error(void);

/* Reads a .treadle or an ONNX file. `driver` is "cuda", "vulkan", "webgpu", a device's id, or null. */
treadle_status treadle_model_load(const char* path, const char* driver, treadle_model** model);
/* The same from memory. */
treadle_status treadle_model_parse(const void* data, size_t bytes, const char* driver, treadle_model** model);
void treadle_model_free(treadle_model* model);

/* The name of the model's device. */
const char* treadle_model_device(const treadle_model* model);
/* These give an array and its length, which last as long as the model. A dynamic extent is -1. */
const treadle_tensor* treadle_model_inputs(const treadle_model* model, size_t* count);
const treadle_tensor* treadle_model_outputs(const treadle_model* model, size_t* count);

/* Takes a tensor for each input, by name, and waits for the outputs. */
treadle_status treadle_model_run(treadle_model* model, const treadle_tensor* inputs, size_t count,
                                 treadle_result** result);
/* Puts the model's state back as it was when it was loaded. */
treadle_status treadle_model_reset(treadle_model* model);

/* The outputs, in the model's order. They last as long as the result, which may outlive the model. */
const treadle_tensor* treadle_result_outputs(const treadle_result* result, size_t* count);
void treadle_result_free(treadle_result* result);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
