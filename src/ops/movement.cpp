#include <algorithm>
#include <numeric>

#include "base/check.hpp"
#include "graph/fold.hpp"
#include "ops/ops.hpp"

namespace treadle::ops {
namespace {

void check_extents(const Shape& shape) {
  // Ops add a few axes to the 64 that PyTorch allows.
  constexpr std::size_t kMostAxes = 80;
  check<UnsupportedError>(shape.size() <= kMostAxes, "a shape of {} axes has too many", shape.size());
  check(std::ranges::none_of(shape, [](const Sym& extent) { return proves_less(extent, 0); }),
        "shape {} has a negative size", shape_text(shape));
}

/// A bound of a slice, counted from the start. The start is kept from lying before the first element in the
/// slice's direction, and the end from lying past the last. A bound beyond the other side makes the slice
/// empty.
Sym slice_bound(Value x, const Sym& bound, const Sym& extent, const Sym& limit, bool is_upper) {
  constexpr int64_t kPastAnyEnd = std::numeric_limits<std::int32_t>::max();
  if (bound.is_constant() && bound.constant() >= kPastAnyEnd) return is_upper ? limit : extent;
  if (bound.is_constant() && bound.constant() <= -kPastAnyEnd) return is_upper ? -1 : limit;
  const bool from_end = proves_less(bound, 0);
  if (!from_end) x->graph->require(bound);
  const Sym position = from_end ? bound + extent : bound;
  return is_upper ? min(position, limit) : max(position, limit);
}

}  // namespace

Value reshape(Value x, Shape shape) {
  const std::string asked = shape_text(shape);
  if (const auto rest = std::ranges::find(shape, -1); rest != shape.end()) {
    *rest = 1;
    check_extents(shape);
    check(product(shape) != 0, "cannot infer the -1 in shape {}", asked);
    *rest = x->count() / product(shape);
  }
  check_extents(shape);
  const Sym difference = x->count() - product(shape);
  check(difference == 0 || !difference.is_constant(), "cannot reshape {} to {}", shape_text(x->shape), asked);
  x->graph->require_equal(x->count(), product(shape));
  return graph::reshape(x, shape);
}

Value transpose(Value x, const Integers& axes) {
  check(std::ssize(axes) == x->rank(), "permutation {} does not fit shape {}", shape_text(axes),
        shape_text(x->shape));
  return graph::permute(x, normalize_axes(axes, x->rank()));
}

Value swap_last_axes(Value x) {
  check(x->rank() >= 2, "expected a matrix, not shape {}", shape_text(x->shape));
  Integers axes = axes_between(0, x->rank());
  std::swap(axes[x->rank() - 2], axes.back());
  return transpose(x, axes);
}

Value move_axis(Value x, int from, int to) {
  Integers axes = axes_between(0, x->rank());
  axes.erase(axes.begin() + from);
  axes.insert(axes.begin() + to, from);
  return transpose(x, axes);
}

Value squeeze(Value x, const Integers& axes) {
  const std::vector<int> dropped = normalize_axes(axes, x->rank());
  std::vector<int> kept;
  for (int axis = 0; axis < x->rank(); ++axis) {
    if (!std::ranges::contains(dropped, axis)) {
      kept.push_back(axis);
    } else {
      same_size(*x->graph, x->shape[axis], 1, "the size of a squeezed axis and 1");
    }
  }
  return graph::permute(x, kept);
}

Value unsqueeze(Value x, const Integers& axes) {
  std::vector<int> sources(x->rank() + axes.size());
  for (const int axis : normalize_axes(axes, static_cast<int>(sources.size()))) sources[axis] = -1;
  int next = 0;
  for (int& source : sources) source = source < 0 ? -1 : next++;
  return graph::permute(x, sources);
}

Value expand(Value x, const Shape& shape) {
  check_extents(shape);
  return graph::broadcast(x, broadcast_shapes(*x->graph, x->shape, shape));
}

Value tile(Value x, const Shape& repeats) {
  check(std::ssize(repeats) == x->rank(), "repeats {} do not fit shape {}", shape_text(repeats),
        shape_text(x->shape));
  check_extents(repeats);
  Shape shape(x->rank());
  std::ranges::transform(x->shape, repeats, shape.begin(), std::multiplies());
  Coordinates index = axes_of(shape);
  std::ranges::transform(index, x->shape, index.begin(), std::modulus());
  return graph::view(x, shape, index);
}

Value slice(Value x, int64_t axis, const Sym& start, const Sym& end, int64_t step) {
  check(step != 0, "a slice's step must not be 0");
  const int along = normalize_axis(axis, x->rank());
  const Sym& extent = x->shape[along];
  step = std::clamp<int64_t>(step, -std::numeric_limits<std::int32_t>::max(),
                             std::numeric_limits<std::int32_t>::max());
  const Sym first = step > 0 ? slice_bound(x, start, extent, 0, false)
                             : max(slice_bound(x, start, extent, extent - 1, true), 0);
  const Sym last = slice_bound(x, end, extent, step > 0 ? extent : -1, step > 0);
  const Sym count = ceil_div(step > 0 ? last - first : first - last, std::abs(step));
  return graph::slice(x, along, first, extent == 0 || proves_less(count, 1) ? 0 : count, step);
}

Values split(Value x, int64_t axis, const Shape& sizes) {
  const int along = normalize_axis(axis, x->rank());
  check_extents(sizes);
  same_size(*x->graph, std::accumulate(sizes.begin(), sizes.end(), Sym(0)), x->shape[along],
            "the parts and the whole");
  Values parts;
  Sym start = 0;
  for (const Sym& size : sizes) {
    parts.push_back(graph::slice(x, along, start, size));
    start = start + size;
  }
  return parts;
}

Value concat(const Values& inputs, int64_t axis) {
  const int along = normalize_axis(axis, inputs[0]->rank());
  Shape shape = inputs[0]->shape;
  for (const Value x : inputs) {
    check(x->dtype == inputs[0]->dtype && x->rank() == inputs[0]->rank(), "cannot join {}{} and {}{}",
          inputs[0]->dtype, shape_text(inputs[0]->shape), x->dtype, shape_text(x->shape));
    for (int i = 0; i < x->rank(); ++i) {
      if (i != along) shape[i] = same_size(*x->graph, shape[i], x->shape[i], "sizes off the joined axis");
    }
  }
  Values parts;
  for (const Value x : inputs) {
    shape[along] = x->shape[along];
    parts.push_back(graph::broadcast(x, shape));
  }
  return graph::concat(parts, along);
}

Value pad(Value x, const Shape& before, const Shape& after, Padding mode, Value fill) {
  Shape shape(x->rank());
  for (int axis = 0; axis < x->rank(); ++axis) shape[axis] = before[axis] + x->shape[axis] + after[axis];
  check_extents(shape);
  check(mode == Padding::Constant || x->count() != 0 || product(shape) == 0,
        "cannot pad with the edge of an empty tensor");
  Coordinates index = axes_of(shape);
  std::vector<Sym> inside;
  for (int axis = 0; axis < x->rank(); ++axis) {
    const Sym last = x->shape[axis] - 1;
    Sym& at = index[axis];
    at = at - before[axis];
    if (proves_nonnegative(at) && proves_nonnegative(last - at)) continue;
    if (mode == Padding::Constant) inside.insert(inside.end(), {at, last - at});
    if (mode == Padding::Edge) at = min(max(at, 0), last);
    if (mode == Padding::Wrap) at = at % x->shape[axis];
    if (mode == Padding::Reflect) {
      const Sym period = max(last * 2, 1);
      at = min(at % period, period - at % period);
    }
  }
  const auto padded = [&](Value source, Scalar value) {
    return graph::view(source, shape, index, {inside, value});
  };
  const auto known = fill ? graph::uniform_value(fill) : Scalar::of_int(x->dtype, 0);
  if (known && known->dtype() == x->dtype) return padded(x, *known);
  const Value mask = padded(graph::full(*x->graph, x->shape, Scalar::of_int(DType::Bool, 1)),
                            Scalar::of_int(DType::Bool, 0));
  return where(mask, padded(x, Scalar::of_int(x->dtype, 0)), ops::reshape(fill, {}));
}

Value places(graph::Graph& graph, const Shape& shape, int axis, DType dtype) {
  return graph::positions(graph, dtype, shape, axes_of(shape)[axis]);
}

Value evenly_spaced(Value start, Value end, const Sym& count) {
  const Value before = places(*start->graph, {count}, 0, DType::I32);
  const Value last = scalar(*start->graph, max(count - 1, 1));
  // Were these floats, a shader compiler could multiply them out, and miss the end.
  const Value after = last - before;
  const Value step = apply(Fn::Quotient, {end - start, cast(last, start->dtype)});
  return where(less(before, after), start + step * cast(before, start->dtype),
               end - step * cast(after, start->dtype));
}

Value table_of(graph::Graph& graph, DType dtype, const Shape& shape, std::span<const double> values) {
  const Bytes data = Bytes::allocate(values.size() * size_of(dtype));
  for (std::size_t i = 0; i < values.size(); ++i)
    Scalar::of_float(dtype, values[i]).store(data.data() + i * size_of(dtype));
  return graph::constant(graph, dtype, shape, data);
}

Value range(Value start, const Sym& count, Value step) {
  return start + graph::iota(*start->graph, start->dtype, proves_less(count, 1) ? 0 : count) * step;
}

Value triangle(Value x, const Sym& offset, bool upper) {
  check(x->rank() >= 2, "expected a matrix, not shape {}", shape_text(x->shape));
  const Coordinates at = axes_of(x->shape);
  const Sym above = at.back() - at[x->rank() - 2] - offset;
  return graph::view(x, x->shape, at, {{upper ? above : -above}, Scalar::of_int(x->dtype, 0)});
}

}  // namespace treadle::ops
