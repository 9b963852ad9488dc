#include <limits>

#include "base/check.hpp"
#include "ops/windows.hpp"

namespace treadle::ops {
namespace {

/// A view of a tensor with a window's elements along its last axes, and its fill outside the tensor.
using Cut = std::function<Value(Value, Scalar)>;

Value over_taps(Reduction reduction, Value windows, int rank) {
  const Integers taps = axes_between(rank, windows->rank());
  return squeeze(reduce(reduction, widen(windows), taps), taps);
}

/// Each element's position in the last `count` axes, flattened.
Value places_in(Value x, std::size_t count) {
  const Coordinates at = axes_of(x->shape);
  return graph::positions(*x->graph, DType::I32, x->shape,
                          flatten(std::span(at).last(count), std::span(x->shape).last(count)));
}

Maxima maxima(Value x, std::size_t count, const Cut& cut) {
  const Value values = widen(cut(x, Scalar::lowest(x->dtype)));
  const Scalar nowhere = Scalar::highest(DType::I32);
  Value wins = equal(values, reduce(Reduction::Max, values, axes_between(x->rank(), values->rank())));
  if (is_float(x->dtype)) wins = wins | is_nan(values);
  const Value places = where(wins, cut(places_in(x, count), nowhere), nowhere.as_float());
  return {narrow(over_taps(Reduction::Max, values, x->rank()), x->dtype),
          cast(over_taps(Reduction::Min, places, x->rank()), DType::I64)};
}

Value sliding(Value x, const Window& window, Scalar fill) {
  return windows_of(channels_last(x), window, x->shape[1], fill);
}

/// For each element of an input of spatial sizes `space`, channels-last: the results whose windows hold it.
Value covering(Value results, const Window& window, const Shape& space, Scalar fill) {
  const std::size_t count = space.size();
  Shape shape{results->shape[0]};
  shape.insert(shape.end(), space.begin(), space.end());
  shape.push_back(results->shape[1]);
  for (std::size_t i = 0; i < count; ++i)
    shape.emplace_back(ceil_div((window.size[i] - 1) * window.dilation[i] + 1, window.stride[i]));
  const Coordinates at = axes_of(shape);
  Coordinates index{at[0], at[count + 1]};
  std::vector<Sym> inside;
  for (std::size_t i = 0; i < count; ++i) {
    const Sym place = at[1 + i] + window.pad_before[i];
    const Sym reach = place % window.stride[i] + at[count + 2 + i] * window.stride[i];
    const Sym& result = index.emplace_back(place / window.stride[i] - at[count + 2 + i]);
    inside.insert(inside.end(),
                  {result, results->shape[2 + i] - 1 - result,
                   (window.size[i] - 1) * window.dilation[i] - reach, -(reach % window.dilation[i])});
  }
  return graph::view(results, shape, index, {inside, fill});
}

/// How many taps of each window lie in [low, high) along spatial axis `i`, shaped to broadcast against the
/// result.
Value taps_inside(graph::Graph& graph, const Window& window, std::size_t i, const Sym& extent, const Sym& low,
                  const Sym& high) {
  const auto size = [&](const Sym& value) { return scalar(graph, value); };
  const Value start =
      range(size(-window.pad_before[i]), window_count(window, i, extent), size(window.stride[i]));
  const auto taps_before = [&](const Sym& end) {
    const Value distance = clip(size(end) - start, size(0), {});
    return clip((distance + size(window.dilation[i] - 1)) / size(window.dilation[i]), {},
                size(window.size[i]));
  };
  Shape shape(window.size.size() - i, 1);
  shape[0] = start->shape[0];
  return ops::reshape(cast(taps_before(high) - taps_before(low), DType::F32), shape);
}

/// Divides each window's value by its count.
Value per_tap(Value x, const Window& window, const Shape& space, bool count_padding, int64_t divisor) {
  if (divisor != 0) return x / static_cast<double>(divisor);
  Value count = like(x, 1);
  for (std::size_t i = 0; i < space.size(); ++i) {
    const Sym low = count_padding ? -window.pad_before[i] : 0;
    count = count * cast(taps_inside(*x->graph, window, i, space[i], low,
                                     space[i] + (count_padding ? window.pad_after[i] : 0)),
                         x->dtype);
  }
  return x / count;
}

/// Window i of n spans the elements from i / n to (i + 1) / n of the way, rounded outwards.
std::pair<Sym, Sym> adaptive_span(const Sym& i, const Sym& windows, const Sym& extent) {
  return {i * extent / windows, ceil_div((i + 1) * extent, windows)};
}

Value adaptive(Value x, const Shape& space, Scalar fill) {
  const std::size_t first = x->shape.size() - space.size();
  Shape shape = x->shape;
  for (std::size_t i = 0; i < space.size(); ++i) {
    const Sym& extent = x->shape[first + i];
    shape[first + i] = space[i];
    shape.push_back(proves_multiple(extent, space[i]) ? extent / space[i] : ceil_div(extent, space[i]) + 1);
  }
  Coordinates index = axes_of(shape);
  std::vector<Sym> inside;
  for (std::size_t i = 0; i < space.size(); ++i) {
    const auto [start, end] = adaptive_span(index[first + i], space[i], x->shape[first + i]);
    index[first + i] = start + index[x->shape.size() + i];
    inside.push_back(end - 1 - index[first + i]);
  }
  index.resize(x->shape.size());
  return graph::view(x, shape, index, {inside, fill});
}

/// Divides each adaptive window's value by its count.
Value per_adaptive_tap(Value x, std::span<const Sym> input_space) {
  const Coordinates at = axes_of(x->shape);
  Sym count = 1;
  for (std::size_t i = 0, axis = at.size() - input_space.size(); axis < at.size(); ++i, ++axis) {
    const auto [start, end] = adaptive_span(at[axis], x->shape[axis], input_space[i]);
    count = count * (end - start);
  }
  return x / graph::positions(*x->graph, x->dtype, x->shape, count);
}

}  // namespace

Maxima max_pool(Value x, const Window& window) {
  check_window(x, window);
  const Maxima found =
      maxima(x, window.size.size(), [&](Value v, Scalar fill) { return sliding(v, window, fill); });
  return {channels_first(found.values), channels_first(found.positions)};
}

Value max_pool_gradient(Value gradient, Value positions, const Window& window, const Shape& space) {
  const Value shares = covering(gradient, window, space, Scalar::of_int(gradient->dtype, 0));
  const Coordinates at = axes_of(shares->shape);
  const Value own = graph::positions(*gradient->graph, DType::I64, shares->shape,
                                     flatten(std::span(at).subspan(1, space.size()), space));
  const Value won = equal(covering(positions, window, space, Scalar::of_int(DType::I64, -1)), own);
  return narrow(channels_first(over_taps(Reduction::Sum, where(won, shares, 0), gradient->rank())),
                gradient->dtype);
}

Value average_pool(Value x, const Window& window, bool count_padding, int64_t divisor) {
  check_window(x, window);
  const Value total =
      channels_first(over_taps(Reduction::Sum, sliding(x, window, Scalar::of_int(x->dtype, 0)), x->rank()));
  return narrow(per_tap(total, window, {x->shape.begin() + 2, x->shape.end()}, count_padding, divisor),
                x->dtype);
}

Value average_pool_gradient(Value gradient, const Window& window, const Shape& space, bool count_padding,
                            int64_t divisor) {
  const Value shares = per_tap(widen(gradient), window, space, count_padding, divisor);
  const Value covered = covering(shares, window, space, Scalar::of_int(shares->dtype, 0));
  return narrow(channels_first(over_taps(Reduction::Sum, covered, gradient->rank())), gradient->dtype);
}

Maxima adaptive_max_pool(Value x, const Shape& space) {
  return maxima(x, space.size(), [&](Value v, Scalar fill) { return adaptive(v, space, fill); });
}

Value adaptive_average_pool(Value x, const Shape& space) {
  const Value total = over_taps(Reduction::Sum, adaptive(x, space, Scalar::of_int(x->dtype, 0)), x->rank());
  return narrow(per_adaptive_tap(total, std::span(x->shape).last(space.size())), x->dtype);
}

/// The windows that hold an element are themselves an adaptive window, of the results.
Value adaptive_average_pool_gradient(Value gradient, const Shape& input_space) {
  const Value shares = per_adaptive_tap(widen(gradient), input_space);
  const Value covered = adaptive(shares, input_space, Scalar::of_int(shares->dtype, 0));
  return narrow(over_taps(Reduction::Sum, covered, gradient->rank()), gradient->dtype);
}

}  // namespace treadle::ops
