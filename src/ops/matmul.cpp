#include <cmath>

#include "base/check.hpp"
#include "ops/ops.hpp"

namespace treadle::ops {

using graph::Role;

Value matmul(Value a, Value b) {
  check(a->dtype == b->dtype && a->dtype != DType::Bool && a->rank() > 0 && b->rank() > 0,
        "cannot multiply {}{} by {}{}", a->dtype, shape_text(a->shape), b->dtype, shape_text(b->shape));
  if (a->rank() == 1) return squeeze(matmul(unsqueeze(a, {0}), b), {b->rank() == 1 ? -1 : -2});
  if (b->rank() == 1) return squeeze(matmul(a, unsqueeze(b, {1})), {-1});

  const std::array sides{a, swap_last_axes(b)};
  const Sym depth =
      same_size(*a->graph, a->shape.back(), sides[1]->shape.back(), "the inner sizes of a product");
  const auto batches = [](Value x) { return Shape(x->shape.begin(), x->shape.end() - 2); };
  Shape shape = broadcast_shapes(*a->graph, batches(a), batches(b));

  // A batch axis that one side lacks only adds rows, or columns, to the other.
  std::vector<Role> roles;
  for (auto back = std::ssize(shape) + 2; back > 2; --back) {
    const auto lacks = [&](Value x) { return back > x->rank() || x->shape[x->rank() - back] == 1; };
    roles.push_back(lacks(b) ? Role::Row : lacks(a) ? Role::Column : Role::Batch);
  }
  roles.insert(roles.end(), {Role::Row, Role::Column});
  shape.insert(shape.end(), {a->shape[a->rank() - 2], b->shape.back()});

  Values operands;
  for (int side = 0; side < 2; ++side) {
    Shape own = graph::share_of(roles, side, shape);
    own.push_back(depth);
    operands.push_back(graph::reshape(sides[side], own));
  }
  return graph::contract(operands[0], operands[1], shape, roles);
}

Value attention(Value queries, Value keys, Value values, const AttentionOptions& options) {
  const bool fits = queries->rank() == 4 && keys->rank() == 4 && values->rank() == 4 && keys->shape[1] != 0 &&
                    proves_multiple(queries->shape[1], keys->shape[1]) && values->shape[1] == keys->shape[1];
  check(fits, "queries {}, keys {} and values {} do not fit together", shape_text(queries->shape),
        shape_text(keys->shape), shape_text(values->shape));
  const auto for_each_head = [&](Value x) {
    Shape shape = x->shape;
    shape[1] = queries->shape[1];
    Coordinates index = axes_of(shape);
    index[1] = index[1] / (shape[1] / x->shape[1]);
    return graph::view(x, shape, index);
  };
  Value logits = widen(matmul(queries, swap_last_axes(for_each_head(keys)))) * options.scale;
  if (options.softcap > 0) logits = apply(Fn::Tanh, {logits / options.softcap}) * options.softcap;
  const Value hidden = like(logits, -INFINITY);
  const auto causally = [&](Value x) {
    const Coordinates at = axes_of(x->shape);
    return options.causal ? graph::view(x, x->shape, at, {{at[2] - at[3]}, Scalar::lowest(x->dtype)}) : x;
  };
  const auto attend = [&](Value masked) {
    return matmul(narrow(softmax(causally(masked), {-1}), values->dtype), for_each_head(values));
  };
  if (!options.mask) return attend(logits);

  const Value bias = options.mask->dtype == DType::Bool ? where(options.mask, like(logits, 0), hidden)
                                                        : cast(options.mask, logits->dtype);
  const Value result = attend(logits + bias);
  const Value seen = graph::unbroadcast(causally(expand(bias, logits->shape)));
  return where(apply(Fn::Eq, {reduce(Reduction::Max, seen, Integers{-1}), hidden}), like(result, 0), result);
}

}  // namespace treadle::ops
