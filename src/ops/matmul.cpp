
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

}  // namespace treadle::ops
