#include "emit/emit.hpp"

namespace treadle::emit {

using namespace kernel;

bool starts_early(const Kernel& kernel, const Capabilities& capabilities) {
  // It saves time once, but each thread pays for the wait, and those of a custom kernel may do little else.
  constexpr int64_t kMostCustomThreads = 1 << 20;
  return capabilities.architecture >= 90 &&
         (!kernel.custom ||
          proves_less(kernel.grid[0] * kernel.grid[1] * kernel.threads, kMostCustomThreads));
}

plan::Kernel package(const Kernel& kernel, const Capabilities& capabilities) {
  plan::Kernel result{kernel.name,
                      capabilities.target == Target::Wgsl
                          ? wgsl(kernel)
                          : (capabilities.target == Target::Spirv ? spirv : ptx)(kernel, capabilities),
                      {},
                      static_cast<int>(kernel.parameters.size())};
  result.starts_early = starts_early(kernel, capabilities);
  result.threads = kernel.threads;
  result.shared_bytes = shared_offsets(kernel).back();
  kernel.walk(kernel.body,
              [&](Id id) { result.uses_matrices = result.uses_matrices || kernel[id].op == Op::MatrixFma; });
  for (const Buffer& buffer : kernel.buffers) {
    if (buffer.is_bound()) result.writes.push_back(buffer.access == Access::Write);
  }
  return result;
}

}  // namespace treadle::emit
