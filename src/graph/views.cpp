#include <algorithm>

#include "base/check.hpp"
#include "graph/primitives.hpp"

namespace treadle::graph {

Value view(Value x, Shape shape, Coordinates index, ViewOptions options) {
  check(index.size() == x->shape.size(), "expected a tensor of rank {}, not shape {}", index.size(),
        shape_text(x->shape));
  Graph& graph = *x->graph;
  auto& conditions = options.conditions;
  if (product(shape) == 0) return constant(graph, x->dtype, shape, {});
  if (x->count() == 0 || std::ranges::any_of(conditions, [](const Sym& c) { return proves_less(c, 0); })) {
    return full(graph, shape, options.fill);
  }
  std::erase_if(conditions, proves_nonnegative);
  if (conditions.empty()) options.fill = {};
  if (conditions.empty() && shape == x->shape && index == axes_of(shape)) return x;

  if (x->kind == Kind::View && (conditions.empty() || x->conditions.empty() || x->fill == options.fill)) {
    ViewOptions both{conditions, x->conditions.empty() ? options.fill : x->fill};
    for (const Sym& condition : x->conditions) both.conditions.push_back(substitute(condition, index));
    if (options.inverse && x->inverse) both.inverse = substitute(*options.inverse, *x->inverse);
    Coordinates composed = substitute(x->index, index);
    if (!is_unwieldy(composed) && !is_unwieldy(both.inverse.value_or(Coordinates()))) {
      return view(x->inputs[0], std::move(shape), std::move(composed), std::move(both));
    }
  }
  return graph.add({.kind = Kind::View,
                    .dtype = x->dtype,
                    .shape = std::move(shape),
                    .inputs = {x},
                    .index = std::move(index),
                    .conditions = std::move(conditions),
                    .fill = options.fill,
                    .inverse = std::move(options.inverse)});
}

Value reshape(Value x, const Shape& shape) {
  if (shape == x->shape) return x;
  const auto between = [](const Shape& from, const Shape& to) {
    return unflatten(flatten(axes_of(from), from), to);
  };
  return view(x, shape, between(shape, x->shape), {.inverse = between(x->shape, shape)});
}

Value permute(Value x, const std::vector<int>& axes) {
  const Coordinates source = axes_of(x->shape);
  Shape shape;
  Coordinates index(x->rank());
  Coordinates inverse;
  for (const int axis : axes) {
    if (axis >= 0) index[axis] = Sym::index(static_cast<int>(shape.size()), x->shape[axis]);
    shape.push_back(axis < 0 ? 1 : x->shape[axis]);
    inverse.push_back(axis < 0 ? 0 : source[axis]);
  }
  return view(x, shape, index, {.inverse = inverse});
}

std::optional<std::vector<int>> permutation_of(Value node) {
  if (node->kind != Kind::View || !node->inverse) return std::nullopt;
  const Coordinates own = axes_of(node->shape);
  std::vector<int> axes(own.size(), -1);
  for (int axis = 0; axis < std::ssize(node->index); ++axis) {
    if (node->index[axis] == 0) continue;
    const auto found = std::ranges::find(own, node->index[axis]);
    if (found == own.end() || node->shape[found - own.begin()] != node->inputs[0]->shape[axis])
      return std::nullopt;
    axes[found - own.begin()] = axis;
  }
  return axes;
}

Value broadcast(Value x, const Shape& shape) {
  if (x->shape == shape) return x;
  if (x->count() == product(shape) && std::equal(x->shape.rbegin(), x->shape.rend(), shape.rbegin())) {
    return reshape(x, shape);
  }
  Coordinates index = axes_of(shape);
  index.erase(index.begin(), index.end() - x->rank());
  for (int axis = 0; axis < x->rank(); ++axis) {
    if (x->shape[axis] == 1) index[axis] = 0;
  }
  return view(x, shape, index);
}

Value unbroadcast(Value x) {
  if (x->kind != Kind::View) return x;
  Shape shape = x->shape;
  for (int axis = 0; axis < x->rank(); ++axis) {
    const auto uses = [&](const Sym& expression) {
      return depends_on(expression, Sym::index(axis, shape[axis]));
    };
    if (std::ranges::none_of(x->index, uses) && std::ranges::none_of(x->conditions, uses)) shape[axis] = 1;
  }
  return view(x, shape, axes_of(shape));
}

Value slice(Value x, int axis, const Sym& start, const Sym& count, int64_t step) {
  if (start == 0 && step == 1 && count == x->shape[axis]) return x;
  Shape shape = x->shape;
  shape[axis] = count;
  Coordinates index = axes_of(shape);
  index[axis] = start + index[axis] * step;
  return view(x, shape, index);
}

bool is_mask(Value node) {
  return node->kind == Kind::View && node->shape == node->inputs[0]->shape &&
         node->index == axes_of(node->shape);
}

bool only_reshapes(Value x) {
  return x->kind == Kind::View && x->conditions.empty() && x->count() == x->inputs[0]->count() &&
         position_in_source(*x) == flatten(axes_of(x->shape), x->shape);
}

Sym position_in_source(const Node& view) { return flatten(view.index, view.inputs[0]->shape); }

}  // namespace treadle::graph
