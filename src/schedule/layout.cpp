#include "schedule/layout.hpp"

#include <algorithm>
#include <bit>
#include <ranges>

#include "graph/primitives.hpp"

namespace treadle::schedule {

int lanes_dividing(const Sym& extent, int most) {
  while (most > 1 && !proves_multiple(extent, most)) most /= 2;
  return most;
}

int power_of_two(int64_t at_most, int least, int most) {
  return static_cast<int>(
      std::bit_floor(static_cast<std::uint64_t>(std::clamp<int64_t>(at_most, least, most))));
}

int natural_lanes(DType dtype) { return size_of(dtype) <= 2 ? 8 : 4; }

Sym innermost(std::span<const Sym> axes) {
  const auto backwards = std::views::reverse(axes);
  const auto found = std::ranges::find_if(backwards, [](const Sym& axis) { return axis != 0; });
  return found == backwards.end() ? 0 : *found;
}

Sym position_in_memory(const Group& group, graph::Value node) {
  Coordinates at = axes_of(node->shape);
  for (; !std::ranges::contains(group.operands, node) && !node->inputs.empty() &&
         node->kind != graph::Kind::Unpack;
       node = node->inputs[0]) {
    if (node->kind == graph::Kind::View || node->kind == graph::Kind::Gather)
      at = substitute(node->index, at);
  }
  return flatten(at, node->shape);
}

bool runs_along(const Group& group, graph::Value node, const Sym& axis) {
  return has_unit_stride(position_in_memory(group, node), axis);
}

const Group::Read* main_read(const Group& group) {
  const Group::Read* main = nullptr;
  const auto weight = [](const Group::Read& read) {
    return std::pair(estimate(read.operand->bytes()), read.position);
  };
  for (const Group::Read& read : group.reads) {
    if (read.position && (main == nullptr || weight(read) > weight(*main))) main = &read;
  }
  return main;
}

Lines::Lines(const Shape& shape, int axis)
    : axis(axis), length(shape[axis]), others(graph::reduced_shape(shape, {axis})), count(product(others)) {}

Run Lines::run(kernel::Builder& b, const Sym& line, const Sym& place, int lanes) const {
  Coordinates at = unflatten(b.clamp(line, count), others);
  at[axis] = place;
  return {at, lanes, {length - 1 - place, count - 1 - line}};
}

kernel::Kernel for_each_item(const std::string& name, const Group& group, const Sym& count,
                             const std::function<void(kernel::Builder&, Evaluator&, const Sym&)>& body) {
  const int threads = proves_less(count, 16384) ? 64 : 256;
  kernel::Builder b(name, threads, ceil_div(count, threads));
  Evaluator evaluator(group, b);
  const Sym item = b.group() * threads + b.thread();
  b.when(b.less(item, count), [&] { body(b, evaluator, b.bind(b.index(item), count)); });
  return evaluator.finish();
}

}  // namespace treadle::schedule
