// Resizing along one axis: each result is a weighted sum of a few neighbouring elements, its taps.
#include <cmath>

#include "base/check.hpp"
#include "graph/fold.hpp"
#include "ops/functions.hpp"

namespace treadle::ops {
namespace {

using enum Resampling::Filter;

/// Both are [results, taps]. There are no weights if there is one tap.
struct Taps {
  Value indices;
  Value weights;
};

Taps taps_of(graph::Graph& graph, const Resampling& how, DType dtype) {
  const auto size = [&](const Sym& value) {
    return cast(graph::symbols(graph, DType::I32, {}, {value}), dtype);
  };
  const int radius = how.filter == Linear ? 1 : 2;
  Value step = how.scale > 0 ? like(size(0), 1 / how.scale) : quotient(size(how.from), size(how.to));
  if (how.align_corners) step = how.to == 1 ? size(0) : quotient(size(how.from - 1), size(how.to - 1));
  const auto known = graph::uniform_value(step);
  check<UnsupportedError>(known || !how.antialias, "antialiasing needs fixed sizes");
  const double stretch = how.antialias ? std::max(known->as_float(), 1.0) : 1;
  const int64_t count = how.filter < Linear ? 1
                        : how.antialias     ? 2 * static_cast<int64_t>(std::ceil(radius * stretch)) + 1
                                            : 2 * radius;
  const Shape shape{how.to, count};
  const Value result = graph::positions(graph, dtype, shape, axes_of(shape)[0]);
  const Value tap = graph::positions(graph, dtype, shape, axes_of(shape)[1]);
  const auto index = [&](Value at) { return cast(clip(at, size(0), size(how.from - 1)), DType::I32); };
  const auto weight = [&](Value d) {
    return how.filter == Linear ? relu(1 - abs(d)) : cubic(abs(d), how.antialias ? -0.5 : -0.75);
  };
  const Value centre = (result + 0.5) * step;
  if (how.filter < Linear) return {index(floor(how.filter == Nearest ? result * step : centre)), {}};
  if (how.antialias) {
    const Value at = relu(floor(centre - (radius * stretch - 0.5))) + tap;
    const Value inside = less(at, minimum(floor(centre + (radius * stretch + 0.5)), size(how.from)));
    const Value weights = where(inside, weight((at - centre + 0.5) / stretch), 0);
    return {index(at), weights / ops::reduce(Reduction::Sum, weights, {1})};
  }
  const Value source = how.align_corners      ? result * step
                       : how.filter == Linear ? relu(centre - 0.5)
                                              : centre - 0.5;
  const Value at = floor(source) + tap - (radius - 1);
  return {index(at), weight(at - source)};
}

/// [results, taps], to broadcast against a tensor that has them at `axis`.
Value placed(Value taps, int axis, int rank) { return unsqueeze(taps, axes_between(2, rank - axis + 1)); }

}  // namespace

Value cubic(Value d, double slope) {
  const Value near = (d * (slope + 2) - (slope + 3)) * d * d + 1;
  return where(less(d, 1), near, where(less(d, 2), (((d - 5) * d + 8) * d - 4) * slope, 0));
}

Value resample(Value x, int axis, const Resampling& how) {
  if (how.from == how.to && (how.scale <= 0 || how.scale == 1)) return x;
  const Taps taps = taps_of(*x->graph, how, x->dtype == DType::F64 ? DType::F64 : DType::F32);
  Value values = take(x, taps.indices, axis);
  if (taps.weights)
    values =
        ops::reduce(Reduction::Sum, cast(values, taps.weights->dtype) * placed(taps.weights, axis, x->rank()),
                    {axis + 1});
  return squeeze(values, {axis + 1});
}

Value resample_gradient(Value gradient, int axis, const Resampling& how) {
  if (how.from == how.to && (how.scale <= 0 || how.scale == 1)) return gradient;
  const Taps taps = taps_of(*gradient->graph, how, computed_as(gradient->dtype));
  Value shares = unsqueeze(widen(gradient), {axis + 1});
  if (taps.weights) shares = shares * placed(taps.weights, axis, gradient->rank());
  Shape shape = gradient->shape;
  shape[axis] = how.from;
  Values indices(axis);
  indices.push_back(taps.indices);
  return put(graph::full(*shares->graph, shape, Scalar::of_int(shares->dtype, 0)), indices, shares,
             Reduction::Sum);
}

}  // namespace treadle::ops
