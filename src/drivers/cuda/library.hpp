#pragma once

#include <cuda.h>

#include "drivers/driver.hpp"

namespace treadle::drivers::cuda {

// cuda.h turns some of these names into versioned ones, here and wherever they are used.
// clang-format off
#define TREADLE_CUDA_FUNCTIONS(X) \
  X(cuInit) X(cuDriverGetVersion) X(cuGetErrorString) X(cuDeviceGetCount) X(cuDeviceGet) X(cuDeviceGetName) \
  X(cuDeviceGetAttribute) X(cuDeviceTotalMem) X(cuDevicePrimaryCtxRetain) X(cuDevicePrimaryCtxRelease) \
  X(cuCtxPushCurrent) X(cuCtxPopCurrent) X(cuCtxSynchronize) \
  X(cuMemAlloc) X(cuMemFree) X(cuMemHostAlloc) X(cuMemFreeHost) \
  X(cuMemcpyHtoDAsync) X(cuMemcpyDtoHAsync) X(cuLinkCreate) X(cuLinkAddData) X(cuLinkComplete) X(cuLinkDestroy) \
  X(cuModuleLoadData) X(cuModuleUnload) X(cuModuleGetFunction) X(cuFuncSetAttribute) X(cuStreamCreate) \
  X(cuStreamDestroy) X(cuStreamSynchronize) X(cuStreamBeginCapture) X(cuStreamEndCapture) X(cuLaunchKernelEx) \
  X(cuGraphInstantiate) X(cuGraphLaunch) X(cuGraphDestroy) X(cuGraphExecDestroy) X(cuEventCreate) \
  X(cuEventDestroy) X(cuEventRecordWithFlags) X(cuEventSynchronize) X(cuEventQuery) X(cuTensorMapEncodeTiled)
// clang-format on

/// The CUDA driver, opened at run time.
struct Library {
#define TREADLE_DECLARE(name) decltype(&::name) name;  // NOLINT(bugprone-macro-parentheses)
  TREADLE_CUDA_FUNCTIONS(TREADLE_DECLARE)
#undef TREADLE_DECLARE
  /// cuEventElapsedTime as every CUDA 12 driver has it.
  CUresult (*elapsed_time)(float*, CUevent, CUevent);
};

const Library& api();

/// Throws OutOfMemoryError or DeviceError, saying what was being done.
void verify(CUresult result, std::string_view doing);

std::unique_ptr<Device> open(CUdevice device);

}  // namespace treadle::drivers::cuda
