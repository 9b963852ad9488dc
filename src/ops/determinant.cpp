#include "base/check.hpp"
#include "ops/ops.hpp"

namespace treadle::ops {

/// Gaussian elimination with partial pivoting, unrolled.
Value determinant(Value x) {
  constexpr int64_t kMostRows = 1024;
  check(is_float(x->dtype) && x->rank() >= 2, "expected matrices of floats, not {}{}", x->dtype,
        shape_text(x->shape));
  const int row = x->rank() - 2;
  const int64_t size = fixed(same_size(*x->graph, x->shape[row], x->shape.back(), "the sides of a matrix"));
  check<UnsupportedError>(size <= kMostRows, "a matrix may have at most {} rows, not {}", kMostRows, size);
  Shape shape(x->shape.begin(), x->shape.end() - 2);
  const Shape batch = shape;
  shape.insert(shape.end(), {size, size});
  Value rest = expand(widen(x), shape);
  Value result = like(rest, 1);
  const auto head = [](Value v, int axis) { return ops::slice(v, axis, 0, 1, 1); };
  const auto tail = [](Value v, int axis) { return ops::slice(v, axis, 1, v->shape[axis], 1); };
  for (shape[row] = 1; rest->shape.back() != 0; shape.back() = shape.back() - 1) {
    const Value chosen = ops::reduce(Reduction::ArgMax, abs(head(rest, row + 1)), {row});
    const Value line = gather_elements(rest, expand(chosen, shape), row);
    const Value pivot = head(line, row + 1);
    result = graph::stored(result * where(equal(chosen, 0), pivot, -pivot));
    const Value others = tail(where(equal(places(rest, row), chosen), head(rest, row), rest), row);
    rest = graph::stored(
        tail(others - where(equal(pivot, 0), 0, head(others, row + 1) / pivot) * line, row + 1));
  }
  return narrow(size == 0 ? expand(result, batch) : ops::reshape(result, batch), x->dtype);
}

}  // namespace treadle::ops
