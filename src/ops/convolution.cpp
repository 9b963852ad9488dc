#include <algorithm>

#include "base/check.hpp"
#include "graph/fold.hpp"
#include "ops/windows.hpp"

namespace treadle::ops {
namespace {

using graph::Role;

/// `x` with its channels last, for a product to read in vectors. Where that reads each element once and in
/// order, whole planes serve as well, and need no copy.
Value as_operand(Value x, bool in_order) {
  const bool has_planes = x->kind != graph::Kind::View || graph::only_reshapes(x);
  return in_order && has_planes && proves_multiple(product(std::span(x->shape).subspan(2)), 8)
             ? channels_last(x)
             : graph::stored(channels_last(x));
}

bool is_pointwise(const Window& window, int64_t groups) {
  const auto all = [](const auto& values, int64_t wanted) {
    return std::ranges::count(values, wanted) == std::ssize(values);
  };
  return groups == 1 && all(window.size, 1) && all(window.stride, 1) && all(window.pad_before, 0) &&
         all(window.pad_after, 0);
}

/// A convolution that keeps each input channel apart, with neighbouring threads along a plane's rows.
Value within_planes(Value x, Value weights, const Window& window) {
  const int rank = x->rank();
  const int64_t channels = fixed(x->shape[1]);
  // From [batch, space..., channels, taps..., 1] to [batch, channels, 1, space..., taps...].
  Integers order{0, rank - 1, 2 * rank - 2};
  order.append_range(axes_between(1, rank - 1));
  order.append_range(axes_between(rank, 2 * rank - 2));
  const Value windows = transpose(
      windows_of(channels_last(graph::stored(x)), window, channels, Scalar::of_int(x->dtype, 0)), order);
  Shape filters{channels, weights->shape[0] / channels};
  filters.resize(rank, 1);
  filters.append_range(window.size);
  const Value sums = ops::reduce(Reduction::Sum, widen(windows) * widen(ops::reshape(weights, filters)),
                                 axes_between(rank + 1, 2 * rank - 1));
  Shape shape{x->shape[0], weights->shape[0]};
  shape.append_range(std::span(sums->shape).subspan(3, rank - 2));
  return narrow(ops::reshape(sums, shape), x->dtype);
}

bool wants_planes(Value x, const Window& window, int64_t groups) {
  return window.planar && groups > 1 && x->shape[1] == groups;
}

}  // namespace

Value conv(Value x, Value weights, Value bias, const Window& window, int64_t groups) {
  check_window(x, window);
  check(weights->dtype == x->dtype && x->dtype != DType::Bool && weights->rank() == x->rank() &&
            groups >= 1 && is_static(weights->shape) && proves_multiple(weights->shape[0], groups) &&
            std::equal(window.size.begin(), window.size.end(), weights->shape.begin() + 2),
        "weights {}{} in {} groups do not fit the input {}{}", weights->dtype, shape_text(weights->shape),
        groups, x->dtype, shape_text(x->shape));
  Shape declared = x->shape;
  declared[1] = same_size(*x->graph, x->shape[1], weights->shape[1] * groups,
                          "the channels of the input and the weights");
  x = graph::broadcast(x, declared);
  const auto with_bias = [&](Value result) { return bias ? result + per_channel(bias, result) : result; };
  // Large windows over a large image read so much that two changes of layout pay.
  const bool reads_little = window.size.size() == 1 || proves_less(x->count(), 1 << 17) ||
                            proves_less(product(std::span(weights->shape).subspan(2)), 10);
  if (wants_planes(x, window, groups) && reads_little) return with_bias(within_planes(x, weights, window));

  // Zero channels, as for an RGB image, let both sides be read in vectors.
  const bool pads = groups == 1 && !proves_multiple(declared[1], 4);
  const auto padded = [&](Value v) {
    const Shape none(x->rank());
    Shape extra = none;
    extra.back() = -declared[1] % 4;
    return pad(channels_last(v), none, extra, Padding::Constant, {});
  };
  const Value source = pads ? graph::stored(padded(x)) : as_operand(x, is_pointwise(window, groups));
  Value filters = pads ? padded(weights) : channels_last(weights);
  const Value windows = windows_of(source, window, groups, Scalar::of_int(x->dtype, 0));
  if (!graph::is_steady(filters)) filters = graph::stored(filters);
  Shape grouped = filters->shape;
  grouped[0] = grouped[0] / groups;
  grouped.insert(grouped.begin(), groups);

  Shape shape(windows->shape.begin(), windows->shape.begin() + x->rank());
  shape.push_back(grouped[1]);
  std::vector<Role> roles(x->rank() - 1, Role::Row);
  roles.insert(roles.end(), {Role::Batch, Role::Column});
  const Value result = graph::contract(windows, graph::reshape(filters, grouped), shape, roles);

  shape.pop_back();
  shape.back() = weights->shape[0];
  const Value biased = with_bias(channels_first(graph::reshape(result, shape)));
  return wants_planes(x, window, groups) ? channels_first(graph::packed(channels_last(biased))) : biased;
}

/// The results at each offset within a stride are a plain convolution with the taps that reach them.
Value conv_transpose(Value x, Value weights, Value bias, const Window& window, int64_t groups,
                     const Shape& space) {
  check_window(x, window);
  const auto count = std::ssize(space);
  check(weights->rank() == x->rank() && groups >= 1 && proves_multiple(weights->shape[0], groups),
        "weights {} in {} groups do not fit the input {}", shape_text(weights->shape), groups,
        shape_text(x->shape));
  Window plain{{}, Integers(count, 1), {}, {}, {}, false, window.planar};
  for (int64_t i = 0; i < count; ++i) {
    const int64_t stride = window.stride[i];
    plain.size.push_back(stride == 1 ? window.size[i]
                                     : ceil_div((window.size[i] - 1) * window.dilation[i] + 1, stride));
    plain.dilation.push_back(stride == 1 ? window.dilation[i] : 1);
    plain.pad_before.push_back((plain.size[i] - 1) * plain.dilation[i] - window.pad_before[i] / stride);
    plain.pad_after.push_back((window.pad_before[i] + space[i] - 1) / stride + 1 - x->shape[2 + i]);
  }
  // [groups, offsets..., results of a group, inputs of a group, taps...]
  const Sym& results = weights->shape[1];
  Shape shape{groups};
  shape.insert(shape.end(), window.stride.begin(), window.stride.end());
  shape.insert(shape.end(), {results, weights->shape[0] / groups});
  shape.insert(shape.end(), plain.size.begin(), plain.size.end());
  const Coordinates at = axes_of(shape);
  Coordinates index{at[0] * shape[count + 2] + at[count + 2], at[count + 1]};
  std::vector<Sym> exists;
  for (int64_t i = 0; i < count; ++i) {
    const Sym reach =
        at[1 + i] + (plain.size[i] - 1 - at[count + 3 + i]) * window.stride[i] * plain.dilation[i];
    index.push_back(reach / window.dilation[i]);
    exists.insert(exists.end(), {window.size[i] - 1 - index.back(), -(reach % window.dilation[i])});
  }
  Shape filters(shape.begin() + count + 1, shape.end());
  const Shape channels(shape.begin(), shape.begin() + count + 2);
  filters[0] = product(channels);
  if (bias) {
    same_size(*x->graph, bias->count(), results * groups, "the sizes of the bias and the channels");
    bias = graph::reshape(graph::view(bias, channels, {at[0] * results + at[count + 1]}), {filters[0]});
  }
  const Value phases = conv(
      x, graph::reshape(graph::view(weights, shape, index, {exists, Scalar::of_int(x->dtype, 0)}), filters),
      bias, plain, groups);
  Shape whole{x->shape[0], results * groups};
  whole.insert(whole.end(), space.begin(), space.end());
  index = axes_of(whole);
  Coordinates channel{index[1] / results};
  for (int64_t i = 0; i < count; ++i) {
    const Sym place = index[2 + i] + window.pad_before[i] % window.stride[i];
    channel.push_back(place % window.stride[i]);
    index[2 + i] = place / window.stride[i];
  }
  channel.push_back(index[1] % results);
  index[1] = flatten(channel, channels);
  if (phases->shape == whole && index == axes_of(whole)) return phases;
  // Stored here, so that the bias is added before the sums are rounded.
  return graph::view(wants_planes(x, window, groups) ? graph::packed(phases)
                                                     : channels_first(graph::packed(channels_last(phases))),
                     whole, index);
}

Value conv_weight_gradient(Value gradient, Value x, const Window& window, int64_t groups) {
  check_window(x, window);
  const int depth = x->rank() - 1;
  const auto depth_last = [&](Value v) {
    Integers axes = axes_between(0, v->rank());
    std::ranges::rotate(axes, axes.begin() + depth);
    return transpose(v, axes);
  };
  Value windows =
      windows_of(as_operand(x, is_pointwise(window, groups)), window, groups, Scalar::of_int(x->dtype, 0));
  Shape grouped = channels_last(gradient)->shape;
  for (int axis = 0; axis < depth; ++axis) windows = graph::slice(windows, axis, 0, grouped[axis]);
  grouped.back() = grouped.back() / groups;
  grouped.insert(grouped.end() - 1, groups);
  Shape shape(windows->shape.begin() + depth, windows->shape.end());
  shape.insert(shape.begin() + 1, grouped.back());
  std::vector<Role> roles{Role::Batch, Role::Row};
  roles.resize(shape.size(), Role::Column);
  const Value sums = graph::contract(depth_last(graph::reshape(as_operand(gradient, groups == 1), grouped)),
                                     depth_last(windows), shape, roles);
  *shape.erase(shape.begin()) = gradient->shape[1];
  return channels_first(graph::reshape(sums, shape));
}

}  // namespace treadle::ops
