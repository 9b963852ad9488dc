// A team of threads walks along a row, a few elements a thread at each step, and carries the total so far.
#include <bit>

#include "kernel/collective.hpp"
#include "schedule/layout.hpp"
#include "schedule/reducer.hpp"
#include "schedule/schedule.hpp"

namespace treadle::schedule {
namespace {

using kernel::Values;

constexpr int kThreads = kernel::Capabilities::kMaxThreads;
constexpr int kLanes = 4;

kernel::Kernel walk(const Group& group, int team, int subgroup) {
  const graph::Value node = group.anchors[0];
  const int axis = node->axes[0];
  const Sym& length = node->shape[axis];
  const Shape kept = graph::reduced_shape(node->shape, node->axes);
  const Sym rows = treadle::product(kept);
  kernel::Builder b("scan", kThreads, ceil_div(rows, kThreads / team));
  Evaluator evaluator(group, b);
  kernel::Collective collective(b, subgroup);
  const Reducer reducer(node);
  const auto combine = [&](const Values& x, const Values& y) { return reducer.combine(x, y); };
  const Sym row = b.group() * (kThreads / team) + b.thread() / team;
  Coordinates at = unflatten(b.clamp(row, rows), kept);
  const auto carried = variables(reducer.start(b, 1));
  b.repeat(ceil_div(length, team * kLanes), [&](const Sym& step) {
    const Sym first = (step * team + b.thread() % team) * kLanes;
    at[axis] = first + lane(kLanes);
    const Run run{at, kLanes, {length - 1 - at[axis], rows - 1 - row}};
    std::vector<Values> own;
    for (const kernel::Value value : evaluator.read(node->inputs[0], run, reducer.identity())) {
      Values state{value};
      if (reducer.width() == 2) state.push_back(b.index(first + std::ssize(own)));
      own.push_back(own.empty() ? state : combine(own.back(), state));
    }
    const Values earlier = get(carried);
    const auto [before, total] = collective.scan(own.back(), earlier, team, combine);
    set(carried, combine(earlier, total));
    Values results;
    for (const Values& state : own) results.push_back(reducer.finish(combine(before, state))[0]);
    evaluator.provide(node, results);
    evaluator.write(run);
  });
  return evaluator.finish();
}

}  // namespace

Choices scan(const Group& group, const kernel::Capabilities& capabilities) {
  const graph::Value node = group.anchors[0];
  const int64_t length = estimate(node->shape[node->axes[0]], 1024);
  const int64_t inner = estimate(treadle::product(std::span(node->shape).subspan(node->axes[0] + 1)));
  // Where neighbouring rows are adjacent in memory, a row gets only the threads that fill the device.
  const int64_t useful = inner < 8 ? kThreads : capabilities.cores * 512 * length / estimate(node->count());
  const auto team = static_cast<int>(std::bit_floor(
      static_cast<std::uint64_t>(std::clamp<int64_t>(std::min(length / kLanes, useful), 1, kThreads))));
  return only([&, team] { return Kernels{walk(group, team, capabilities.subgroup)}; });
}

}  // namespace treadle::schedule
