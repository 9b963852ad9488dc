#pragma once

#include "graph/graph.hpp"
#include "kernel/capabilities.hpp"

namespace treadle {

// A static size past a limit is an error. A dynamic one becomes a requirement of the graph.

/// Kernels index in 32 bits, and not every device has float64.
void check_computable(graph::Value node, const kernel::Capabilities& capabilities);
/// A tensor must fit one buffer and, if its size is dynamic, one binding.
void check_storable(graph::Value node, const kernel::Capabilities& capabilities);

}  // namespace treadle
