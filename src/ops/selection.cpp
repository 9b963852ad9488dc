#include "base/check.hpp"
#include "ops/functions.hpp"

namespace treadle::ops {
namespace {

/// How many flags are true up to each one along the last axis, less one.
Value numbered(Value flags) { return ops::scan(Reduction::Sum, cast(flags, DType::I32), -1) - 1; }

/// Whether each element of a matrix is first in its row, or differs from the one before.
Value changes(Value lines) {
  const Coordinates at = axes_of(lines->shape);
  const Value before = graph::view(lines, lines->shape, {at[0], max(at[1] - 1, 0)});
  return equal(places(*lines->graph, lines->shape, 1, DType::I32), 0) | ~equal(lines, before);
}

Value in_order(Value lines, Value order) { return graph::stored(gather_elements(lines, order, 1)); }

/// One row whose elements compare as the columns of `lines` do in a dictionary.
Value keys_of_columns(Value lines) {
  while (fixed(lines->shape[0]) > 1) {
    const Value order = arg_sort(lines, 1, false);
    const Value numbers = numbered(changes(in_order(lines, order)));
    const Value ranks = scatter_elements(numbers, order, numbers, 1);
    // Each pair of rows becomes one.
    const Value even = cast(pad(ranks, {0, 0}, {lines->shape[0] % 2, 0}, Padding::Constant, {}), DType::I64);
    const auto half = [&](int first) { return ops::slice(even, 0, first, even->shape[0], 2); };
    lines = graph::stored(half(0) * 0x1p31 + half(1));
  }
  return lines;
}

}  // namespace

Value count_true(Value flags) {
  return ops::reduce(Reduction::Sum, cast(ops::reshape(flags, {flags->count()}), DType::I32), {0});
}

Value true_places(Value flags, const Sym& count) {
  // The other elements are written past the end, and spread out so that they do not queue for one address.
  constexpr int64_t kSpare = 1024;
  check(flags->dtype == DType::Bool, "the condition must be bool, not {}", flags->dtype);
  graph::Graph& graph = *flags->graph;
  const Value unfound = graph::full(graph, {count + kSpare}, Scalar::of_int(DType::I32, -1));
  if (count == 0 || flags->count() == 0) return graph::slice(unfound, 0, 0, count);
  const Value flat = ops::reshape(flags, {flags->count()});
  const Value place = graph::iota(graph, DType::I32, flags->count());
  const Value own = numbered(flat);
  const Value end = scalar(graph, count);
  const Value target = where(flat & less(own, end), own, end + (place & (kSpare - 1)));
  return graph::slice(scatter_elements(unfound, target, place, 0), 0, 0, count);
}

Value coordinates_at(Value flat, const Shape& shape) {
  Shape sizes;
  Shape strides;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    sizes.push_back(max(shape[axis], 1));
    strides.push_back(max(product(std::span(shape).subspan(axis + 1)), 1));
  }
  const auto row = [&](const Shape& values) {
    return graph::symbols(*flat->graph, DType::I32, {std::ssize(values)}, values);
  };
  return cast(apply(Fn::Rem, {unsqueeze(flat, {1}) / row(strides), row(sizes)}), DType::I64);
}

Runs runs_of(Value x, int axis, bool sort) {
  const Sym length = x->shape[axis];
  Value order = graph::iota(*x->graph, DType::I32, length);
  if (x->count() == 0) return {order, equal(order, 0)};
  const Value last = move_axis(x, axis, x->rank() - 1);
  Value lines = ops::reshape(last, {product(std::span(last->shape).first(x->rank() - 1)), length});
  if (sort) {
    const Value keys = keys_of_columns(lines);
    order = cast(squeeze(arg_sort(keys, 1, false), {0}), DType::I32);
    lines = in_order(keys, unsqueeze(order, {0}));
  }
  return {order, squeeze(ops::reduce(Reduction::Max, changes(lines), {0}), {0})};
}

Distinct describe_runs(const Runs& runs, const Sym& count) {
  if (count == 0)
    return {cast(runs.order, DType::I64), cast(runs.order, DType::I64), cast(runs.order, DType::I64)};
  const Value edges = true_places(runs.starts, count + 1);
  const Value starts = graph::slice(edges, 0, 0, count);
  const Value next = graph::slice(edges, 0, 1, count);
  const Value ends = where(less(next, 0), scalar(*edges->graph, runs.order->shape[0]), next);
  const Value numbers = cast(numbered(runs.starts), DType::I64);
  return {.firsts = cast(take(runs.order, starts, 0), DType::I64),
          .inverse = scatter_elements(expand(like(numbers, 0), numbers->shape), runs.order, numbers, 0),
          .counts = cast(ends - starts, DType::I64)};
}

}  // namespace treadle::ops
