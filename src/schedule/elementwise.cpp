#include <algorithm>

#include "schedule/layout.hpp"
#include "schedule/schedule.hpp"

namespace treadle::schedule {
namespace {

using kernel::Builder;

/// The coordinates in the group's body of an element of its result.
Coordinates in_body(const Group& group, const Coordinates& at) {
  return group.result == group.body ? at : substitute(group.result->index, at);
}

/// Whether each element reads only its own position, so that a run may go on into the buffers' padding.
bool is_flat(const Group& group) {
  const Sym own = flatten(axes_of(group.domain()), group.domain());
  const auto moves = [](graph::Value node) {
    return node->kind == graph::Kind::View && !node->conditions.empty();
  };
  return !group.can_fault() && group.result == group.body && std::ranges::none_of(group.nodes, moves) &&
         std::ranges::all_of(group.reads, [&](const Group::Read& read) {
           return read.position && (read.position->is_constant() || *read.position == own);
         });
}

kernel::Kernel in_runs(const Group& group) {
  const graph::Value result = group.result;
  const int wanted = natural_lanes(result->dtype);
  const int lanes = is_flat(group) ? wanted : lanes_dividing(result->count(), wanted);
  return for_each_item(
      "elementwise", group, ceil_div(result->count(), lanes),
      [&](Builder&, Evaluator& evaluator, const Sym& run) {
        evaluator.write({in_body(group, unflatten(run * lanes + lane(lanes), result->shape)), lanes});
      });
}

/// Each thread reads a block in runs along `read_axis` and writes it in runs along `write_axis`.
/// Neighbouring threads cover a patch of blocks, so that both sides touch whole cache lines.
kernel::Kernel transposing(const Group& group, int read_axis, int write_axis) {
  const Shape& shape = group.result->shape;
  const int read_lanes = lanes_dividing(shape[read_axis], natural_lanes(main_read(group)->operand->dtype));
  const int write_lanes = lanes_dividing(shape[write_axis], natural_lanes(group.result->dtype));
  const int write_patch = lanes_dividing(shape[write_axis] / write_lanes, 8);
  const int read_patch = lanes_dividing(shape[read_axis] / read_lanes, 256 / write_patch);
  Shape items = shape;
  items[read_axis] = shape[read_axis] / (int64_t{read_lanes} * read_patch);
  items[write_axis] = shape[write_axis] / (int64_t{write_lanes} * write_patch);
  items.insert(items.end(), {read_patch, write_patch});

  return for_each_item(
      "transpose", group, treadle::product(items), [&](Builder&, Evaluator& evaluator, const Sym& item) {
        const Coordinates block = unflatten(item, items);
        const auto at = [&](const Sym& along_read, const Sym& along_write) {
          Coordinates element(block.begin(), block.end() - 2);
          element[read_axis] =
              (block[read_axis] * read_patch + block[shape.size()]) * read_lanes + along_read;
          element[write_axis] = (block[write_axis] * write_patch + block.back()) * write_lanes + along_write;
          return in_body(group, element);
        };
        std::vector<kernel::Values> runs(read_lanes);
        for (int j = 0; j < write_lanes; ++j) {
          const kernel::Values values = evaluator.read(group.body, {at(lane(read_lanes), j), read_lanes});
          for (int i = 0; i < read_lanes; ++i) runs[i].push_back(values[i]);
        }
        for (int i = 0; i < read_lanes; ++i) evaluator.store(at(i, lane(write_lanes)), runs[i]);
      });
}

}  // namespace

Variants elementwise(const Group& group) {
  const Coordinates axes = axes_of(group.result->shape);
  const Sym last = innermost(axes);
  if (const Group::Read* read = main_read(group); read != nullptr && last != 0) {
    const Sym position = substitute(read->position.value(), in_body(group, axes));
    const auto along =
        std::ranges::find_if(axes, [&](const Sym& axis) { return has_unit_stride(position, axis); });
    if (along != axes.end() && depends_on(position, last) && !has_unit_stride(position, last)) {
      return {{{transposing(group, along->atom()->id, last.atom()->id)}}};
    }
  }
  return {{{in_runs(group)}}};
}

}  // namespace treadle::schedule
