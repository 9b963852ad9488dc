// Convolution and pooling. Both read a view that holds every window, and both work channels-last.
#include <algorithm>

#include "base/check.hpp"
#include "ops/ops.hpp"

namespace treadle::ops {
namespace {

using graph::Role;

/// Moves axis `from` to position `to`.
Value move_axis(Value x, int from, int to) {
  Integers axes = axes_between(0, x->rank());
  axes.erase(axes.begin() + from);
  axes.insert(axes.begin() + to, from);
  return transpose(x, axes);
}

Value channels_last(Value x) { return move_axis(x, 1, x->rank() - 1); }
Value channels_first(Value x) { return move_axis(x, x->rank() - 1, 1); }

void check_window(Value x, const Window& window) {
  const std::size_t count = window.size.size();
  check(count >= 1 && x->shape.size() == count + 2, "a window of size {} does not fit shape {}",
        shape_text(window.size), shape_text(x->shape));
  for (const Integers* values : {&window.size, &window.stride, &window.dilation}) {
    check(values->size() == count && std::ranges::min(*values) >= 1,
          "sizes, strides and dilations must be {} positive numbers, not {}", count, shape_text(*values));
  }
  check(window.pad_before.size() == count && window.pad_after.size() == count, "expected {} pads", 2 * count);
}

/// How many windows lie along spatial axis `i`, which has `extent` elements.
Sym positions(const Window& window, std::size_t i, const Sym& extent) {
  const Sym span = Sym(window.size[i] - 1) * window.dilation[i] + 1;
  const Sym room = extent + window.pad_before[i] + window.pad_after[i] - span;
  check(!proves_less(room, window.ceil_mode ? 1 - window.stride[i] : 0),
        "a window of {} elements does not fit an axis of {}", span, extent);
  if (!window.ceil_mode) return room / window.stride[i] + 1;
  // The last window must start before the trailing padding.
  return min(ceil_div(room, window.stride[i]) + 1, ceil_div(extent + window.pad_before[i], window.stride[i]));
}

/// From [batch, space..., channels] to [batch, positions..., groups, taps..., channels of a group].
Value windows_of(Value x, const Window& window, const Sym& groups, Scalar fill) {
  const std::size_t count = window.size.size();
  Shape shape{x->shape[0]};
  for (std::size_t i = 0; i < count; ++i) shape.push_back(positions(window, i, x->shape[1 + i]));
  shape.push_back(groups);
  shape.insert(shape.end(), window.size.begin(), window.size.end());
  shape.push_back(x->shape.back() / groups);

  const Coordinates at = axes_of(shape);
  Coordinates index{at[0]};
  std::vector<Sym> inside;
  for (std::size_t i = 0; i < count; ++i) {
    const Sym& place = index.emplace_back(at[1 + i] * window.stride[i] +
                                          at[2 + count + i] * window.dilation[i] - window.pad_before[i]);
    inside.push_back(place);
    if (window.pad_after[i] != 0 || window.ceil_mode) inside.push_back(x->shape[1 + i] - 1 - place);
  }
  index.push_back(at[1 + count] * shape.back() + at.back());
  return graph::view(x, shape, index, {inside, fill});
}

Value pool(Reduction reduction, Value x, const Window& window) {
  const Value source = channels_last(x);
  const Value windows =
      windows_of(source, window, source->shape.back(), graph::identity_of(reduction, x->dtype));
  const Integers taps = axes_between(x->rank(), windows->rank());
  return channels_first(squeeze(reduce(reduction, widen(windows), taps), taps));
}

/// How many taps of each window lie in [low, high) along spatial axis `i`, shaped to broadcast against the
/// result.
Value taps_inside(Value x, const Window& window, std::size_t i, const Sym& low, const Sym& high) {
  graph::Graph& graph = *x->graph;
  const auto size = [&](const Sym& value) { return graph::symbols(graph, DType::I32, {}, {value}); };
  const Value start =
      range(size(-window.pad_before[i]), positions(window, i, x->shape[2 + i]), size(window.stride[i]));
  const auto taps_before = [&](const Sym& end) {
    const Value distance = clip(size(end) - start, size(0), {});
    return clip((distance + size(window.dilation[i] - 1)) / size(window.dilation[i]), {},
                size(window.size[i]));
  };
  Shape shape(window.size.size() - i, 1);
  shape[0] = start->shape[0];
  return ops::reshape(cast(taps_before(high) - taps_before(low), DType::F32), shape);
}

}  // namespace

Value conv(Value x, Value weights, Value bias, const Window& window, int64_t groups) {
  check_window(x, window);
  check(weights->dtype == x->dtype && is_float(x->dtype) && weights->rank() == x->rank() && groups >= 1 &&
            is_static(weights->shape) && proves_multiple(weights->shape[0], groups) &&
            std::equal(window.size.begin(), window.size.end(), weights->shape.begin() + 2),
        "weights {}{} in {} groups do not fit the input {}{}", weights->dtype, shape_text(weights->shape),
        groups, x->dtype, shape_text(x->shape));
  Shape declared = x->shape;
  declared[1] = same_size(*x->graph, x->shape[1], weights->shape[1] * groups,
                          "the channels of the input and the weights");
  Value source = channels_last(graph::broadcast(x, declared));
  Value filters = channels_last(weights);

  if (groups == 1) {
    // Zero channels, as for an RGB image, let both sides be read in vectors.
    const Shape none(x->rank());
    Shape extra = none;
    extra.back() = -source->shape.back() % 4;
    source = pad(source, none, extra, Padding::Constant, {});
    filters = pad(filters, none, extra, Padding::Constant, {});
  }
  const Value windows = windows_of(graph::stored(source), window, groups, Scalar::of_int(x->dtype, 0));
  Shape grouped = filters->shape;
  grouped[0] = grouped[0] / groups;
  grouped.insert(grouped.begin(), groups);

  Shape shape(windows->shape.begin(), windows->shape.begin() + x->rank());
  shape.push_back(grouped[1]);
  std::vector<Role> roles(x->rank() - 1, Role::Row);
  roles.insert(roles.end(), {Role::Batch, Role::Column});
  Value result = graph::contract(windows, graph::reshape(filters, grouped), shape, roles);

  shape.pop_back();
  shape.back() = weights->shape[0];
  result = channels_first(graph::reshape(result, shape));
  return bias ? result + per_channel(bias, result) : result;
}

Value max_pool(Value x, const Window& window) {
  check_window(x, window);
  return narrow(pool(Reduction::Max, x, window), x->dtype);
}

Value average_pool(Value x, const Window& window, bool count_padding) {
  check_window(x, window);
  check(is_float(x->dtype), "the input must be floating-point, not {}", x->dtype);
  const Value total = pool(Reduction::Sum, x, window);
  Value count = like(total, 1);
  for (std::size_t i = 0; i < window.size.size(); ++i) {
    const Sym& extent = x->shape[2 + i];
    count = count * (count_padding
                         ? taps_inside(x, window, i, -window.pad_before[i], extent + window.pad_after[i])
                         : taps_inside(x, window, i, 0, extent));
  }
  return narrow(total / count, x->dtype);
}

}  // namespace treadle::ops
