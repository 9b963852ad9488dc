// Questions that schedules ask about shapes and about the order of memory.
#pragma once

#include "kernel/tile/shared_tile.hpp"
#include "schedule/evaluator.hpp"

namespace treadle::schedule {

/// The largest power of two, up to `most`, that is known to divide `extent`.
int lanes_dividing(const Sym& extent, int most);
/// How many elements of `dtype` a thread should take at once.
int natural_lanes(DType dtype);

/// The last of `axes` that has more than one element, or the constant 0.
Sym innermost(std::span<const Sym> axes);
/// Whether neighbours of `node` along `axis`, one of `axes_of(node->shape)`, are neighbours in memory.
bool runs_along(const Group& group, graph::Value node, const Sym& axis);
/// The group's read of its largest operand, of those whose position is known.
const Group::Read* main_read(const Group& group);

/// A kernel with a thread for each of `count` items; `body` gets an item's number.
kernel::Kernel for_each_item(const std::string& name, const Group& group, const Sym& count,
                             const std::function<void(kernel::Builder&, Evaluator&, const Sym&)>& body);

/// A matrix in a node: the last `depth_axes` of the node, as one, against an axis that `place` spreads over
/// the rest.
struct MatrixOperand {
  graph::Value node;
  Sym extent;
  Shape depth;
  std::function<Coordinates(const Sym& outer)> place;

  /// The tile that starts at (`outer`, `deep`). It is zero past the depth, and arbitrary past the extent.
  kernel::TileCopy::Source tile(kernel::Builder& b, Evaluator& evaluator, bool lines_along_depth,
                                const Sym& outer, const Sym& deep) const;
};

}  // namespace treadle::schedule
