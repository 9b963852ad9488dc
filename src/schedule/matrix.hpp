#pragma once

#include "kernel/tile/staged_loop.hpp"
#include "schedule/evaluator.hpp"

namespace treadle::schedule {

/// A node seen as a batch of matrices.
struct Matrices {
  graph::Value node;
  Shape batches;
  Sym lines;
  Sym width;
  /// The node's coordinates for an element.
  std::function<Coordinates(const Coordinates& batch, const Sym& line, const Sym& column)> place;
  /// Whether lines past the end may hold anything, where they would be zero.
  bool spare_lines = false;

  /// One matrix of the batch, for a staged loop.
  kernel::MatrixSource source(kernel::Builder& b, Evaluator& evaluator, const Coordinates& batch) const;
};

}  // namespace treadle::schedule
