#include "schedule/layout.hpp"

#include <algorithm>
#include <ranges>

#include "graph/primitives.hpp"

namespace treadle::schedule {

int lanes_dividing(const Sym& extent, int most) {
  while (most > 1 && !proves_multiple(extent, most)) most /= 2;
  return most;
}

int natural_lanes(DType dtype) { return size_of(dtype) <= 2 ? 8 : 4; }

Sym innermost(std::span<const Sym> axes) {
  const auto backwards = std::views::reverse(axes);
  const auto found = std::ranges::find_if(backwards, [](const Sym& axis) { return axis != 0; });
  return found == backwards.end() ? 0 : *found;
}

bool runs_along(const Group& group, graph::Value node, const Sym& axis) {
  Coordinates at = axes_of(node->shape);
  for (; !std::ranges::contains(group.operands, node) && !node->inputs.empty() &&
         node->kind != graph::Kind::Unpack;
       node = node->inputs[0]) {
    if (node->kind == graph::Kind::View || node->kind == graph::Kind::Gather)
      at = substitute(node->index, at);
  }
  return has_unit_stride(flatten(at, node->shape), axis);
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
