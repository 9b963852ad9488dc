#include "base/check.hpp"
#include "ops/ops.hpp"

namespace treadle::ops {
namespace {

Value sum(Value x, const Integers& axes) { return reduce(Reduction::Sum, x, axes); }

Value less_its_max(Value x, const Integers& axes) {
  return widen(x) - reduce(Reduction::Max, widen(x), axes);
}

}  // namespace

Value reduce(Reduction reduction, Value x, const Integers& axes) {
  const std::vector<int> reduced = normalize_axes(axes, x->rank());
  const Value wide = x->dtype == DType::Bool ? cast(x, DType::I32) : widen(x);
  if (graph::is_arg(reduction)) {
    check(x->shape[reduced[0]] != 0, "an empty axis has no largest or smallest element");
    return graph::reduce(reduction, wide, reduced);
  }
  const Value result = graph::reduce(reduction, wide, reduced);
  return x->dtype == DType::Bool ? less(like(result, 0), result) : narrow(result, x->dtype);
}

Value scan(Reduction reduction, Value x, int64_t axis) {
  const Value wide = x->dtype == DType::Bool ? cast(x, DType::I32) : widen(x);
  const Value result = graph::scan(reduction, wide, normalize_axis(axis, x->rank()));
  return graph::is_arg(reduction) ? result : narrow(result, x->dtype);
}

Value count_along(Value x, const Integers& axes) {
  Sym count = 1;
  for (const int axis : normalize_axes(axes, x->rank())) count = count * x->shape[axis];
  return cast(scalar(*x->graph, count, DType::I64), computed_as(x->dtype));
}

Value mean(Value x, const Integers& axes) {
  const Value total = sum(is_float(x->dtype) ? widen(x) : cast(x, DType::I64), axes);
  if (is_float(x->dtype)) return narrow(total / count_along(x, axes), x->dtype);
  return narrow(total / maximum(count_along(cast(x, DType::I64), axes), like(total, 1)), x->dtype);
}

Value log_sum_exp(Value x, const Integers& axes) {
  const Value wide = is_float(x->dtype) ? widen(x) : cast(x, DType::F32);
  const Value largest = reduce(Reduction::Max, wide, axes);
  const Value shift = where(is_inf(largest, true, true), like(wide, 0), largest);
  return narrow(log(sum(exp(wide - shift), axes)) + shift, x->dtype);
}

Value softmax(Value x, const Integers& axes) {
  const Value exponentials = exp(less_its_max(x, axes));
  return narrow(exponentials / sum(exponentials, axes), x->dtype);
}

Value log_softmax(Value x, const Integers& axes) {
  const Value shifted = less_its_max(x, axes);
  return narrow(shifted - log(sum(exp(shifted), axes)), x->dtype);
}

Value exact_log_softmax(Value x, const Integers& axes) {
  const Value shifted = less_its_max(x, axes);
  const Value largest = equal(shifted, 0);
  const Value rest =
      sum(where(largest, 0, exp(shifted)), axes) + (sum(cast(largest, shifted->dtype), axes) - 1);
  return narrow(shifted - log1p(rest), x->dtype);
}

Normalized normalize(Value x, const Integers& axes, double epsilon, bool centre, Value scale, Value bias) {
  const Value average = mean(widen(x), axes);
  const Value deviation = centre ? widen(x) - average : widen(x);
  const Value inverse = 1 / apply(Fn::Sqrt, {mean(deviation * deviation, axes) + epsilon});
  Value result = deviation * inverse;
  if (scale) result = result * cast(scale, result->dtype);
  if (bias) result = result + cast(bias, result->dtype);
  return {narrow(result, x->dtype), average, inverse};
}

Value per_channel(Value vector, Value x) {
  check(x->rank() >= 2 && vector->rank() == 1, "expected a vector for the channels of shape {}, not shape {}",
        shape_text(x->shape), shape_text(vector->shape));
  Shape shape(x->rank() - 1, 1);
  shape[0] = same_size(*x->graph, vector->shape[0], x->shape[1], "channel counts");
  return ops::reshape(vector, shape);
}

Value batch_norm(Value x, Value scale, Value bias, Value mean, Value variance, double epsilon) {
  const auto channels = [&](Value vector) { return per_channel(cast(vector, widen(x)->dtype), x); };
  const Value factor = channels(scale) / apply(Fn::Sqrt, {channels(variance) + epsilon});
  return narrow((widen(x) - channels(mean)) * factor + channels(bias), x->dtype);
}

}  // namespace treadle::ops
