#include <algorithm>

#include "base/check.hpp"
#include "ops/ops.hpp"

namespace treadle::ops {
namespace {

/// The elements of a tensor that indices name, as a Gather or a Scatter describes them.
struct Selection {
  Shape shape;
  Values indices;
  std::vector<int> axes;
  Coordinates index;
};

void check_integers(Value indices) {
  check(indices->dtype == DType::I32 || indices->dtype == DType::I64, "indices must be integers, not {}",
        indices->dtype);
}

Selection select_elements(Value x, Value indices, int64_t axis) {
  check_integers(indices);
  const int along = normalize_axis(axis, x->rank());
  bool fits = indices->rank() == x->rank();
  for (int i = 0; fits && i < x->rank(); ++i) {
    if (i == along) continue;
    fits = !proves_less(x->shape[i], indices->shape[i]);
    x->graph->require(x->shape[i] - indices->shape[i]);
  }
  check(fits, "indices of shape {} do not fit shape {}", shape_text(indices->shape), shape_text(x->shape));
  return {indices->shape, {indices}, {along}, axes_of(indices->shape)};
}

/// The last axis of `indices` holds coordinates, for the axes of `x` that follow `batch` shared ones.
Selection select_nd(Value x, Value indices, int64_t batch) {
  check_integers(indices);
  const int outer = indices->rank() - 1;
  const int64_t depth =
      outer >= 0 && indices->shape.back().is_constant() ? indices->shape.back().constant() : 0;
  check(depth >= 1 && batch >= 0 && batch <= outer && batch + depth <= x->rank(),
        "indices of shape {} do not fit shape {}", shape_text(indices->shape), shape_text(x->shape));
  Selection selection{.shape{indices->shape.begin(), indices->shape.end() - 1},
                      .indices{},
                      .axes{},
                      .index = Coordinates(x->rank())};
  selection.shape.insert(selection.shape.end(), x->shape.begin() + batch + depth, x->shape.end());
  const Coordinates at = axes_of(selection.shape);
  for (int axis = 0; axis < x->rank(); ++axis) {
    if (axis < batch) {
      same_size(*x->graph, x->shape[axis], indices->shape[axis], "batch sizes");
      selection.index[axis] = at[axis];
    } else if (axis < batch + depth) {
      Coordinates component(at.begin(), at.begin() + outer);
      component.emplace_back(axis - batch);
      selection.indices.push_back(graph::view(indices, selection.shape, component));
      selection.axes.push_back(axis);
    } else {
      selection.index[axis] = at[outer + axis - batch - depth];
    }
  }
  return selection;
}

Value read(Value x, const Selection& selection) {
  return graph::gather(x, selection.indices, selection.axes, selection.index);
}

/// Atomics have 32 bits, so for wider types each element looks through all the updates.
Value combine_by_comparing(Value x, Value updates, const Selection& selection, Reduction reduction) {
  constexpr int64_t kMostComparisons = int64_t{1} << 36;
  check<UnsupportedError>(fixed(x->count() * updates->count()) <= kMostComparisons,
                          "combining {} updates into {} elements of {} is past the limit of 2^36 pairs",
                          updates->count(), x->count(), x->dtype);
  const Value places =
      graph::positions(*x->graph, DType::I32, x->shape, flatten(axes_of(x->shape), x->shape));
  const Value hit = equal(unsqueeze(places, {-1}), ops::reshape(read(places, selection), {updates->count()}));
  const Value none = graph::full(*x->graph, {}, graph::identity_of(reduction, x->dtype));
  const Value arrived =
      ops::reduce(reduction, where(hit, ops::reshape(updates, {updates->count()}), none), {-1});
  return squeeze(ops::reduce(reduction, ops::concat({unsqueeze(x, {-1}), arrived}, -1), {-1}), {-1});
}

Selection select_arrays(Value x, const Values& indices) {
  check(std::ssize(indices) <= x->rank(), "{} indices are too many for shape {}", indices.size(),
        shape_text(x->shape));
  Selection selection{{}, {}, {}, Coordinates(x->rank())};
  Shape common;
  for (int axis = 0; axis < std::ssize(indices); ++axis) {
    if (!indices[axis]) continue;
    check_integers(indices[axis]);
    common = broadcast_shapes(*x->graph, common, indices[axis]->shape);
    selection.axes.push_back(axis);
  }
  const std::vector<int>& axes = selection.axes;
  check(!axes.empty(), "there must be at least one index");
  // The indices' axes take the place of those that they index if these are adjacent, and else come first.
  const int start = axes.back() - axes[0] + 1 == std::ssize(axes) ? axes[0] : 0;
  std::vector<int> whole;
  for (int axis = 0; axis < x->rank(); ++axis) {
    if (std::ranges::contains(axes, axis)) continue;
    whole.push_back(axis);
    selection.shape.push_back(x->shape[axis]);
  }
  selection.shape.insert(selection.shape.begin() + start, common.begin(), common.end());
  const Coordinates at = axes_of(selection.shape);
  for (int i = 0; i < std::ssize(whole); ++i)
    selection.index[whole[i]] = at[i < start ? i : i + common.size()];
  for (const int axis : axes) {
    selection.indices.push_back(graph::view(graph::broadcast(indices[axis], common), selection.shape,
                                            {at.begin() + start, at.begin() + start + std::ssize(common)}));
  }
  return selection;
}

Value write(Value x, Value updates, const Selection& selection, std::optional<Reduction> reduction = {}) {
  check(updates->dtype == x->dtype && updates->shape.size() == selection.shape.size(),
        "updates must be {}{}, not {}{}", x->dtype, shape_text(selection.shape), updates->dtype,
        shape_text(updates->shape));
  for (int axis = 0; axis < updates->rank(); ++axis) {
    same_size(*x->graph, updates->shape[axis], selection.shape[axis], "the sizes of updates and indices");
  }
  updates = graph::broadcast(updates, selection.shape);
  if (!reduction || updates->count() == 0)
    return graph::scatter(x, updates, selection.indices, selection.axes, selection.index);
  if (x->dtype == DType::F64 || (x->dtype == DType::I64 && reduction != Reduction::Sum))
    return combine_by_comparing(x, updates, selection, *reduction);
  const DType wide = x->dtype == DType::Bool ? DType::I32 : computed_as(x->dtype);
  return narrow(graph::scatter(cast(x, wide), cast(updates, wide), selection.indices, selection.axes,
                               selection.index, reduction),
                x->dtype);
}

}  // namespace

Value take(Value x, Value indices, int64_t axis) {
  check_integers(indices);
  const int along = normalize_axis(axis, x->rank());
  Shape shape = x->shape;
  shape.insert(shape.erase(shape.begin() + along), indices->shape.begin(), indices->shape.end());
  Coordinates index = axes_of(shape);
  const auto first = index.begin() + along;
  const Value spread = graph::view(indices, shape, {first, first + indices->rank()});
  index.insert(index.erase(first, first + indices->rank()), 0);
  return read(x, {shape, {spread}, {along}, index});
}

Value gather_elements(Value x, Value indices, int64_t axis) {
  return read(x, select_elements(x, indices, axis));
}

Value gather_nd(Value x, Value indices, int64_t batch_axes) {
  return read(x, select_nd(x, indices, batch_axes));
}

Value scatter_elements(Value x, Value indices, Value updates, int64_t axis,
                       std::optional<Reduction> reduction) {
  return write(x, updates, select_elements(x, indices, axis), reduction);
}

Value pick(Value x, const Values& indices) { return read(x, select_arrays(x, indices)); }

Value put(Value x, const Values& indices, Value updates, std::optional<Reduction> reduction) {
  const Selection selection = select_arrays(x, indices);
  while (updates->shape.size() > selection.shape.size()) updates = squeeze(updates, {0});
  return write(x, expand(updates, selection.shape), selection, reduction);
}

Value scatter_nd(Value x, Value indices, Value updates, std::optional<Reduction> reduction) {
  return write(x, updates, select_nd(x, indices, 0), reduction);
}

}  // namespace treadle::ops
