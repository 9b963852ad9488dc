#pragma once

#include "graph/graph.hpp"

namespace treadle::solvers {

struct Rotated {
  graph::Value rows;
  graph::Value settled;  ///< A Bool for each matrix, with two axes of 1.
};
/// Rotates pairs of rows until they are orthogonal in their first `width` elements, of which the greatest is
/// near 1.
Rotated orthogonalize(graph::Value given, int64_t width);

}  // namespace treadle::solvers
