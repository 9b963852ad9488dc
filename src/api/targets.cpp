#include "api/targets.hpp"

#include "base/check.hpp"
#include "runtime/devices.hpp"

namespace treadle {

kernel::Capabilities capabilities_of(const std::string& target) {
  for (const int level : {75, 80, 86, 89, 90, 100, 120}) {
    if (target == format("sm_{}", level)) return kernel::cuda_capabilities(level);
  }
  if (target == "webgpu") return {};
  check(target.contains(':') || target == "cuda" || target == "vulkan",
        "there is no target '{}'; choose webgpu, a device's id, or one of sm_75, sm_80, sm_86, sm_89, sm_90, "
        "sm_100 and sm_120",
        target);
  return runtime::open_device(target).adapter.capabilities;
}

bool serves(kernel::Capabilities planned, const kernel::Capabilities& device) {
  // Cards of one architecture differ in these, and no kernel needs either.
  planned.cores = device.cores;
  planned.max_buffer_bytes = device.max_buffer_bytes;
  return planned == device;
}

}  // namespace treadle
