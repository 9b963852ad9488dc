#pragma once

#include "runtime/devices.hpp"

namespace treadle::runtime {

/// Compiles a kernel through the cache on disk. The cache is disposable: an entry that is missing or
/// damaged, or that cannot be written, costs only time.
std::unique_ptr<drivers::Pipeline> compile_cached(OpenDevice& device, const plan::Kernel& kernel);

}  // namespace treadle::runtime
