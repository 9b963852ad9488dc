// Questions that schedules ask about shapes and about the order of memory.
#pragma once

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

}  // namespace treadle::schedule
