#include "kernel/capabilities.hpp"

#include <algorithm>

#include "base/check.hpp"

namespace treadle::kernel {

void Capabilities::disable(std::string_view name) {
  if (name == "f16") {
    f16 = false;
    matrix = 0;
  } else if (name == "int64") {
    int64 = false;
  } else if (name == "subgroups") {
    subgroup = 0;
    matrix = 0;
  } else if (name == "matrices") {
    matrix = 0;
  } else if (name == "limits") {
    const Capabilities least;
    shared_bytes = std::min(shared_bytes, least.shared_bytes);
    max_bindings = std::min(max_bindings, least.max_bindings);
    max_groups = std::min(max_groups, least.max_groups);
    max_binding_bytes = std::min(max_binding_bytes, least.max_binding_bytes);
    max_buffer_bytes = std::min(max_buffer_bytes, least.max_buffer_bytes);
  } else {
    fail("cannot disable '{}': choose from f16, int64, subgroups, matrices, limits and fusion", name);
  }
}

}  // namespace treadle::kernel
