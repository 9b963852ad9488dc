#include "schedule/layout.hpp"
#include "schedule/schedule.hpp"

namespace treadle::schedule {

namespace {

Kernels copy_and_update(const Group& group) {
  const graph::Value node = group.body;
  const graph::Value updates = node->inputs[1];

  const int lanes = lanes_dividing(node->count(), natural_lanes(node->dtype));
  const auto copy = [&](kernel::Builder&, Evaluator& evaluator, const Sym& run) {
    const Coordinates at = unflatten(run * lanes + lane(lanes), node->shape);
    evaluator.store(at, evaluator.read(node->inputs[0], {at, lanes}));
  };
  const auto update = [&](kernel::Builder& b, Evaluator& evaluator, const Sym& element) {
    const Coordinates at = unflatten(element, updates->shape);
    kernel::Values indices;
    for (const graph::Value index : std::span(node->inputs).subspan(2))
      indices.push_back(evaluator.read(index, {at})[0]);
    const auto target = evaluator.locate(node, at, indices, b.boolean(true));
    b.when(target.second, [&] { evaluator.store(target.first, evaluator.read(updates, {at})); });
  };
  return {for_each_item("scatter_copy", group, node->count() / lanes, copy),
          for_each_item("scatter", group, updates->count(), update)};
}

}  // namespace

Choices scatter(const Group& group) {
  return only([&] { return copy_and_update(group); });
}

}  // namespace treadle::schedule
