#include "schedule/layout.hpp"
#include "schedule/reducer.hpp"
#include "schedule/schedule.hpp"

namespace treadle::schedule {

namespace {

/// Combines `update` with the element at `position`, atomically.
void combine(graph::Value node, int buffer, kernel::Value position, kernel::Value update, bool adds_floats) {
  kernel::Builder& b = *position.builder;
  const kernel::Values words = kernel::to_words({update}, node->dtype);
  if (node->dtype == DType::I64) {
    const kernel::Variable carry = b.declare({});
    update_atomically(buffer, position * 2, [&](kernel::Value low) {
      carry.set(select(low + words[0] < low, b.u32(1), 0));
      return low + words[0];
    });
    return void(atomic_add(buffer, position * 2 + 1, words[1] + carry.get()));
  }
  if (node->reduction == graph::Reduction::Sum && (adds_floats || !is_float(node->dtype)))
    return void(atomic_add(buffer, position, is_float(node->dtype) ? update : words[0]));
  update_atomically(buffer, position, [&](kernel::Value word) {
    return bitcast(Reducer(node).combine({bitcast(word, node->dtype)}, {update})[0], DType::U32);
  });
}

Kernels copy_and_update(const Group& group, bool adds_floats) {
  const graph::Value node = group.body;
  const graph::Value updates = node->inputs[1];

  const int lanes = lanes_dividing(node->count(), natural_lanes(node->dtype));
  const auto copy = [&](kernel::Builder&, Evaluator& evaluator, const Sym& run) {
    const Coordinates at = unflatten(run * lanes + lane(lanes), node->shape);
    evaluator.store(node, at, evaluator.read(node->inputs[0], {at, lanes}));
  };
  const auto update = [&](kernel::Builder& b, Evaluator& evaluator, const Sym& element) {
    const Coordinates at = unflatten(element, updates->shape);
    b.kernel().buffers[evaluator.result_buffer()].contended = true;
    kernel::Values indices;
    for (const graph::Value index : std::span(node->inputs).subspan(2))
      indices.push_back(evaluator.read(index, {at})[0]);
    const auto target = evaluator.locate(node, at, indices, b.boolean(true));
    b.when(target.second, [&] {
      const kernel::Values value = evaluator.read(updates, {at});
      if (!node->combines) return evaluator.store(node, target.first, value);
      combine(node, evaluator.result_buffer(), b.index(flatten(target.first, node->shape)), value[0],
              adds_floats);
    });
  };
  Kernels kernels;
  if (!node->in_place) kernels.push_back(for_each_item("scatter_copy", group, node->count() / lanes, copy));
  kernels.push_back(for_each_item("scatter", group, updates->count(), update));
  return kernels;
}

}  // namespace

Choices scatter(const Group& group, const kernel::Capabilities& capabilities) {
  return only([&] { return copy_and_update(group, capabilities.target == kernel::Target::Ptx); });
}

}  // namespace treadle::schedule
