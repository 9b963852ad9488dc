// Counts in bins. A range that is not given is found on the device, so none of these waits for it.
#include <cmath>
#include <ranges>

#include "frontends/aten/call.hpp"
#include "solvers/solvers.hpp"

namespace treadle::aten {
namespace {

using namespace ops;

/// The sum of the weights, or else the count, of the points that are `inside`, for each of `count` bins.
Value tally(const Call& in, Value bins, Value inside, const Sym& count) {
  const auto sums = [&](Value x) {
    return put(in.full({count}, x->dtype, 0), {where(inside, bins, 0)}, x, Reduction::Sum);
  };
  if (!in.has("weight") || bins->count() == 0) return cast(sums(cast(inside, DType::I32)), in[0]->dtype);
  // Atomics add in any order. Multiples of `unit` add exactly, so only the small remainders round.
  const Value weights = where(inside, widen(ops::reshape(in["weight"], bins->shape)), 0);
  const Value unit = solvers::magnitude(ops::reduce(Reduction::Sum, abs(weights), {0}), {0}) *
                     (weights->dtype == DType::F64 ? 0x1p-51 : 0x1p-22);
  const Value multiples = trunc(weights / unit) * unit;
  const Value coarse = where(less(abs(multiples), INFINITY), multiples, 0);
  return cast(sums(coarse) + sums(weights - coarse), in[0]->dtype);
}

/// A test that no integer passes.
Value where_float(Value x, Value (*test)(Value)) {
  return is_float(x->dtype) ? test(x) : graph::full(*x->graph, {}, Scalar::of_int(DType::Bool, 0));
}

struct Range {
  Value low;
  Value high;
};

Range range_of(Value x) {
  if (x->count() == 0) return {like(x, 0), like(x, 1)};
  return {ops::reduce(Reduction::Min, x, {0}), ops::reduce(Reduction::Max, x, {0})};
}

/// A range of one point grows by `margin` on each side. One that cannot have bins is a fault.
Range usable(Call& in, const Range& given, double margin) {
  in.graph.source += " (its range must be finite, and must not fall)";
  const Value width = given.high - given.low;
  const Value sound =
      ~less(given.high, given.low) & ~where_float(width, [](Value x) { return is_nan(x) | is_inf(x); });
  const Value extra = take(graph::stored(ops::reshape(where(equal(width, 0), margin, like(width, 0)), {1})),
                           ops::reshape(cast(~sound, DType::I32), {}), 0);
  return {given.low - extra, given.high + extra};
}

Argument count_evenly(Call& in) {
  const Sym bins = in.size("bins");
  check(!proves_less(bins, 1), "there must be at least one bin, not {}", bins);
  const DType dtype = is_float(in[0]->dtype) ? computed_as(in[0]->dtype) : DType::I64;
  const Value x = cast(ops::reshape(in[0], {in[0]->count()}), dtype);
  Range range{in.as("min", dtype), in.as("max", dtype)};
  const bool surely_set = in.is("min", 0) != in.is("max", 0);
  if (!surely_set && x->count() != 0) {
    const Range found = range_of(x);
    const Value unset = equal(range.low, range.high);
    range = {where(unset, found.low, range.low), where(unset, found.high, range.high)};
  }
  const auto [low, high] = usable(in, range, 1);
  const Value inside = ~less(x, low) & ~less(high, x) & ~where_float(x, is_nan);
  const Value scaled = where(inside, x - low, 0) * in.scalar(bins, dtype);
  const Value place =
      is_float(dtype) ? quotient(scaled, high - low) : scaled / maximum(high - low, like(x, 1));
  return tally(in, minimum(cast(place, DType::I32), in.scalar(bins - 1, DType::I32)), inside, bins);
}

/// The coordinates of the points along each of their `axes`.
Values coordinates(const Call& in, std::size_t axes) {
  const Value x = in[0];
  check(is_float(x->dtype), "the points must be floats, not {}", x->dtype);
  if (in.has("weight")) {
    check(in["weight"]->dtype == x->dtype, "the weights must be {}, not {}", x->dtype, in["weight"]->dtype);
  }
  const auto count = static_cast<int64_t>(axes);
  check(count == 1 || (x->rank() > 1 && x->shape.back() == count), "points of shape {} do not have {} axes",
        shape_text(x->shape), count);
  const Value points = ops::reshape(x, {x->count() / count, count});
  Values all;
  for (int axis = 0; axis < count; ++axis) all.push_back(squeeze(graph::slice(points, 1, axis, 1), {1}));
  return all;
}

Values even_edges(Call& in) {
  const Shape bins = in.sizes("bins");
  const std::vector<Argument>& given = in.argument("range").items;
  check(!in.has("range") || given.size() == 2 * bins.size(), "the range must have {} numbers, not {}",
        2 * bins.size(), given.size());
  const std::string source = in.graph.source;
  Values edges;
  for (const Value along : coordinates(in, bins.size())) {
    const std::size_t i = edges.size();
    check(!proves_less(bins[i], 1), "there must be at least one bin, not {}", bins[i]);
    const Value x = widen(along);
    in.graph.source = source;
    const auto [low, high] = usable(
        in,
        given.empty() ? range_of(x)
                      : Range{in.convert(given[2 * i], x->dtype), in.convert(given[2 * i + 1], x->dtype)},
        0.5);
    edges.push_back(graph::stored(narrow(evenly_spaced(low, high, bins[i] + 1), along->dtype)));
  }
  return edges;
}

/// A bin has its lower edge, and the last has both.
Value count_between(const Call& in, const Values& edges) {
  const Values points = coordinates(in, edges.size());
  Value place = in.full(points.at(0)->shape, DType::I32, 0);
  Value inside = in.full(place->shape, DType::Bool, 1);
  Value volumes = like(in[0], 1);
  Shape shape;
  for (const auto& [x, along] : std::views::zip(points, edges)) {
    check(along->rank() == 1 && along->dtype == x->dtype && !proves_less(along->shape[0], 2),
          "edges must be two or more of {}, not {}{}", x->dtype, along->dtype, shape_text(along->shape));
    const Sym& count = shape.emplace_back(along->shape[0] - 1);
    const Value lower = graph::slice(along, 0, 0, count);
    inside = inside & ~less(x, graph::slice(along, 0, 0, 1)) & ~less(graph::slice(along, 0, count, 1), x) &
             ~is_nan(x);
    place = place * in.scalar(count, DType::I32) + search_sorted(lower, x, true) - 1;
    volumes = unsqueeze(volumes, {-1}) * (graph::slice(along, 0, 1, count) - lower);
  }
  const Value totals = tally(in, place, inside, product(shape));
  if (!in.flag("density")) return ops::reshape(totals, shape);
  return ops::reshape(totals / ops::reduce(Reduction::Sum, totals, {0}), shape) / volumes;
}

Argument histogram(Call& in) {
  const Value edges = in.argument("bins").tensor ? in["bins"] : even_edges(in)[0];
  return Values{count_between(in, {edges}), edges};
}

}  // namespace

Table histogram_table() {
  return {
      {"_histogramdd_bin_edges", even_edges},
      {"_histogramdd_from_bin_cts", [](Call& in) { return count_between(in, even_edges(in)); }},
      {"_histogramdd_from_bin_tensors", [](Call& in) { return count_between(in, in.tensors("bins")); }},
      {"histc", count_evenly},
      {"histogram", histogram},
  };
}

}  // namespace treadle::aten
