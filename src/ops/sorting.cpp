#include <cmath>

#include "base/check.hpp"
#include "ops/functions.hpp"

namespace treadle::ops {
namespace {

/// How many of `length` sorted elements come before the one that is sought, by bisection.
Value count_before(Value zeros, int64_t length, const std::function<Value(Value position)>& comes_before) {
  Value count = zeros;
  for (; length > 1; length -= length / 2) {
    const int64_t half = length / 2;
    const Value middle = count + static_cast<double>(half);
    count = where(comes_before(middle - 1), middle, count);
  }
  return length == 0 ? count : count + cast(comes_before(count), DType::I32);
}

Value keys_of(Value x, bool descending) { return descending ? ~ordered_keys(x) : ordered_keys(x); }

/// Keys of 64 bits are sorted by their low words, and then by their high ones.
Value order_of(Value keys, int axis) {
  if (keys->shape[axis] == 1) return graph::full(*keys->graph, keys->shape, Scalar::of_int(DType::I32, 0));
  if (keys->dtype == DType::I32) return graph::sort(keys, axis);
  const Value first = graph::sort(cast(keys - 0x1p31, DType::I32), axis);
  const Value high = cast(shift(Fn::Shr, keys, like(keys, 32)), DType::I32);
  return gather_elements(first, graph::sort(gather_elements(high, first, axis), axis), axis);
}

/// The first `count` of the order along the last axis. They lie in the `count` runs whose least keys come
/// first, so a long row needs one pass and a few short sorts.
Value first_of(Value x, const Sym& count, bool descending) {
  constexpr int64_t kShortRow = 2048;
  const int last = x->rank() - 1;
  const Sym& length = x->shape[last];
  const int64_t all = estimate(length, 1 << 16);
  const auto by_sorting = [&](Value keys) { return graph::slice(order_of(keys, last), last, 0, count); };
  if (!count.is_constant() || count == 0 || all <= std::max(kShortRow, count.constant() * 16))
    return by_sorting(keys_of(x, descending));

  const int64_t width =
      std::llround(std::sqrt(static_cast<double>(all) / static_cast<double>(count.constant())));
  Shape runs = x->shape;
  runs.back() = max(ceil_div(length, width), count);
  runs.emplace_back(width);
  Coordinates at = axes_of(runs);
  at[last] = at[last] * width + at.back();
  at.pop_back();
  const Sym exists = length - 1 - at[last];
  const Value keys = keys_of(graph::view(x, runs, at, {{exists}, Scalar::of_int(x->dtype, 0)}), descending);
  const Scalar highest = Scalar::highest(keys->dtype);
  const Value cut = graph::view(keys, runs, axes_of(runs), {{exists}, highest});
  const Value least = squeeze(ops::reduce(Reduction::Min, cut, {-1}), {-1});
  // A dynamic length would keep the next rounds from ever ending.
  const Value best = length.is_constant() ? first_of(least, count, false) : by_sorting(least);
  const auto size = static_cast<double>(width);
  const Value starts = gather_elements(best, order_of(best, last), last) * size;

  Shape flat = x->shape;
  flat.back() = count * width;
  const Value place = ops::reshape(unsqueeze(starts, {-1}) + graph::iota(*x->graph, DType::I32, width), flat);
  const Value end = scalar(*x->graph, length - 1);
  const Value candidates = where(less(end, place), graph::full(*x->graph, {}, highest),
                                 keys_of(gather_elements(x, minimum(place, end), last), descending));
  const Value chosen = first_of(graph::stored(candidates), count, false);
  return gather_elements(starts, chosen / size, last) + apply(Fn::Rem, {chosen, like(chosen, size)});
}

}  // namespace

Value ordered_keys(Value x) {
  if (!is_float(x->dtype)) return cast(x, x->dtype >= DType::U32 ? DType::I64 : DType::I32);
  const Value bits = graph::map(Fn::Bitcast, x->dtype == DType::F64 ? DType::I64 : DType::I32, {widen(x)});
  const Value highest = graph::full(*x->graph, {}, Scalar::highest(bits->dtype));
  return where(is_nan(x), highest, where(less(bits, 0), -(bits & highest), bits));
}

Value arg_sort(Value x, int64_t axis, bool descending) {
  return cast(order_of(keys_of(x, descending), normalize_axis(axis, x->rank())), DType::I64);
}

Value arg_top(Value x, int64_t axis, const Sym& count, bool largest) {
  const int along = normalize_axis(axis, x->rank());
  const Sym& length = x->shape[along];
  check(!proves_less(count, 0) && !proves_less(min(length, std::numeric_limits<std::int32_t>::max()), count),
        "k = {} is out of range for an axis of length {}", count, length);
  x->graph->require(length - count);
  const Value rows = move_axis(x, along, x->rank() - 1);
  const Value first = count == 1 ? ops::reduce(Reduction::ArgMin, keys_of(rows, largest), {-1})
                                 : first_of(rows, count, largest);
  return cast(move_axis(first, x->rank() - 1, along), DType::I64);
}

Value search_sorted(Value sorted, Value values, bool after_equals) {
  check(sorted->rank() == 1 ||
            (sorted->rank() > 1 && sorted->rank() == values->rank() &&
             std::equal(sorted->shape.begin(), sorted->shape.end() - 1, values->shape.begin())),
        "values of shape {} do not fit sorted rows of shape {}", shape_text(values->shape),
        shape_text(sorted->shape));
  const Value sought = ordered_keys(values);
  return count_before(graph::full(*values->graph, values->shape, Scalar::of_int(DType::I32, 0)),
                      fixed(sorted->shape.back()), [&](Value position) {
                        const Value other =
                            ordered_keys(sorted->rank() == 1 ? take(sorted, position, 0)
                                                             : gather_elements(sorted, position, -1));
                        return apply(after_equals ? Fn::Le : Fn::Lt, {other, sought});
                      });
}

}  // namespace treadle::ops
