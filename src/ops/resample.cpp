// Resizing: along each axis, a result is a weighted sum of a few neighbouring elements, its taps.
#include <cmath>

#include "base/check.hpp"
#include "graph/fold.hpp"
#include "ops/functions.hpp"

namespace treadle::ops {
namespace {

using enum Resampling::Filter;

/// [results, taps], to broadcast against a tensor that has them at `axis`.
Value placed(Value taps, int axis, int rank) { return unsqueeze(taps, axes_between(2, rank - axis + 1)); }

/// How often it repeats each element, or 0. A float holds the step exactly if that is a power of two.
int64_t repeats_of(const Resampling& how) {
  for (int64_t factor = 1; factor <= (how.filter < Linear ? 64 : 1); factor *= 2) {
    if (how.to == how.from * factor && (how.scale <= 0 || how.scale == static_cast<double>(factor)))
      return factor;
  }
  return 0;
}

/// The same table, stored so that neighbouring results are read as a vector.
Value by_tap(Value table) {
  if (!table || table->shape[1] == 1) return table;
  return graph::permute(graph::packed(graph::permute(table, {1, 0})), {1, 0});
}

Value sum_taps(Value x, const AxisTaps& taps) {
  const Value values = cast(take(x, taps.indices, taps.axis), taps.weights->dtype);
  return squeeze(
      ops::reduce(Reduction::Sum, values * placed(taps.weights, taps.axis, x->rank()), {taps.axis + 1}),
      {taps.axis + 1});
}

/// Resizes several axes with no tensor between them, so that its user chooses the layout. The first axes are
/// at the taps that are `chosen`.
Value sum_corners(Value x, const std::vector<AxisTaps>& axes, Integers chosen) {
  if (axes.empty()) return x;
  Shape shape = x->shape;
  for (const AxisTaps& taps : axes) shape[taps.axis] = taps.indices->shape[0];
  const auto column = [&](Value table, std::size_t i) {
    return graph::view(table, shape, {axes_of(shape)[axes[i].axis], chosen[i]});
  };
  const std::size_t next = chosen.size();
  if (next == axes.size()) {
    Values indices;
    std::vector<int> along;
    for (std::size_t i = 0; i < next; ++i) {
      indices.push_back(column(axes[i].indices, i));
      along.push_back(axes[i].axis);
    }
    return graph::gather(x, indices, along, axes_of(shape));
  }
  Value sum;
  for (chosen.push_back(0); chosen[next] < fixed(axes[next].indices->shape[1]); ++chosen[next]) {
    Value term = sum_corners(x, axes, chosen);
    if (const Value weights = axes[next].weights) term = cast(term, weights->dtype) * column(weights, next);
    sum = sum ? sum + term : term;
  }
  return sum;
}

}  // namespace

Value cubic(Value d, double slope) {
  const Value near = (d * (slope + 2) - (slope + 3)) * d * d + 1;
  return where(less(d, 1), near, where(less(d, 2), (((d - 5) * d + 8) * d - 4) * slope, 0));
}

AxisTaps taps_for(Value x, int axis, const Resampling& how) {
  graph::Graph& graph = *x->graph;
  const DType dtype = x->dtype == DType::F64 ? DType::F64 : DType::F32;
  const auto size = [&](const Sym& value) { return scalar(graph, value, dtype); };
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
  const auto along = [&](int i) {
    return graph::view(graph::iota(graph, dtype, shape[i]), shape, {axes_of(shape)[i]});
  };
  const Value result = along(0);
  const Value tap = along(1);
  const auto index = [&](Value at) { return cast(clip(at, size(0), size(how.from - 1)), DType::I32); };
  const auto weight = [&](Value d) {
    return how.filter == Linear ? relu(1 - abs(d)) : cubic(abs(d), how.antialias ? -0.5 : -0.75);
  };
  const Value centre = (result + 0.5) * step;
  if (how.filter < Linear) return {axis, index(floor(how.filter == Nearest ? result * step : centre))};
  if (how.antialias) {
    const Value at = relu(floor(centre - (radius * stretch - 0.5))) + tap;
    const Value inside = less(at, minimum(floor(centre + (radius * stretch + 0.5)), size(how.from)));
    const Value weights = where(inside, weight((at - centre + 0.5) / stretch), 0);
    return {axis, index(at), weights / ops::reduce(Reduction::Sum, weights, {1})};
  }
  const Value source = how.align_corners      ? result * step
                       : how.filter == Linear ? relu(centre - 0.5)
                                              : centre - 0.5;
  const Value at = floor(source) + tap - (radius - 1);
  return {axis, index(at), weight(at - source)};
}

Value resample(Value x, const std::vector<AxisTaps>& axes) {
  constexpr int64_t kMostCorners = 16;
  std::vector<AxisTaps> together;
  int64_t corners = 1;
  for (const AxisTaps& taps : axes) {
    const int64_t count = fixed(taps.indices->shape[1]);
    if (corners * count > kMostCorners) {
      x = sum_corners(x, std::exchange(together, {}), {});
      corners = 1;
    }
    if (count > kMostCorners) {
      x = sum_taps(x, taps);
      continue;
    }
    together.push_back({taps.axis, by_tap(taps.indices), by_tap(taps.weights)});
    corners *= count;
  }
  return sum_corners(x, together, {});
}

Value resample(Value x, const std::vector<Resampling>& how) {
  std::vector<AxisTaps> axes;
  auto axis = static_cast<int>(x->rank() - std::ssize(how));
  for (const Resampling& one : how) {
    if (const int64_t factor = repeats_of(one); factor > 0) {
      x = repeat_each(x, axis++, factor);
    } else {
      axes.push_back(taps_for(x, axis++, one));
    }
  }
  return resample(x, axes);
}

Value repeat_each(Value x, int axis, int64_t factor) {
  Shape shape = x->shape;
  shape[axis] = shape[axis] * factor;
  Coordinates at = axes_of(shape);
  at[axis] = at[axis] / factor;
  return graph::view(x, shape, at);
}

Value resample_gradient(Value gradient, int axis, const Resampling& how) {
  if (const int64_t factor = repeats_of(how); factor > 0 && factor <= 8) {
    Value sum = graph::slice(gradient, axis, 0, how.from, factor);
    for (int64_t i = 1; i < factor; ++i)
      sum = widen(sum) + widen(graph::slice(gradient, axis, i, how.from, factor));
    return sum;
  }
  const AxisTaps taps = taps_for(gradient, axis, how);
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
