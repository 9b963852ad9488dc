// Questions that schedules ask about shapes and about the order of memory.
#pragma once

#include "schedule/evaluator.hpp"

namespace treadle::schedule {

/// The largest power of two, up to `most`, that is known to divide `extent`.
int lanes_dividing(const Sym& extent, int most);
/// The largest power of two up to `at_most`, but between `least` and `most`.
int power_of_two(int64_t at_most, int least, int most);
/// How many elements of `dtype` a thread should take at once.
int natural_lanes(DType dtype);

/// The last of `axes` that has more than one element, or the constant 0.
Sym innermost(std::span<const Sym> axes);
/// Where an element of `node` lies in the operand that it mainly comes from.
Sym position_in_memory(const Group& group, graph::Value node);
/// Whether neighbours of `node` along `axis`, one of `axes_of(node->shape)`, are neighbours in memory.
bool runs_along(const Group& group, graph::Value node, const Sym& axis);
/// The group's read of its largest operand, of those whose position is known.
const Group::Read* main_read(const Group& group);

/// A tensor as lines along one of its axes.
struct Lines {
  Lines(const Shape& shape, int axis);
  /// Those that a node works along.
  explicit Lines(graph::Value node) : Lines(node->shape, node->axes[0]) {}

  /// It exists only inside the tensor.
  Run run(kernel::Builder& b, const Sym& line, const Sym& place, int lanes = 1) const;

  int axis;
  Sym length;
  Shape others;
  Sym count;
};

/// A kernel with a thread for each of `count` items; `body` gets an item's number.
kernel::Kernel for_each_item(const std::string& name, const Group& group, const Sym& count,
                             const std::function<void(kernel::Builder&, Evaluator&, const Sym&)>& body);

}  // namespace treadle::schedule
