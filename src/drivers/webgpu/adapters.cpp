#include <algorithm>
#include <bit>

#include "base/check.hpp"
#include "base/log.hpp"
#include "base/system.hpp"
#include "drivers/webgpu/library.hpp"

namespace treadle::drivers {
namespace webgpu {
namespace {

std::atomic<bool> lost = false;

Library load_library() {
  const std::string named = setting("TREADLE_WEBGPU_LIBRARY");
  const std::string path = named.empty() ? system::kWebGpuLibrary : named;
  const auto opened = system::Library::open(path);
  if (!opened) fail<DeviceError>("webgpu: {}", opened.error());
  Library library{};
#define TREADLE_FIND(name) \
  check<DeviceError>(opened->find(library.name, "wgpu" #name), "webgpu: '{}' lacks wgpu" #name, path);
  TREADLE_WEBGPU_FUNCTIONS(TREADLE_FIND)
#undef TREADLE_FIND
  opened->find(library.DeviceCreateShaderModuleTrusted, "wgpuDeviceCreateShaderModuleTrusted");
  opened->find(library.DevicePoll, "wgpuDevicePoll");
  opened->find(library.QueueGetTimestampPeriod, "wgpuQueueGetTimestampPeriod");
  return library;
}

Owned<WGPUInstance> create_instance() {
  WGPUInstanceExtras extras{};
  extras.chain.sType = static_cast<WGPUSType>(WGPUSType_InstanceExtras);
  extras.backends = WGPUInstanceBackend_Primary;
  WGPUInstanceDescriptor descriptor{};
  if (api().is_wgpu()) descriptor.nextInChain = &extras.chain;
  return {api().CreateInstance(&descriptor), api().InstanceRelease};
}

void request_adapter(Hardware& hardware) {
  struct Reply {
    WGPUAdapter adapter = nullptr;
    std::atomic<bool> done = false;
  } reply;
  WGPURequestAdapterOptions options{};
  options.powerPreference = WGPUPowerPreference_HighPerformance;
  const auto receive = [](WGPURequestAdapterStatus, WGPUAdapter adapter, WGPUStringView, void* data, void*) {
    static_cast<Reply*>(data)->adapter = adapter;
    static_cast<Reply*>(data)->done = true;
  };
  api().InstanceRequestAdapter(hardware.instance.get(), &options,
                               {nullptr, WGPUCallbackMode_AllowProcessEvents, receive, &reply, nullptr});
  hardware.wait(reply.done);
  check<DeviceError>(reply.adapter != nullptr, "webgpu: there is no adapter");
  hardware.adapter = {reply.adapter, api().AdapterRelease};
}

}  // namespace

const Library& api() {
  static const Library library = load_library();
  return library;
}

void check_alive() {
  check<DeviceError>(!lost, "webgpu: the device is lost, and works again only in a new process");
}

void guarded(const std::function<void()>& call) {
  if (!lost && !system::returns_from(call)) lost = true;
  check_alive();
}

WGPUDeviceLostCallbackInfo loss_callback() {
  const auto receive = [](const WGPUDevice*, WGPUDeviceLostReason reason, WGPUStringView, void*, void*) {
    if (reason != WGPUDeviceLostReason_FailedCreation) lost = true;
  };
  return {nullptr, WGPUCallbackMode_AllowProcessEvents, receive, nullptr, nullptr};
}

void Events::process() const {
  guarded([&] {
    // Through its instance, wgpu-native says nothing of a lost device, whose work never finishes.
    if (api().DevicePoll != nullptr) {
      api().DevicePoll(device, 0, nullptr);
    } else {
      api().InstanceProcessEvents(instance);
    }
  });
}

}  // namespace webgpu

std::vector<Adapter> webgpu_adapters() {
  using namespace webgpu;
  const auto hardware = std::make_shared<Hardware>(Hardware{create_instance()});
  request_adapter(*hardware);
  WGPUAdapter adapter = hardware->adapter.get();
  const auto enable = [&](auto feature) {
    const auto name = static_cast<WGPUFeatureName>(feature);
    if (api().AdapterHasFeature(adapter, name) == 0) return false;
    hardware->features.push_back(name);
    return true;
  };
  WGPUAdapterInfo info{};
  api().AdapterGetInfo(adapter, &info);
  api().AdapterGetLimits(adapter, &hardware->limits);
  hardware->software = info.adapterType == WGPUAdapterType_CPU;
  enable(WGPUFeatureName_TimestampQuery);

  const WGPULimits& limits = hardware->limits;
  const bool subgroups =
      api().is_wgpu() ? enable(WGPUNativeFeature_Subgroup) : enable(WGPUFeatureName_Subgroups);
  // wgpu does not report subgroup sizes; WebGPU promises 4.
  const int subgroup = info.vendorID == kNvidia ? 32 : std::max(static_cast<int>(info.subgroupMinSize), 4);
  const bool int64 = api().is_wgpu() && enable(WGPUNativeFeature_ShaderInt64);
  const kernel::Capabilities capabilities{
      .target = kernel::Target::Wgsl,
      .f16 = enable(WGPUFeatureName_ShaderF16),
      .int64 = int64,
      .float64 = int64 && enable(WGPUNativeFeature_ShaderF64),
      .rounds_quotients = hardware->software,
      .unrolls = !hardware->software,
      .rounds_halves = info.vendorID == kNvidia,
      .float_atomics = api().is_wgpu() && enable(WGPUNativeFeature_ShaderFloat32Atomic),
      .subgroup = subgroups ? subgroup : 0,
      .max_threads = static_cast<int>(std::bit_floor(
          std::min({limits.maxComputeInvocationsPerWorkgroup, limits.maxComputeWorkgroupSizeX, 1024U}))),
      .shared_bytes = static_cast<int>(limits.maxComputeWorkgroupStorageSize),
      .max_bindings = static_cast<int>(std::min(limits.maxStorageBuffersPerShaderStage, 32U)),
      .max_groups = limits.maxComputeWorkgroupsPerDimension,
      .max_binding_bytes = usable_binding_bytes(limits.maxStorageBufferBindingSize),
      .max_buffer_bytes = static_cast<int64_t>(std::min(limits.maxBufferSize, std::uint64_t{1} << 62))};
  Adapter result{{.id{}, .driver = "webgpu", .name = text(info.device), .software = hardware->software},
                 capabilities,
                 text(info.description),
                 [hardware] { return open(hardware); }};
  api().AdapterInfoFreeMembers(info);
  return {result};
}

}  // namespace treadle::drivers
