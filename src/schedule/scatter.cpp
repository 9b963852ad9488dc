#include "schedule/layout.hpp"
#include "schedule/reducer.hpp"
#include "schedule/schedule.hpp"

namespace treadle::schedule {
namespace {

using kernel::Builder;
using kernel::Value;

/// The most that a workgroup keeps its own copy of: what every device allows.
constexpr int64_t kMostCopiedBytes = 16384;

/// Combines `update` with the element at `position`, atomically.
void combine(graph::Value node, int buffer, Value position, Value update, bool adds_floats) {
  const kernel::Values words = kernel::to_words({update}, node->dtype);
  if (node->dtype == DType::I64) {
    const Value carry =
        select(atomic_add(buffer, position * 2, words[0]) + words[0] < words[0], like(words[0], 1), 0);
    return void(atomic_add(buffer, position * 2 + 1, words[1] + carry));
  }
  if (node->reduction == graph::Reduction::Sum && (adds_floats || !is_float(node->dtype)))
    return void(atomic_add(buffer, position, is_float(node->dtype) ? update : words[0]));
  update_atomically(buffer, position, [&](Value word) {
    return bitcast(Reducer(node).combine({bitcast(word, node->dtype)}, {update})[0], DType::U32);
  });
}

struct Update {
  Coordinates target;
  Value valid;
  Value value;
};

Update read_update(graph::Value node, Evaluator& evaluator, const Sym& element, Value active) {
  const Coordinates at = unflatten(element, node->inputs[1]->shape);
  kernel::Values indices;
  for (const graph::Value index : std::span(node->inputs).subspan(2))
    indices.push_back(evaluator.read(index, {at})[0]);
  const auto [target, inside] = evaluator.locate(node, at, indices, active);
  return {target, active & inside, evaluator.read(node->inputs[1], {at})[0]};
}

kernel::Kernel copy_target(const Group& group) {
  const graph::Value node = group.body;
  const int lanes = lanes_dividing(node->count(), natural_lanes(node->dtype));
  return for_each_item("scatter_copy", group, node->count() / lanes,
                       [&](Builder&, Evaluator& evaluator, const Sym& run) {
                         const Coordinates at = unflatten(run * lanes + lane(lanes), node->shape);
                         evaluator.store(node, at, evaluator.read(node->inputs[0], {at, lanes}));
                       });
}

kernel::Kernel update_directly(const Group& group, const kernel::Capabilities& capabilities) {
  const graph::Value node = group.body;
  return for_each_item(
      "scatter", group, node->inputs[1]->count(), [&](Builder& b, Evaluator& evaluator, const Sym& element) {
        b.kernel().buffers[evaluator.result_buffer()].contended = true;
        const Update update = read_update(node, evaluator, element, b.boolean(true));
        b.when(update.valid, [&] {
          if (!node->combines) return evaluator.store(node, update.target, {update.value});
          combine(node, evaluator.result_buffer(), b.index(flatten(update.target, node->shape)), update.value,
                  capabilities.float_atomics);
        });
      });
}

/// Atomics on one address of the device's memory take turns. So where many updates meet in few elements, each
/// workgroup combines its share in its own memory, and passes on only the totals.
kernel::Kernel update_through_copies(const Group& group, const kernel::Capabilities& capabilities) {
  constexpr int kThreads = 256;
  constexpr int kAtOnce = 4;
  const graph::Value node = group.body;
  const Sym count = node->inputs[1]->count();
  const Sym bins = node->count();
  const Sym groups = min(ceil_div(count, max(bins * 8, kThreads * kAtOnce)), capabilities.cores * 8);
  Builder b("scatter_few", kThreads, groups);
  Evaluator evaluator(group, b);
  const int own =
      b.add_buffer({kernel::Access::Shared,
                    round_up(bins.is_constant() ? node->bytes().constant() : kMostCopiedBytes, 16)});
  const auto each_bin = [&](const std::function<void(Value)>& body) {
    b.repeat(ceil_div(bins, kThreads), [&](const Sym& turn) {
      const Sym bin = turn * kThreads + b.thread();
      b.when(b.less(bin, bins), [&] { body(b.index(bin)); });
    });
  };

  const Value none = b.constant(Reducer(node).identity());
  each_bin([&](Value bin) { b.store(own, node->dtype, bin, {none}); });
  b.barrier();
  b.repeat(ceil_div(count, groups * kThreads * kAtOnce), [&](const Sym& turn) {
    std::vector<Update> updates;
    for (int i = 0; i < kAtOnce; ++i) {
      const Sym element = ((turn * groups + b.group()) * kAtOnce + i) * kThreads + b.thread();
      updates.push_back(read_update(node, evaluator, b.clamp(element, count), b.less(element, count)));
    }
    for (const Update& update : updates) {
      b.when(update.valid, [&] {
        combine(node, own, b.index(flatten(update.target, node->shape)), update.value,
                capabilities.target == kernel::Target::Ptx);
      });
    }
  });
  b.barrier();
  each_bin([&](Value bin) {
    const Value total = b.load(own, node->dtype, 1, bin)[0];
    const Value unchanged =
        is_float(node->dtype) ? bitcast(total, DType::U32) == bitcast(none, DType::U32) : total == none;
    b.when(~unchanged,
           [&] { combine(node, evaluator.result_buffer(), bin, total, capabilities.float_atomics); });
  });
  return evaluator.finish();
}

}  // namespace

Choices scatter(const Group& group, const kernel::Capabilities& capabilities) {
  const graph::Value node = group.body;
  const auto with = [&group, &capabilities](auto update) {
    return [&group, &capabilities, update] {
      Kernels kernels;
      if (!group.body->in_place) kernels.push_back(copy_target(group));
      kernels.push_back(update(group, capabilities));
      return kernels;
    };
  };
  if (!node->combines) return only(with(update_directly));
  const Sym updates = node->inputs[1]->count();
  return guarded(with(update_through_copies),
                 {kMostCopiedBytes - node->bytes(), updates - node->count() * 32, updates - 4096},
                 with(update_directly));
}

}  // namespace treadle::schedule
