#include "graph/primitives.hpp"

#include <algorithm>
#include <limits>

#include "base/check.hpp"
#include "graph/fold.hpp"

namespace treadle::graph {
namespace {

Value finish(Operation operation) {
  Graph& graph = *operation.inputs[0]->graph;
  if (product(operation.shape) == 0) return constant(graph, operation.dtype, operation.shape, {});
  if (const Value folded = fold(operation)) return folded;
  return graph.add(std::move(operation));
}

Values prepend(Values first, const Values& rest) {
  first.insert(first.end(), rest.begin(), rest.end());
  return first;
}

/// Whether the parts are slices of one tensor, which their concatenation puts back in their places.
bool rejoins(const Values& parts, int axis, const Shape& shape) {
  Sym start = 0;
  return std::ranges::all_of(parts, [&](Value x) {
    Coordinates at = axes_of(x->shape);
    at[axis] = at[axis] + std::exchange(start, start + x->shape[axis]);
    return x->kind == Kind::View && x->conditions.empty() && x->inputs[0] == parts[0]->inputs[0] &&
           x->inputs[0]->count() == product(shape) && position_in_source(*x) == flatten(at, shape);
  });
}

void check_indexable(Value x, Value index) {
  check<IndexError>(x->count() != 0 || index->count() == 0,
                    "an index is out of range for a tensor of shape {}", shape_text(x->shape));
}

}  // namespace

Value input(Graph& graph, std::string name, DType dtype, Shape shape, bool weights) {
  const auto number = static_cast<int>(graph.inputs.size());
  const Value value = graph.add(
      {.kind = Kind::Input, .dtype = dtype, .shape = std::move(shape), .weights = weights, .number = number});
  graph.inputs.push_back({std::move(name), value});
  return value;
}

Value constant(Graph& graph, DType dtype, Shape shape, Bytes data) {
  return graph.add({Kind::Constant, dtype, std::move(shape)}, std::move(data));
}

Value full(Graph& graph, const Shape& shape, Scalar value) {
  const Bytes data = Bytes::allocate(size_of(value.dtype()));
  value.store(data.data());
  return broadcast(constant(graph, value.dtype(), {}, data), shape);
}

Value symbols(Graph& graph, DType dtype, Shape shape, std::vector<Sym> values) {
  if (!is_static(values)) {
    return graph.add(
        {.kind = Kind::Symbols, .dtype = dtype, .shape = std::move(shape), .index = std::move(values)});
  }
  const Bytes data = Bytes::allocate(values.size() * size_of(dtype));
  for (std::size_t i = 0; i < values.size(); ++i) {
    Scalar::of_int(dtype, values[i].constant()).store(data.data() + i * size_of(dtype));
  }
  return constant(graph, dtype, std::move(shape), data);
}

Value iota(Graph& graph, DType dtype, const Sym& count) {
  if (!count.is_constant() || count.constant() > kSmallTensor) return graph.add({Kind::Iota, dtype, {count}});
  std::vector<Sym> values;
  while (std::ssize(values) < count.constant()) values.emplace_back(std::ssize(values));
  return symbols(graph, dtype, {count}, values);
}

Value positions(Graph& graph, DType dtype, const Shape& shape, const Sym& expression) {
  return view(graph.add({Kind::Iota, dtype, {std::numeric_limits<std::int32_t>::max()}}), shape,
              {expression});
}

Value map(Fn fn, DType result, Values inputs) {
  const Shape shape = inputs[0]->shape;
  if ((fn == Fn::Cast || fn == Fn::Narrow) && inputs[0]->dtype == result) return inputs[0];

  // An axis along which every input repeats is computed once.
  Shape needed(shape.size(), 1);
  for (const Value x : inputs) {
    const Shape& own = unbroadcast(x)->shape;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (own[axis] != 1) needed[axis] = shape[axis];
    }
  }
  for (Value& x : inputs) x = view(x, needed, axes_of(needed));
  return broadcast(finish({Kind::Map, result, needed, inputs, fn}), shape);
}

Value concat(Values inputs, int axis) {
  constexpr int kMaxInputs = 4;  // A wide concatenation is a tree, which fusion can cut to fit the bindings.
  const Value first = inputs[0];
  std::erase_if(inputs, [&](Value x) { return x->shape[axis] == 0; });
  if (inputs.size() <= 1) return inputs.empty() ? first : inputs[0];
  if (inputs.size() > kMaxInputs) {
    Values parts;
    const auto each = ceil_div(std::ssize(inputs), kMaxInputs);
    for (int64_t i = 0; i < std::ssize(inputs); i += each) {
      parts.push_back(
          concat({inputs.begin() + i, inputs.begin() + std::min(i + each, std::ssize(inputs))}, axis));
    }
    inputs = parts;
  }
  Shape shape = inputs[0]->shape;
  for (const Value x : std::span(inputs).subspan(1)) shape[axis] = shape[axis] + x->shape[axis];
  if (rejoins(inputs, axis, shape)) return reshape(inputs[0]->inputs[0], shape);
  return finish(
      {.kind = Kind::Concat, .dtype = first->dtype, .shape = shape, .inputs = inputs, .axes = {axis}});
}

Value gather(Value x, const Values& indices, std::vector<int> axes, Coordinates index) {
  check_indexable(x, indices[0]);
  const Shape& shape = indices[0]->shape;
  if (const auto only = uniform_value(indices[0]); only && indices.size() == 1) {
    const Sym& extent = x->shape[axes[0]];
    const int64_t position = only->as_int();
    const Sym room = position < 0 ? extent + position : extent - position - 1;
    check<IndexError>(!proves_less(room, 0), "index {} is out of range for an axis of length {}", position,
                      extent);
    x->graph->require(room);
    index[axes[0]] = position < 0 ? room : position;
    return view(x, shape, index);
  }
  return finish({.kind = Kind::Gather,
                 .dtype = x->dtype,
                 .shape = shape,
                 .inputs = prepend({x}, indices),
                 .axes = std::move(axes),
                 .index = std::move(index)});
}

Value scatter(Value x, Value updates, const Values& indices, std::vector<int> axes, Coordinates index,
              std::optional<Reduction> reduction) {
  check_indexable(x, updates);
  if (updates->count() == 0) return x;
  return finish({.kind = Kind::Scatter,
                 .dtype = x->dtype,
                 .shape = x->shape,
                 .inputs = prepend({x, updates}, indices),
                 .reduction = reduction.value_or(Reduction::Sum),
                 .axes = std::move(axes),
                 .index = std::move(index),
                 .combines = reduction.has_value()});
}

Value stored(Value x) { return finish({Kind::Stored, x->dtype, x->shape, {x}}); }

Value packed(Value x) {
  return is_constant(x)
             ? materialize(x)
             : finish(
                   {.kind = Kind::Stored, .dtype = x->dtype, .shape = x->shape, .inputs = {x}, .number = -1});
}

Value own_copy(Value x) {
  Graph& graph = *x->graph;
  const auto before = static_cast<int>(graph.size());
  for (int number = before + 1;; ++number) {
    const Value copy = graph.add(
        {.kind = Kind::Stored, .dtype = x->dtype, .shape = x->shape, .inputs = {x}, .number = number});
    if (copy->id == before) return copy;
  }
}

Value assign(Value target, Value value, Coordinates index) {
  if (value->count() == 0) return target;
  if (value->kind == Kind::Scatter && value->inputs[0] == target && index == axes_of(target->shape)) {
    Operation in_place = *value;
    in_place.in_place = true;
    return finish(std::move(in_place));
  }
  return finish({.kind = Kind::Assign,
                 .dtype = target->dtype,
                 .shape = target->shape,
                 .inputs = {target, value},
                 .index = std::move(index)});
}

Value assign_distinct(Value scatter) {
  Operation operation = *scatter;
  operation.kind = Kind::Assign;
  return finish(std::move(operation));
}

Value scan(Reduction reduction, Value x, int axis) {
  return finish({.kind = Kind::Scan,
                 .dtype = is_arg(reduction) ? DType::I64 : x->dtype,
                 .shape = x->shape,
                 .inputs = {x},
                 .reduction = reduction,
                 .axes = {axis}});
}

Value sort(Value keys, int axis) {
  return finish(
      {.kind = Kind::Sort, .dtype = DType::I32, .shape = keys->shape, .inputs = {keys}, .axes = {axis}});
}

Value segments(Reduction reduction, Value x, Value starts) {
  const Shape shape{starts->shape[0] - 1, x->shape[1]};
  if (x->count() == 0) return full(*x->graph, shape, identity_of(reduction, x->dtype));
  return finish({.kind = Kind::Segments,
                 .dtype = x->dtype,
                 .shape = shape,
                 .inputs = {x, starts},
                 .reduction = reduction});
}

bool is_one_transform(int64_t length, DType dtype) {
  if (length < 2 || length > 4096 / size_of(dtype)) return false;
  for (int factor = 2; factor <= kLargestRadix; ++factor) {
    while (length % factor == 0) length /= factor;
  }
  return length == 1;
}

Value fourier(Value real, Value imaginary, Value roots, int axis, bool inverse) {
  Shape shape = real->shape;
  shape.emplace_back(2);
  return finish({.kind = Kind::Fourier,
                 .dtype = real->dtype,
                 .shape = shape,
                 .inputs = {real, imaginary, roots},
                 .axes = {axis},
                 .number = inverse ? 1 : 0});
}

Shape reduced_shape(Shape shape, const std::vector<int>& axes) {
  for (const int axis : axes) shape[axis] = 1;
  return shape;
}

Scalar identity_of(Reduction reduction, DType dtype) {
  switch (reduction) {
    case Reduction::Sum: return Scalar::of_int(dtype, 0);
    case Reduction::Product: return Scalar::of_int(dtype, 1);
    case Reduction::Min:
    case Reduction::ArgMin:
    case Reduction::LastArgMin: return Scalar::highest(dtype);
    default: return Scalar::lowest(dtype);
  }
}

Value reduce(Reduction reduction, Value x, std::vector<int> axes) {
  std::erase_if(axes, [&](int axis) { return x->shape[axis] == 1; });
  std::ranges::sort(axes);
  const Shape shape = reduced_shape(x->shape, axes);
  if (is_arg(reduction) && (axes.empty() || x->count() == 0))
    return full(*x->graph, shape, Scalar::of_int(DType::I64, 0));
  if (axes.empty()) return x;
  if (x->count() == 0) return full(*x->graph, shape, identity_of(reduction, x->dtype));
  return finish({.kind = Kind::Reduce,
                 .dtype = is_arg(reduction) ? DType::I64 : x->dtype,
                 .shape = shape,
                 .inputs = {x},
                 .reduction = reduction,
                 .axes = axes});
}

Value contract(Value left, Value right, const Shape& shape, std::vector<Role> roles) {
  if (left->count() == 0 || right->count() == 0)
    return full(*left->graph, shape, Scalar::of_int(left->dtype, 0));
  return finish({.kind = Kind::Contract,
                 .dtype = left->dtype,
                 .shape = shape,
                 .inputs = {left, right},
                 .roles = std::move(roles)});
}

std::vector<Sym> share_of(const std::vector<Role>& roles, int side, std::span<const Sym> items) {
  std::vector<Sym> share;
  for (std::size_t axis = 0; axis < roles.size(); ++axis) {
    if (roles[axis] != (side == 0 ? Role::Column : Role::Row)) share.push_back(items[axis]);
  }
  return share;
}

std::vector<Sym> with_role(const std::vector<Role>& roles, Role role, std::span<const Sym> items) {
  std::vector<Sym> chosen;
  for (std::size_t axis = 0; axis < roles.size(); ++axis) {
    if (roles[axis] == role) chosen.push_back(items[axis]);
  }
  return chosen;
}

Shape depth_of(const Operation& contract, int side) {
  const Shape& shape = contract.inputs[side]->shape;
  return {shape.begin() + std::ssize(share_of(contract.roles, side, contract.shape)), shape.end()};
}

bool is_matmul(Value x) {
  return x->kind == Kind::Contract && computed_as(x->dtype) == DType::F32 && x->rank() >= 2 &&
         depth_of(*x).size() == 1 && x->roles[x->rank() - 2] == Role::Row && x->roles.back() == Role::Column;
}

Value rebuild(Value node, const Values& inputs) {
  if (inputs == node->inputs) return node;
  if (node->kind == Kind::View)
    return view(inputs[0], node->shape, node->index, {node->conditions, node->fill, node->inverse});
  if (node->kind == Kind::Map) return map(node->fn, node->dtype, inputs);
  Operation operation = *node;
  operation.inputs = inputs;
  if (node->kind == Kind::Custom) return node->graph->add(std::move(operation), node->data);
  return finish(std::move(operation));
}

}  // namespace treadle::graph
