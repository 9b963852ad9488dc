#include "kernel/capabilities.hpp"

#include <algorithm>

#include "base/check.hpp"

namespace treadle::kernel {

void Capabilities::disable(std::string_view name) {
  if (name == "f16") {
    f16 = false;
    matrix = 0;
  } else if (name == "int64") {
    int64 = float64 = false;
  } else if (name == "subgroups") {
    subgroup = 0;
    matrix = 0;
  } else if (name == "matrices") {
    matrix = 0;
  } else if (name == "warpgroups" || name == "async") {
    // This is how code for older architectures runs on a newer device.
    architecture = std::min(architecture, name == "async" ? 75 : 80);
    warpgroups = false;
    async_copies = async_copies && architecture >= 80;
    bf16 = bf16 && architecture != 75;
  } else if (name == "atomics") {
    float_atomics = false;
  } else if (name == "limits") {
    const Capabilities least;
    shared_bytes = std::min(shared_bytes, least.shared_bytes);
    max_threads = least.max_threads;
    // Bulk copies read whole buffers, which the binding limit would cut.
    warpgroups = async_copies = false;
    max_bindings = std::min(max_bindings, least.max_bindings);
    max_groups = std::min(max_groups, least.max_groups);
    max_binding_bytes = std::min(max_binding_bytes, least.max_binding_bytes);
    max_buffer_bytes = std::min(max_buffer_bytes, least.max_buffer_bytes);
  } else {
    fail(
        "cannot disable '{}': choose from f16, int64, subgroups, matrices, warpgroups, async, atomics, "
        "limits and fusion",
        name);
  }
}

Capabilities cuda_capabilities(int compute_capability) {
  const bool ampere = compute_capability >= 80;
  const int kibibytes = compute_capability == 90 ? 227 : compute_capability == 80 ? 163 : ampere ? 99 : 64;
  return {.target = Target::Ptx,
          .f16 = true,
          .int64 = true,
          .float64 = true,
          .rounds_halves = true,
          .float_atomics = true,
          .subgroup = 32,
          .matrix = 16,
          .architecture = compute_capability >= 90 ? 90
                          : ampere                 ? 80
                                                   : 75,
          .bf16 = ampere,
          .async_copies = ampere,
          .warpgroups = compute_capability == 90,
          .max_threads = 1024,
          .shared_bytes = kibibytes << 10,
          .max_bindings = 32,
          .max_groups = (std::int64_t{1} << 31) - 1,
          .max_binding_bytes = std::int64_t{1} << 36,
          .max_buffer_bytes = std::int64_t{1} << 36};
}

}  // namespace treadle::kernel
