#include <algorithm>

#include "graph/primitives.hpp"
#include "schedule/layout.hpp"
#include "schedule/schedule.hpp"

namespace treadle::schedule {
namespace {

using kernel::Builder;

/// Whether each element reads only its own position, so that a run may go on into the buffers' padding.
bool is_flat(const Group& group) {
  return !group.can_fault() && std::ranges::all_of(group.nodes, [](graph::Value node) {
    if (node->kind != graph::Kind::View)
      return node->kind != graph::Kind::Concat && node->kind != graph::Kind::Assign;
    const Sym position = position_in_source(*node);
    return node->conditions.empty() &&
           (position.is_constant() || position == flatten(axes_of(node->shape), node->shape));
  });
}

/// The node whose elements are stored as `result`, in the coordinates that `Evaluator::store` takes.
graph::Value computed(graph::Value result) {
  return result->kind == graph::Kind::Assign ? result->inputs[1] : result;
}

kernel::Kernel in_runs(const Group& group) {
  constexpr int64_t kFewElements = 4096;
  const Shape& shape = computed(group.result)->shape;
  const Sym count = treadle::product(shape);
  // A tiny tensor waits on the length of each thread's code, so a thread takes no more than fills a word.
  const int wanted = proves_less(count, 1025) ? std::max(4 / size_of(group.result->dtype), 1)
                                              : natural_lanes(group.result->dtype);
  const bool flat = is_flat(group);
  // Elements that do not fill a run go one by one, unless there are too few of the others to matter.
  const int lanes = flat || !proves_less(count, kFewElements) ? wanted : lanes_dividing(count, wanted);
  const Sym runs = flat ? ceil_div(count, lanes) : count / lanes;
  const Sym rest = flat ? 0 : count % lanes;
  return for_each_item(
      "elementwise", group, runs + rest, [&](Builder& b, Evaluator& evaluator, const Sym& item) {
        const auto move = [&](const Sym& position, int length) {
          const Coordinates at = unflatten(position, shape);
          for (const graph::Value result : group.results())
            evaluator.store(result, at, evaluator.read(computed(result), {at, length}));
        };
        b.when(b.less(item, runs), [&] { move(b.bind(b.index(item), runs) * lanes + lane(lanes), lanes); });
        b.when(b.nonnegative(item - runs),
               [&] { move(b.bind(b.index(item + runs * (lanes - 1)), count), 1); });
      });
}

/// Each thread reads a block in runs along `read_axis` and writes it in runs along `write_axis`.
/// Neighbouring threads cover a patch of blocks, so that both sides touch whole cache lines.
kernel::Kernel transposing(const Group& group, int read_axis, int write_axis) {
  const Shape& shape = computed(group.result)->shape;
  const int read_lanes = lanes_dividing(shape[read_axis], natural_lanes(main_read(group)->operand->dtype));
  const int write_lanes = lanes_dividing(shape[write_axis], natural_lanes(group.result->dtype));
  const Sym write_runs = shape[write_axis] / write_lanes;
  const Sym read_runs = shape[read_axis] / read_lanes;
  const int write_patch = next_power_of_two(estimate(write_runs), 8);
  const int read_patch = next_power_of_two(estimate(read_runs), 256 / write_patch);
  Shape items = shape;
  items[read_axis] = ceil_div(read_runs, read_patch);
  items[write_axis] = ceil_div(write_runs, write_patch);
  items.insert(items.end(), {read_patch, write_patch});

  const auto move_block = [&](Evaluator& evaluator, const Coordinates& block) {
    const auto at = [&](const Sym& along_read, const Sym& along_write) {
      Coordinates element = block;
      element[read_axis] = block[read_axis] * read_lanes + along_read;
      element[write_axis] = block[write_axis] * write_lanes + along_write;
      return element;
    };
    for (const graph::Value result : group.results()) {
      std::vector<kernel::Values> runs(read_lanes);
      for (int j = 0; j < write_lanes; ++j) {
        const kernel::Values values = evaluator.read(computed(result), {at(lane(read_lanes), j), read_lanes});
        for (int i = 0; i < read_lanes; ++i) runs[i].push_back(values[i]);
      }
      for (int i = 0; i < read_lanes; ++i) evaluator.store(result, at(i, lane(write_lanes)), runs[i]);
    }
  };
  return for_each_item("transpose", group, treadle::product(items),
                       [&](Builder& b, Evaluator& evaluator, const Sym& item) {
                         const Coordinates place = unflatten(item, items);
                         const Sym read_run = place[read_axis] * read_patch + place[shape.size()];
                         const Sym write_run = place[write_axis] * write_patch + place.back();
                         b.when(b.less(read_run, read_runs) & b.less(write_run, write_runs), [&] {
                           Coordinates block(place.begin(), place.end() - 2);
                           block[read_axis] = b.bind(b.index(read_run), read_runs);
                           block[write_axis] = b.bind(b.index(write_run), write_runs);
                           move_block(evaluator, block);
                         });
                       });
}

}  // namespace

Choices elementwise(const Group& group) {
  const Coordinates axes = axes_of(computed(group.result)->shape);
  const Sym last = innermost(axes);
  if (const Group::Read* read = main_read(group); read != nullptr && last != 0) {
    const Sym position =
        substitute(read->position.value(), computed(group.result) == group.body ? axes : group.result->index);
    const auto along =
        std::ranges::find_if(axes, [&](const Sym& axis) { return has_unit_stride(position, axis); });
    if (along != axes.end() && depends_on(position, last) && !has_unit_stride(position, last)) {
      return only([&group, from = along->atom()->id, to = last.atom()->id] {
        return Kernels{transposing(group, from, to)};
      });
    }
  }
  return only([&] { return Kernels{in_runs(group)}; });
}

}  // namespace treadle::schedule
