// The parts of matrices.
#include "base/check.hpp"
#include "solvers/solvers.hpp"

namespace treadle::solvers {

using namespace ops;

Sides sides_of(Value a) {
  constexpr int64_t kShorterSide = 1 << 14;
  constexpr int64_t kLongerSide = 1 << 22;
  check(a->rank() >= 2, "expected matrices, not shape {}", shape_text(a->shape));
  check(a->dtype == DType::F32 || a->dtype == DType::F64, "matrices must be float32 or float64, not {}",
        a->dtype);
  const Sides sides{fixed(a->shape[a->rank() - 2]), fixed(a->shape.back())};
  check<UnsupportedError>(sides.least() <= kShorterSide && std::max(sides.rows, sides.columns) <= kLongerSide,
                          "a matrix may have sides of at most {} and {}, not {} and {}", kShorterSide,
                          kLongerSide, sides.rows, sides.columns);
  return sides;
}

int64_t side_of(Value a) {
  const Sides sides = sides_of(a);
  check(sides.rows == sides.columns, "matrices must be square, not {} by {}", sides.rows, sides.columns);
  return sides.rows;
}

void check_value_count(int64_t count, int64_t most) {
  check<UnsupportedError>(count <= most, "a matrix may have at most {} such values, not {}", most, count);
}

Shape batch_of(Value a) { return {a->shape.begin(), a->shape.end() - 2}; }

Value for_batch_of(Value a, Value other) {
  Shape shape = broadcast_shapes(*a->graph, batch_of(a), batch_of(other));
  shape.insert(shape.end(), a->shape.end() - 2, a->shape.end());
  return expand(a, shape);
}

Value rows(Value a, int64_t first, int64_t end) { return graph::slice(a, a->rank() - 2, first, end - first); }

Value columns(Value a, int64_t first, int64_t end) {
  return graph::slice(a, a->rank() - 1, first, end - first);
}

Value identity(Value model, Sides sides) {
  const auto along = [&](int axis) {
    return places(*model->graph, {sides.rows, sides.columns}, axis, DType::I32);
  };
  return for_batch_of(cast(equal(along(0), along(1)), model->dtype), model);
}

Value diagonal(Value a) {
  Shape shape = batch_of(a);
  shape.emplace_back(sides_of(a).least());
  Coordinates at = axes_of(shape);
  at.push_back(at.back());
  return graph::view(a, shape, at);
}

Value mirrored(Value a, bool upper) {
  side_of(a);
  return triangle(a, 0, upper) + swap_last_axes(triangle(a, upper ? 1 : -1, upper));
}

Value unit_lower(Value a) {
  const Sides sides = sides_of(a);
  return triangle(columns(a, 0, sides.least()), -1, false) + identity(a, {sides.rows, sides.least()});
}

Value upper_part(Value a) { return triangle(rows(a, 0, sides_of(a).least()), 0, true); }

Value reordered(Value a, Value order) {
  const Value column = unsqueeze(order, {-1});
  const Value all = for_batch_of(a, column);
  return gather_elements(all, expand(column, all->shape), -2);
}

Value magnitude(Value a, const Integers& axes) {
  const bool wide = a->dtype == DType::F64;
  const DType bits = wide ? DType::I64 : DType::I32;
  const Value exponent =
      graph::full(*a->graph, {}, Scalar::of_int(bits, wide ? int64_t{0x7ff} << 52 : int64_t{0xff} << 23));
  // Its reciprocal is a normal number too.
  const double bound = wide ? 0x1p1000 : 0x1p120;
  const Value greatest = clip(ops::reduce(Reduction::Max, abs(a), axes), like(a, 1 / bound), like(a, bound));
  return graph::map(Fn::Bitcast, a->dtype, {graph::map(Fn::Bitcast, bits, {greatest}) & exponent});
}

}  // namespace treadle::solvers
