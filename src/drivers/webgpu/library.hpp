#pragma once

#define WGPU_SKIP_DECLARATIONS
#include <webgpu.h>
#include <wgpu.h>

#include <atomic>

#include "drivers/driver.hpp"

namespace treadle::drivers::webgpu {

// clang-format off
#define TREADLE_WEBGPU_FUNCTIONS(X) \
  X(CreateInstance) X(InstanceProcessEvents) X(InstanceRequestAdapter) X(AdapterGetInfo) X(AdapterInfoFreeMembers) \
  X(AdapterGetLimits) X(AdapterHasFeature) X(AdapterRequestDevice) X(DeviceGetQueue) X(DeviceCreateBuffer) \
  X(DeviceCreateShaderModule) X(DeviceCreateBindGroupLayout) X(DeviceCreatePipelineLayout) \
  X(DeviceCreateComputePipeline) X(DeviceCreateBindGroup) X(DeviceCreateCommandEncoder) X(DeviceCreateQuerySet) \
  X(CommandEncoderBeginComputePass) X(CommandEncoderCopyBufferToBuffer) X(CommandEncoderResolveQuerySet) \
  X(CommandEncoderFinish) X(ComputePassEncoderSetPipeline) X(ComputePassEncoderSetBindGroup) \
  X(ComputePassEncoderDispatchWorkgroups) X(ComputePassEncoderEnd) X(QueueWriteBuffer) X(QueueSubmit) \
  X(BufferMapAsync) X(BufferGetConstMappedRange) X(BufferUnmap) X(InstanceRelease) X(AdapterRelease) \
  X(DeviceRelease) X(QueueRelease) X(BufferRelease) X(ShaderModuleRelease) X(BindGroupLayoutRelease) \
  X(PipelineLayoutRelease) X(ComputePipelineRelease) X(BindGroupRelease) X(CommandEncoderRelease) \
  X(CommandBufferRelease) X(ComputePassEncoderRelease) X(QuerySetRelease) X(CommandEncoderClearBuffer) \
  X(QueueOnSubmittedWorkDone)
// clang-format on

/// An implementation of webgpu.h, opened at run time.
struct Library {
#define TREADLE_DECLARE(name) WGPUProc##name name;
  TREADLE_WEBGPU_FUNCTIONS(TREADLE_DECLARE)
#undef TREADLE_DECLARE

  // wgpu-native's extensions, which are null in another implementation.
  decltype(&wgpuDeviceCreateShaderModuleTrusted) DeviceCreateShaderModuleTrusted;
  decltype(&wgpuDevicePoll) DevicePoll;
  decltype(&wgpuQueueGetTimestampPeriod) QueueGetTimestampPeriod;

  bool is_wgpu() const { return QueueGetTimestampPeriod != nullptr; }
};

/// The library that TREADLE_WEBGPU_LIBRARY names, or else the wgpu-native that is installed beside Treadle.
const Library& api();

/// Throws if a call has found the device lost.
void check_alive();
/// For the calls in which wgpu-native aborts when it finds that: submitting, polling, and reading a mapping.
void guarded(const std::function<void()>& call);
/// For a device's descriptor. Through it, any other call reports a lost device.
WGPUDeviceLostCallbackInfo loss_callback();

/// Runs the callbacks of a device's finished work.
struct Events {
  void process() const;

  WGPUInstance instance;
  WGPUDevice device;
};

/// Owns a WebGPU object.
template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, void (*)(Handle)>;

inline std::string text(WGPUStringView view) {
  return view.data == nullptr         ? ""
         : view.length == WGPU_STRLEN ? view.data
                                      : std::string(view.data, view.length);
}

struct Hardware {
  Owned<WGPUInstance> instance;
  Owned<WGPUAdapter> adapter{nullptr, nullptr};
  std::vector<WGPUFeatureName> features{};
  WGPULimits limits{};
  bool software = false;

  /// Runs callbacks until one sets `done`.
  void wait(const std::atomic<bool>& done) const {
    poll(software, [&] {
      api().InstanceProcessEvents(instance.get());
      return done.load();
    });
  }
};

std::unique_ptr<Device> open(std::shared_ptr<const Hardware> hardware);

}  // namespace treadle::drivers::webgpu
