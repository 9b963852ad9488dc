// Printers of lowered kernels. Buffers are bound in order from 0, in one set. Parameters are push constants
// in SPIR-V, and one more binding, a uniform buffer, in WGSL. The entry point is "main".
#pragma once

#include "kernel/capabilities.hpp"
#include "kernel/ir.hpp"
#include "plan/plan.hpp"

namespace treadle::emit {

std::string wgsl(const kernel::Kernel& kernel);
/// The bytes of a SPIR-V 1.5 module for Vulkan.
std::string spirv(const kernel::Kernel& kernel, const kernel::Capabilities& capabilities);

/// The entry point takes a pointer for each buffer, then the parameters, then the tensor maps.
std::string ptx(const kernel::Kernel& kernel, const kernel::Capabilities& capabilities);

/// Whether a launch may begin while the one before still runs.
bool starts_early(const kernel::Kernel& kernel, const kernel::Capabilities& capabilities);

/// The code for the device's target, with what a driver needs to know of it.
plan::Kernel package(const kernel::Kernel& kernel, const kernel::Capabilities& capabilities);

/// A line for each instruction, with operands as plain numbers.
std::string spirv_listing(const std::string& code);

inline std::string readable(const std::string& code, const kernel::Capabilities& capabilities) {
  return capabilities.target == kernel::Target::Spirv ? spirv_listing(code) : code;
}

}  // namespace treadle::emit
