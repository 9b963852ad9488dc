// Ops that keep some elements, so that the size of their result may depend on data.
#include "base/check.hpp"
#include "frontends/onnx/call.hpp"
#include "ops/detection.hpp"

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

/// The positions of the true elements. It ends a stage, which the op's `live` values outlast.
Value where_true(const Call& in, Value flags, Values live = {}) {
  live.push_back(flags);
  return true_places(flags, in.sizes_of(count_true(flags), live).at(0));
}

Value non_zero(const Call& in) {
  const Value flags = cast(in[0]->rank() == 0 ? unsqueeze(in[0], {0}) : in[0], DType::Bool);
  return swap_last_axes(coordinates_at(where_true(in, flags), flags->shape));
}

Outputs unique(const Call& in) {
  const Value x = in.has("axis") ? in[0] : ops::reshape(in[0], {in[0]->count()});
  const int axis = normalize_axis(in.integer("axis", 0), x->rank());
  // By their keys, all NaNs are one value.
  const Runs runs = runs_of(ordered_keys(x), axis, true);
  const Sym count = in.sizes_of(count_true(runs.starts), {runs.order, runs.starts}).at(0);
  auto [firsts, inverse, counts] = describe_runs(runs, count);
  if (!in.flag("sorted", true) && count != 0) {
    const Value order = arg_sort(firsts, 0, false);
    inverse = take(scatter_elements(order, order, places(order, 0), 0), inverse, 0);
    firsts = take(firsts, order, 0);
    counts = take(counts, order, 0);
  }
  return Values{take(x, firsts, axis), firsts, inverse, counts};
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
  const Value threshold = setting(3) ? setting(3) : like(bounds[0], 0);
  Values live = bounds;
  live.insert(live.end(), {order, candidates});
  const auto round = [&](Value staying) { return candidates & unsuppressed(bounds, staying, threshold); };
  const Value stay = in.fixed_point(candidates, round, live);
  const Value counted = cast(ops::scan(Reduction::Sum, cast(stay, DType::I32), 2), DType::I64);
  const Value at = coordinates_at(where_true(in, stay & ~less(setting(2), counted), {order}), stay->shape);
  if (at->count() == 0) return none;
  return ops::concat({graph::slice(at, 1, 0, 2), unsqueeze(gather_nd(order, at, 0), {1})}, 1);
}

Value compress(const Call& in) {
  const Value x = in.has("axis") ? in[0] : ops::reshape(in[0], {in[0]->count()});
  return take(x, where_true(in, in[1]), in.integer("axis", 0));
}

}  // namespace

Table filtering_table() {
  return {
      {"Compress", compress}, {"NonMaxSuppression", suppress_boxes}, {"NonZero", non_zero}, {"TopK", top_k},
      {"Unique", unique},
  };
}

}  // namespace treadle::onnx
