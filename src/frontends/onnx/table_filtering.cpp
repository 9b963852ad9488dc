// Ops that keep some elements, so that the size of their result may depend on data.
#include "base/check.hpp"
#include "frontends/onnx/call.hpp"
#include "ops/functions.hpp"

namespace treadle::onnx {
namespace {

using namespace ops;

Outputs top_k(const Call& in) {
  const int axis = normalize_axis(in.integer("axis", -1), in[0]->rank());
  const Shape k = in.has("k") ? Shape{in.integer("k")} : in.sizes(1);
  check(k.size() == 1, "k must be one number, not {}", shape_text(k));
  const Value order = arg_top(in[0], axis, k[0], in.flag("largest", true));
  return Values{gather_elements(in[0], order, axis), order};
}

/// The coordinates of the elements that are true, one axis to a row.
Value coordinates_of(const Call& in, Value flags, const Values& live = {}) {
  const Value flat = where_true(in, ops::reshape(flags, {flags->count()}), live);
  Values rows;
  for (int axis = 0; axis < flags->rank(); ++axis)
    rows.push_back(unsqueeze(take(ops::reshape(places(flags, axis), {flags->count()}), flat, 0), {0}));
  return ops::concat(rows, 0);
}

Value non_zero(const Call& in) {
  return coordinates_of(in, cast(in[0]->rank() == 0 ? unsqueeze(in[0], {0}) : in[0], DType::Bool));
}

/// For each column of a matrix, how many others come before it in the order of a dictionary.
Value ranks_of_columns(Value x) {
  const int64_t count = fixed(x->shape[1]);
  for (;;) {
    const Value ranks = search_sorted(gather_elements(x, arg_sort(x, 1, false), 1), x, false);
    if (fixed(x->shape[0]) == 1) return squeeze(ranks, {0});
    // Each pair of rows becomes one.
    const Value even = cast(pad(ranks, {0, 0}, {x->shape[0] % 2, 0}, Padding::Constant, {}), DType::I64);
    const auto half = [&](int first) { return ops::slice(even, 0, first, even->shape[0], 2); };
    x = graph::stored(half(0) * static_cast<double>(count) + half(1));
  }
}

Outputs unique(const Call& in) {
  const Value x = in.has("axis") ? in[0] : ops::reshape(in[0], {in[0]->count()});
  const int axis = normalize_axis(in.integer("axis", 0), x->rank());
  const int64_t length = fixed(x->shape[axis]);
  const auto filled = [&](int64_t value) {
    return graph::full(in.graph, {length}, Scalar::of_int(DType::I32, value));
  };
  const auto numbers = [&](const Sym& count) { return graph::iota(in.graph, DType::I32, count); };
  const Value ranks = x->count() == 0
                          ? filled(0)
                          : ranks_of_columns(ops::reshape(move_axis(x, axis, x->rank() - 1), {-1, length}));
  const Value counts = scatter_elements(filled(0), ranks, filled(1), 0, Reduction::Sum);
  const Value firsts = scatter_elements(filled(length), ranks, numbers(length), 0, Reduction::Min);
  const Values live{ranks, counts, firsts};
  const Value chosen = in.flag("sorted", true)
                           ? take(firsts, where_true(in, less(0, counts), live), 0)
                           : where_true(in, equal(take(firsts, ranks, 0), numbers(length)), live);
  const Value own = take(ranks, chosen, 0);
  const Value inverse = take(scatter_elements(filled(0), own, numbers(own->shape[0]), 0), ranks, 0);
  return Values{take(x, chosen, axis), cast(chosen, DType::I64), cast(inverse, DType::I64),
                cast(take(counts, own, 0), DType::I64)};
}

/// The lower and upper bounds, along two axes, of the boxes that `order` names.
Values box_bounds(const Call& in, Value order) {
  const auto part = [&](int i) {
    const Value all = unsqueeze(take(widen(in[0]), in.scalar(i), 2), {1});
    return gather_elements(expand(all, in[1]->shape), order, 2);
  };
  Values bounds;
  for (int axis = 0; axis < 2; ++axis) {
    const Value a = part(axis);
    const Value b = part(axis + 2);
    const bool centred = in.flag("center_point_box");
    bounds.push_back(graph::stored(centred ? a - b / 2 : minimum(a, b)));
    bounds.push_back(graph::stored(centred ? a + b / 2 : maximum(a, b)));
  }
  return bounds;
}

/// A box stays unless a better one that stays overlaps it. Applying that rule to all at once, until nothing
/// changes, takes as many rounds as the longest chain of overlaps.
Value suppress_boxes(const Call& in) {
  in.ranked(0, 3);
  const Value scores = widen(in.ranked(1, 3));
  const auto setting = [&](std::size_t i) {
    return in.optional(i) && in[i]->count() != 0 ? widen(ops::reshape(in[i], {})) : Value();
  };
  const Value none = expand(in.scalar(0), {0, 3});
  if (!setting(2) || scores->count() == 0) return none;
  Value order = arg_sort(scores, 2, true);
  Value candidates = graph::full(in.graph, order->shape, Scalar::of_int(DType::Bool, 1));
  if (setting(4)) {
    const Value counts = ops::reduce(Reduction::Sum, cast(less(setting(4), scores), DType::I32), {2});
    const Sym most = in.sizes_of(ops::reduce(Reduction::Max, counts, {0, 1}))[0];
    if (most == 0) return none;
    order = graph::slice(order, 2, 0, most);
    candidates = less(setting(4), gather_elements(scores, order, 2));
  }

  const Values bounds = box_bounds(in, order);
  const auto own = [](Value x) { return unsqueeze(x, {3}); };
  const auto other = [](Value x) { return unsqueeze(x, {2}); };
  const auto common = [&](int i) {
    return relu(minimum(own(bounds[i + 1]), other(bounds[i + 1])) -
                maximum(own(bounds[i]), other(bounds[i])));
  };
  const auto area = [&](const auto& of) {
    return (of(bounds[1]) - of(bounds[0])) * (of(bounds[3]) - of(bounds[2]));
  };
  const Value both = common(0) * common(2);
  const Value overlaps =
      less(setting(3) ? setting(3) : like(both, 0), quotient(both, area(own) + area(other) - both)) &
      less(places(both, 3), places(both, 2));
  Values live = bounds;
  live.insert(live.end(), {order, candidates});
  const auto round = [&](Value staying) {
    return candidates & ~squeeze(ops::reduce(Reduction::Max, overlaps & other(staying), {3}), {3});
  };
  const Value stay = in.fixed_point(candidates, round, live);
  const Value counted = cast(ops::scan(Reduction::Sum, cast(stay, DType::I32), 2), DType::I64);
  const Value at = swap_last_axes(coordinates_of(in, stay & ~less(setting(2), counted), {order}));
  if (at->count() == 0) return none;
  return ops::concat({graph::slice(at, 1, 0, 2), unsqueeze(gather_nd(order, at, 0), {1})}, 1);
}

Value compress(const Call& in) {
  const Value x = in.has("axis") ? in[0] : ops::reshape(in[0], {in[0]->count()});
  return take(x, where_true(in, ops::reshape(in[1], {in[1]->count()})), in.integer("axis", 0));
}

}  // namespace

Value where_true(const Call& in, Value flags, Values live) {
  check(flags->dtype == DType::Bool, "the condition must be bool, not {}", flags->dtype);
  const Value ones = cast(flags, DType::I32);
  live.push_back(flags);
  const Sym count = in.sizes_of(ops::reduce(Reduction::Sum, ones, {0}), live).at(0);
  const Value none = graph::full(in.graph, {count + 1}, Scalar::of_int(DType::I32, 0));
  if (count == 0) return graph::slice(none, 0, 0, 0);
  // All the others go to a first place, which is then dropped.
  const Value targets = ops::scan(Reduction::Sum, ones, 0) * ones;
  return graph::slice(scatter_elements(none, targets, graph::iota(in.graph, DType::I32, flags->shape[0]), 0),
                      0, 1, count);
}

Table filtering_table() {
  return {
      {"Compress", compress}, {"NonMaxSuppression", suppress_boxes}, {"NonZero", non_zero}, {"TopK", top_k},
      {"Unique", unique},
  };
}

}  // namespace treadle::onnx
