// Reductions, scans and sorting.
#include <cmath>

#include "frontends/aten/call.hpp"

namespace treadle::aten {
namespace {

using namespace ops;
using enum Reduction;

/// `body` gets the input and the axes, and gives results that keep those axes.
Row reduction(const std::function<Values(Call&, Value, const Integers&)>& body) {
  return [=](Call& in) {
    const Integers axes = in.reduced_axes();
    Values results = body(in, in[0], axes);
    for (Value& result : results) result = in.flag("keepdim") ? result : squeeze(result, axes);
    return results.size() == 1 ? Argument(results[0]) : Argument(results);
  };
}

/// Integers are summed as int64.
Value summable(const Call& in, Value x) {
  return cast(x, in.dtype(is_float(x->dtype) ? x->dtype : DType::I64));
}

Value sum(Value x, const Integers& axes) { return ops::reduce(Sum, x, axes); }

Value extreme(Reduction which, Value x, const Integers& axes) {
  for (const int axis : normalize_axes(axes, x->rank()))
    check<IndexError>(x->shape[axis] != 0, "axis {} is empty, and so has no largest or smallest element",
                      axis);
  return ops::reduce(which, x, axes);
}

/// Over several axes, it is the position among all of their elements.
Value position_of(Reduction which, Value x, const Integers& axes) {
  if (axes.size() == 1) return ops::reduce(which, x, axes);
  return ops::reshape(ops::reduce(which, ops::reshape(x, {x->count()}), {0}), Shape(x->rank(), 1));
}

Row with_position(Reduction value, Reduction position) {
  return reduction([=](Call& in, Value x, const Integers& axes) {
    return in.has("dim") ? Values{extreme(value, x, axes), position_of(position, x, axes)}
                         : Values{extreme(value, x, axes)};
  });
}

Row truth(Reduction which) {
  const Row over_axes = reduction([=](Call&, Value x, const Integers& axes) {
    return Values{ops::reduce(which, cast(x, DType::Bool), axes)};
  });
  return [=](Call& in) {
    const bool none = in.argument("dim").tag == Tag::List && in.sizes("dim").empty();
    return cast(none ? cast(in[0], DType::Bool) : over_axes(in).tensor,
                in[0]->dtype == DType::U8 ? DType::U8 : DType::Bool);
  };
}

Row variance(bool root, bool with_mean) {
  return reduction([=](Call& in, Value x, const Integers& axes) {
    check(is_float(x->dtype), "the input must be floating-point, not {}", x->dtype);
    const Value average = mean(widen(x), axes);
    const Value spread = sum((widen(x) - average) * (widen(x) - average), axes) /
                         relu(count_along(x, axes) - in.real("correction", in.real("unbiased", 1)));
    Values results{narrow(root ? sqrt(spread) : spread, x->dtype)};
    if (with_mean) results.push_back(narrow(average, x->dtype));
    return results;
  });
}

Values vector_norm(Call& in, Value x, const Integers& axes) {
  const double order = in.real(1, 2);
  const DType dtype = in.dtype(x->dtype);
  check(is_float(dtype), "the input must be floating-point, not {}", dtype);
  const Value a = abs(widen(cast(x, dtype)));
  if (std::isinf(order)) return {narrow(extreme(order > 0 ? Max : Min, a, axes), dtype)};
  if (order == 0) return {narrow(sum(cast(cast(a, DType::Bool), a->dtype), axes), dtype)};
  const Value total = sum(pow(a, like(a, order)), axes);
  return {narrow(order == 2 ? sqrt(total) : pow(total, like(a, 1 / order)), dtype)};
}

/// `body` gets the first argument, with at least one axis, and the axis that "dim" names.
Row along_axis(const std::function<Values(Call&, Value, int)>& body) {
  return [=](Call& in) {
    Values results = body(in, with_axis(in[0]), in.axis("dim", in[0]));
    for (Value& result : results)
      result = in[0]->rank() == 0 && result->count() == 1 ? ops::reshape(result, {}) : result;
    return results.size() == 1 ? Argument(results[0]) : Argument(results);
  };
}

Values at_positions(Value x, Value positions, int axis) {
  return {gather_elements(x, positions, axis), positions};
}

Row running(Reduction which) {
  return along_axis([=](Call& in, Value x, int axis) {
    return graph::is_arg(which) ? at_positions(x, ops::scan(which, x, axis), axis)
                                : Values{ops::scan(which, summable(in, x), axis)};
  });
}

Row soft(Value (*function)(Value, const Integers&)) {
  return along_axis([=](Call& in, Value x, int axis) {
    check(is_float(x->dtype), "the input must be floating-point, not {}", x->dtype);
    return Values{function(in.flag("half_to_float") ? widen(x) : x, {axis})};
  });
}

Values safe_softmax(Call& in, Value given, int axis) {
  const Value x = cast(given, in.dtype(given->dtype));
  return {where(equal(ops::reduce(Max, x, {axis}), -INFINITY), 0, softmax(x, {axis}))};
}

Row soft_backward(bool logarithmic) {
  return along_axis([=](Call& in, Value gradient, int axis) {
    const Value g = widen(gradient);
    const Value y = widen(with_axis(in[1]));
    return Values{narrow(logarithmic ? g - exp(y) * sum(g, {axis}) : y * (g - sum(g * y, {axis})),
                         supported_dtype(in.integer("input_dtype")))};
  });
}

Values top_k(Call& in, Value x, int axis) {
  return at_positions(x, arg_top(x, axis, in.size("k"), in.flag("largest")), axis);
}

Value search(const Call& in, Key sorted, Key values) {
  const DType dtype = in.promoted({sorted, values});
  const Value rows =
      in.has("sorter") ? gather_elements(in.as(sorted, dtype), in["sorter"], -1) : in.as(sorted, dtype);
  return cast(search_sorted(rows, in.as(values, dtype), in.flag("right") || in.text("side") == "right"),
              in.flag("out_int32") ? DType::I32 : DType::I64);
}

}  // namespace

Table reduction_table() {
  using Axes = const Integers&;
  // clang-format off
  return {
      {"_log_softmax", soft(log_softmax)},
      {"_log_softmax_backward_data", soft_backward(true)},
      {"_logcumsumexp", running(LogSumExp)},
      {"_safe_softmax", along_axis(safe_softmax)},
      {"_softmax", soft(softmax)},
      {"_softmax_backward_data", soft_backward(false)},
      {"all", truth(Min)},
      {"amax", reduction([](Call&, Value x, Axes axes) { return Values{extreme(Max, x, axes)}; })},
      {"amin", reduction([](Call&, Value x, Axes axes) { return Values{extreme(Min, x, axes)}; })},
      {"aminmax", reduction([](Call&, Value x, Axes axes) { return Values{extreme(Min, x, axes), extreme(Max, x, axes)}; })},
      {"any", truth(Max)},
      {"argmax", reduction([](Call&, Value x, Axes axes) { return Values{position_of(ArgMax, x, axes)}; })},
      {"argmin", reduction([](Call&, Value x, Axes axes) { return Values{position_of(ArgMin, x, axes)}; })},
      {"bucketize", [](Call& in) { return search(in, 1, 0); }},
      {"cummax", running(LastArgMax)},
      {"cummin", running(LastArgMin)},
      {"cumprod", running(Product)},
      {"cumsum", running(Sum)},
      {"linalg_vector_norm", reduction(vector_norm)},
      {"logcumsumexp", running(LogSumExp)},
      {"logsumexp", reduction([](Call& in, Value x, Axes axes) { return Values{log_sum_exp(cast(x, in.floating(x->dtype)), axes)}; })},
      {"max", with_position(Max, ArgMax)},
      {"mean", reduction([](Call& in, Value x, Axes axes) {
         check(is_float(in.dtype(x->dtype)), "the input must be floating-point, not {}", x->dtype);
         return Values{mean(summable(in, x), axes)};
       })},
      {"min", with_position(Min, ArgMin)},
      {"norm", reduction(vector_norm)},
      {"prod", reduction([](Call& in, Value x, Axes axes) { return Values{ops::reduce(Product, summable(in, x), axes)}; })},
      {"searchsorted", [](Call& in) { return search(in, 0, 1); }},
      {"sort", along_axis([](Call& in, Value x, int axis) { return at_positions(x, arg_sort(x, axis, in.flag("descending")), axis); })},
      {"std", variance(true, false)},
      {"std_mean", variance(true, true)},
      {"sum", reduction([](Call& in, Value x, Axes axes) { return Values{sum(summable(in, x), axes)}; })},
      {"topk", along_axis(top_k)},
      {"var", variance(false, false)},
      {"var_mean", variance(false, true)},
  };
  // clang-format on
}

}  // namespace treadle::aten
