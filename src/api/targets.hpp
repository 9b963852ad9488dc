// What a model can be compiled for, with or without the device at hand.
#pragma once

#include <string>

#include "kernel/capabilities.hpp"

namespace treadle {

/// "webgpu" is what every WebGPU device has. Others are NVIDIA's architectures, and this machine's devices.
kernel::Capabilities capabilities_of(const std::string& target);

/// Whether a plan that was compiled for `planned` is as good on `device` as one of its own.
bool serves(kernel::Capabilities planned, const kernel::Capabilities& device);

}  // namespace treadle
