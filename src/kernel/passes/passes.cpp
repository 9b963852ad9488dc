#include "kernel/passes/passes.hpp"

#include "base/log.hpp"

namespace treadle::kernel {

Kernel lower(Kernel kernel, const Capabilities& capabilities) {
  const auto settle = [&](Kernel next) {
    kernel = std::move(next);
    remove_dead(kernel);
    verify(kernel);
  };
  sink_stores(kernel);
  settle(Kernel(kernel));
  if (logging(Log::Ir)) log(Log::Ir, "{}", to_string(kernel));
  settle(lower_memory(kernel, capabilities));
  settle(lower_math(kernel, capabilities));
  if (!capabilities.int64) settle(lower_int64(kernel));
  settle(split_bindings(kernel, capabilities));
  load_ahead(kernel, capabilities);
  settle(fold_grid(kernel, capabilities));
  return kernel;
}

Kernel lower_for_opencl(const Kernel& kernel) {
  const Capabilities capabilities{.target = Target::Spirv, .int64 = true, .float64 = true};
  Kernel lowered = lower_math(lower_memory(kernel, capabilities, true), capabilities);
  load_ahead(lowered, capabilities);
  remove_dead(lowered);
  return lowered;
}

}  // namespace treadle::kernel
