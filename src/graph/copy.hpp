#pragma once

#include "graph/graph.hpp"

namespace treadle::graph {

/// `value` with a constant for each size that is in `fixed`.
Sym with_sizes(const Sym& value, const Sizes& fixed);

/// The inputs and the live nodes, with those sizes fixed. The graph's requirements must hold for them.
std::unique_ptr<Graph> copy(const Graph& graph, const Sizes& fixed = {});

/// The inputs, and then the other live nodes, each after those that it reads.
Values inputs_and_live_nodes(const Graph& graph);

}  // namespace treadle::graph
