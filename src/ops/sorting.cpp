// A merge sort in which each element finds its own place, by searching the runs that its run merges with.
#include <bit>

#include "base/check.hpp"
#include "ops/ops.hpp"

namespace treadle::ops {
namespace {

constexpr int64_t kFirstRuns = 64;
constexpr int64_t kLaterRuns = 8;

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

/// For keys of shape [groups, runs, length] whose runs are sorted: each one's place in its group.
Value merged_places(Value keys) {
  graph::Graph& graph = *keys->graph;
  Shape shape = keys->shape;
  shape.push_back(shape[1]);
  const Coordinates at = axes_of(shape);
  const auto number = [&](const Sym& value) { return graph::positions(graph, DType::I32, shape, value); };
  const Value own = graph::view(keys, shape, {at[0], at[1], at[2]});
  const Value wins_ties = less(number(at[3]), number(at[1]));
  const Value count = count_before(
      graph::full(graph, shape, Scalar::of_int(DType::I32, 0)), shape[2].constant(), [&](Value position) {
        const Value other = graph::gather(keys, {position}, {2}, {at[0], at[3], 0});
        return less(other, own) | (wins_ties & equal(other, own));
      });
  return ops::reduce(Reduction::Sum, where(equal(number(at[3] - at[1]), 0), number(at[2]), count), {3});
}

}  // namespace

Value ordered_keys(Value x) {
  if (!is_float(x->dtype)) return cast(x, x->dtype >= DType::U32 ? DType::I64 : DType::I32);
  const Value bits = graph::map(Fn::Bitcast, x->dtype == DType::F64 ? DType::I64 : DType::I32, {widen(x)});
  const Value highest = graph::full(*x->graph, {}, Scalar::highest(bits->dtype));
  return where(is_nan(x), highest, where(less(bits, 0), -(bits & highest), bits));
}

Value arg_sort(Value x, int64_t axis, bool descending) {
  const int along = normalize_axis(axis, x->rank());
  const int64_t length = fixed(x->shape[along]);
  check<UnsupportedError>(length <= std::numeric_limits<std::int32_t>::max(), "cannot sort {} elements",
                          length);
  if (length <= 1 || x->count() == 0) return graph::full(*x->graph, x->shape, Scalar::of_int(DType::I64, 0));
  const Value last = move_axis(descending ? ~ordered_keys(x) : ordered_keys(x), along, x->rank() - 1);
  const Sym rows = last->count() / length;
  Value keys = ops::reshape(last, {rows, length});
  Value order = graph::positions(*x->graph, DType::I32, keys->shape, axes_of(keys->shape)[1]);
  for (int64_t sorted = 1; sorted < length;) {
    const int64_t runs = std::min(sorted == 1 ? kFirstRuns : kLaterRuns, ceil_div(length, sorted));
    // Padding is the highest key and comes last, so it stays last.
    const int64_t padded = round_up(length, sorted * runs);
    const Shape groups{rows * (padded / (sorted * runs)), sorted * runs};
    const auto grouped = [&](Value v) {
      return ops::reshape(pad(v, {0, 0}, {0, padded - length}, Padding::Constant,
                              graph::full(*x->graph, {}, Scalar::highest(v->dtype))),
                          groups);
    };
    const Value places =
        ops::reshape(merged_places(ops::reshape(grouped(keys), {groups[0], runs, sorted})), groups);
    for (Value* v : {&keys, &order}) {
      const Value moved = scatter_elements(graph::full(*x->graph, groups, Scalar::of_int((*v)->dtype, 0)),
                                           places, grouped(*v), 1);
      *v = graph::slice(ops::reshape(moved, {rows, padded}), 1, 0, length);
    }
    sorted *= runs;
  }
  return cast(move_axis(ops::reshape(order, last->shape), x->rank() - 1, along), DType::I64);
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
