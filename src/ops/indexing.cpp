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

Value write(Value x, Value updates, const Selection& selection) {
  check(updates->dtype == x->dtype && updates->shape.size() == selection.shape.size(),
        "updates must be {}{}, not {}{}", x->dtype, shape_text(selection.shape), updates->dtype,
        shape_text(updates->shape));
  for (int axis = 0; axis < updates->rank(); ++axis) {
    same_size(*x->graph, updates->shape[axis], selection.shape[axis], "the sizes of updates and indices");
  }
  return graph::scatter(x, graph::broadcast(updates, selection.shape), selection.indices, selection.axes,
                        selection.index);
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

Value scatter_elements(Value x, Value indices, Value updates, int64_t axis) {
  return write(x, updates, select_elements(x, indices, axis));
}

Value scatter_nd(Value x, Value indices, Value updates) {
  return write(x, updates, select_nd(x, indices, 0));
}

}  // namespace treadle::ops
