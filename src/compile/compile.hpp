#pragma once

#include "graph/graph.hpp"
#include "kernel/capabilities.hpp"
#include "plan/plan.hpp"

namespace treadle {

/// Optimises `graph` in place and plans it for a device. With `fuse` off, each op gets kernels of its own.
plan::Plan compile(graph::Graph& graph, const kernel::Capabilities& capabilities, bool fuse);

}  // namespace treadle
