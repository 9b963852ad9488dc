// Products with few rows, whose time goes into reading the other side once.
#pragma once

#include "graph/graph.hpp"

namespace treadle::graph {

constexpr int kMostMatvecRows = 4;

/// Whether `x` is a Contract with a few rows and many columns, each of which lies along the depth in memory.
bool is_matvec(Value x);

/// Whether `x` only scales and rearranges what an Unpack gives, by constants.
bool is_quantized(Value x);

/// Whether `x` is a Gather of whole matrices, such as the weights of the experts that tokens go to.
bool picks_matrices(Value x);

}  // namespace treadle::graph
