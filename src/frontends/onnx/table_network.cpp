// Reductions, norms, products, convolution and pooling.
#include <algorithm>

#include "base/check.hpp"
#include "frontends/onnx/call.hpp"
#include "solvers/solvers.hpp"

namespace treadle::onnx {
namespace {

using namespace ops;

Value sum(Value x, const Integers& axes) { return reduce(Reduction::Sum, x, axes); }

/// `body` works on the widened input and keeps the reduced axes.
auto reduction(Value (*body)(Value, const Integers&)) {
  return [body](const Call& in) {
    Integers axes = in.attribute_or_input("axes", 1);
    if (axes.empty() && !in.flag("noop_with_empty_axes")) axes = axes_between(0, in[0]->rank());
    const Value result = narrow(body(widen(in[0]), axes), in[0]->dtype);
    return in.flag("keepdims", true) ? result : squeeze(result, axes);
  };
}

template <Reduction Which>
Value plain(Value x, const Integers& axes) {
  return reduce(Which, x, axes);
}

auto arg_reduction(Reduction first, Reduction last) {
  return [first, last](const Call& in) {
    const Integers axes{in.integer("axis", 0)};
    const Value result = reduce(in.flag("select_last_index") ? last : first, in[0], axes);
    return in.flag("keepdims", true) ? result : squeeze(result, axes);
  };
}

Integers axes_from(const Call& in, int64_t otherwise) {
  return axes_between(normalize_axis(in.integer("axis", otherwise), in[0]->rank()), in[0]->rank());
}

Integers softmax_axes(const Call& in) {
  return in.opset() < 13 ? axes_from(in, 1) : Integers{in.integer("axis", -1)};
}
Integers spatial_axes(const Call& in) { return axes_between(2, in[0]->rank()); }
double epsilon(const Call& in) { return in.real("epsilon", 1e-5); }

Outputs layer_norm(const Call& in) {
  const Normalized norm = normalize(in[0], axes_from(in, -1), epsilon(in), true, in[1], in.optional(2));
  return Values{norm.result, norm.mean, norm.inverse_deviation};
}

Value instance_norm(const Call& in) {
  return normalize(in[0], spatial_axes(in), epsilon(in), true, per_channel(in[1], in[0]),
                   per_channel(in[2], in[0]))
      .result;
}

Outputs batch_norm_op(const Call& in) {
  if (!in.flag("training_mode")) return batch_norm(in[0], in[1], in[2], in[3], in[4], epsilon(in));
  Integers axes = spatial_axes(in);
  axes.push_back(0);
  const Value average = mean(widen(in[0]), axes);
  const Value deviation = widen(in[0]) - average;
  const std::array now{ops::reshape(average, {-1}), ops::reshape(mean(deviation * deviation, axes), {-1})};
  const double kept = in.real("momentum", 0.9);
  const auto running = [&](int i) {
    return narrow(cast(in[3 + i], now[i]->dtype) * kept + now[i] * (1 - kept), in[3 + i]->dtype);
  };
  return Values{batch_norm(in[0], in[1], in[2], now[0], now[1], epsilon(in)), running(0), running(1)};
}

Value gemm(const Call& in) {
  check((in[0]->rank() == 2 || (in.opset() >= 29 && in[0]->rank() > (in.flag("transA") ? 1 : 0))) &&
            in[1]->rank() == 2,
        "expected matrices, not shapes {} and {}", shape_text(in[0]->shape), shape_text(in[1]->shape));
  const auto scaled = [&](Value x, std::string_view name) {
    return in.real(name, 1) == 1 ? x : narrow(cast(x, DType::F32) * in.real(name, 1), x->dtype);
  };
  const Value result = scaled(matmul(in.flag("transA") ? swap_last_axes(in[0]) : in[0],
                                     in.flag("transB") ? swap_last_axes(in[1]) : in[1]),
                              "alpha");
  return in.optional(2) && in.real("beta", 1) != 0 ? result + scaled(in[2], "beta") : result;
}

Value conv_op(const Call& in) {
  return conv(in[0], in[1], in.optional(2), filter_window(in, in[1]), in.integer("group", 1));
}

Value conv_transpose_op(const Call& in) {
  Window window = filter_window(in, in[1]);
  const std::size_t count = window.size.size();
  const Integers extra = in.integers("output_padding", Integers(count, 0));
  const Integers wanted = in.integers("output_shape");
  check(extra.size() == count && (wanted.empty() || wanted.size() >= count),
        "output_padding or output_shape does not fit {} axes", count);
  Shape space;
  for (std::size_t i = 0; i < count; ++i) {
    const Sym whole = (in[0]->shape[2 + i] - 1) * window.stride[i] + extra[i] +
                      (window.size[i] - 1) * window.dilation[i] + 1;
    if (wanted.empty() && !in.text("auto_pad").starts_with("SAME")) {
      space.push_back(whole - window.pad_before[i] - window.pad_after[i]);
      continue;
    }
    space.push_back(wanted.empty() ? in[0]->shape[2 + i] * window.stride[i]
                                   : wanted[wanted.size() - count + i]);
    const Sym total = max(whole - space[i], 0);
    window.pad_before[i] = in.text("auto_pad") == "SAME_UPPER" ? total / 2 : total - total / 2;
  }
  return conv_transpose(in[0], in[1], in.optional(2), window, in.integer("group", 1), space);
}

Window pooling_window(const Call& in) { return window_of(in, in[0]->shape, in.integers("kernel_shape")); }

Outputs max_pool_op(const Call& in) {
  const Maxima found = max_pool(in[0], pooling_window(in));
  if (in.output_count() < 2) return found.values;
  // Positions count through the whole tensor, and with `storage_order` go down the columns of each image.
  const Shape& shape = in[0]->shape;
  Coordinates at = axes_of(shape);
  Shape order = shape;
  if (in.flag("storage_order")) {
    std::reverse(at.begin() + 2, at.end());
    std::reverse(order.begin() + 2, order.end());
  }
  const auto flat = [&](Value x) { return ops::reshape(x, {shape[0], shape[1], -1}); };
  const Value numbers = graph::positions(in.graph, DType::I64, shape, flatten(at, order));
  return Values{found.values,
                ops::reshape(gather_elements(flat(numbers), flat(found.positions), 2), found.values->shape)};
}

/// The root of what `total` makes of the powers.
Value p_norm(const Call& in, const std::function<Value(Value)>& total) {
  const auto p = static_cast<double>(in.integer("p", 2));
  const Value x = abs(widen(in[0]));
  return p == 1 ? total(x) : p == 2 ? sqrt(total(x * x)) : pow(total(pow(x, like(x, p))), like(x, 1 / p));
}

Value lp_normalization(const Call& in) {
  const Value norm = p_norm(in, [&](Value x) { return sum(x, {in.integer("axis", -1)}); });
  return narrow(where(equal(norm, 0), 0, widen(in[0]) / norm), in[0]->dtype);
}

Value local_response_norm(const Call& in) {
  const int64_t size = in.integer("size");
  check(in[0]->rank() >= 2 && size > 0, "cannot normalise shape {} over {} channels",
        shape_text(in[0]->shape), size);
  const Value x = widen(in[0]);
  const Value squares = ops::reshape(x * x, {x->shape[0], 1, x->shape[1], -1});
  const Value means =
      average_pool(squares, {{size, 1}, {1, 1}, {1, 1}, {(size - 1) / 2, 0}, {size / 2, 0}}, true);
  const Value base = ops::reshape(means, x->shape) * in.real("alpha", 1e-4) + in.real("bias", 1);
  return narrow(x / pow(base, like(x, in.real("beta", 0.75))), in[0]->dtype);
}

Value mean_variance_norm(const Call& in) {
  Integers axes = in.integers("axes", {0, 2, 3});
  if (axes.empty()) axes = axes_between(0, in[0]->rank());
  const Value deviation = widen(in[0]) - mean(widen(in[0]), axes);
  return narrow(deviation / (sqrt(mean(deviation * deviation, axes)) + in.real("epsilon", 1e-9)),
                in[0]->dtype);
}

Value group_norm(const Call& in) {
  check(in[0]->rank() >= 2, "shape {} has no channels", shape_text(in[0]->shape));
  const Value groups = ops::reshape(widen(in[0]), {in[0]->shape[0], in.integer("num_groups"), -1});
  // Before opset 21, there was a scale for each group.
  Value x = normalize(groups, {2}, epsilon(in), true, {}, {}).result;
  if (in.opset() >= 21) x = ops::reshape(x, in[0]->shape);
  return narrow(ops::reshape(x * per_channel(widen(in[1]), x) + per_channel(widen(in[2]), x), in[0]->shape),
                in[0]->dtype);
}

}  // namespace

Window window_of(const Call& in, const Shape& image, const Integers& size) {
  const std::size_t count = size.size();
  const Integers pads = in.integers("pads", Integers(2 * count, 0));
  Window window{size,
                in.integers("strides", Integers(count, 1)),
                in.integers("dilations", Integers(count, 1)),
                {},
                {},
                in.flag("ceil_mode")};
  check(pads.size() == 2 * count && window.stride.size() == count && window.dilation.size() == count &&
            image.size() == count + 2,
        "a window of size {} does not fit its pads, strides and dilations, or shape {}", shape_text(size),
        shape_text(image));
  check(std::ranges::all_of(window.stride, [](int64_t stride) { return stride > 0; }),
        "strides must be positive, not {}", shape_text(window.stride));
  enum AutoPad : std::uint8_t { kNotSet, kValid, kSameUpper, kSameLower };
  const std::size_t mode = in.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  for (std::size_t i = 0; i < count; ++i) {
    const Sym& extent = image[2 + i];
    const Sym covered = (ceil_div(extent, window.stride[i]) - 1) * window.stride[i] +
                        Sym(size[i] - 1) * window.dilation[i] + 1;
    const Sym total = mode == kValid ? 0 : max(covered - extent, 0);
    window.pad_before.push_back(mode == kNotSet      ? pads[i]
                                : mode == kSameUpper ? total / 2
                                                     : total - total / 2);
    window.pad_after.push_back(mode == kNotSet ? pads[count + i] : total - window.pad_before.back());
  }
  return window;
}

Window filter_window(const Call& in, Value weights) {
  check(weights->rank() >= 3, "weights of shape {} are not a set of filters", shape_text(weights->shape));
  Integers size;
  for (const Sym& extent : std::span(weights->shape).subspan(2)) size.push_back(fixed(extent));
  return window_of(in, in[0]->shape, size);
}

Table network_table() {
  using enum Reduction;
  return {
      {"ArgMax", arg_reduction(ArgMax, LastArgMax)},
      {"ArgMin", arg_reduction(ArgMin, LastArgMin)},
      {"AveragePool",
       [](const Call& in) { return average_pool(in[0], pooling_window(in), in.flag("count_include_pad")); }},
      {"BatchNormalization", batch_norm_op},
      {"Conv", conv_op},
      {"ConvTranspose", conv_transpose_op},
      {"Det", [](const Call& in) { return solvers::determinant(in[0]); }},
      {"Einsum", [](const Call& in) { return einsum(std::string(in.text("equation")), in.inputs_from(0)); }},
      {"Gemm", gemm},
      {"GlobalAveragePool", [](const Call& in) { return mean(in[0], spatial_axes(in)); }},
      {"GlobalLpPool",
       [](const Call& in) {
         return narrow(p_norm(in, [&](Value x) { return sum(x, spatial_axes(in)); }), in[0]->dtype);
       }},
      {"GlobalMaxPool", [](const Call& in) { return reduce(Max, in[0], spatial_axes(in)); }},
      {"GroupNormalization", group_norm},
      {"InstanceNormalization", instance_norm},
      {"LRN", local_response_norm},
      {"LayerNormalization", layer_norm},
      {"LogSoftmax", [](const Call& in) { return exact_log_softmax(in[0], softmax_axes(in)); }},
      {"LpNormalization", lp_normalization},
      {"LpPool",
       [](const Call& in) {
         return narrow(p_norm(in, [&](Value x) { return average_pool(x, pooling_window(in), true, 1); }),
                       in[0]->dtype);
       }},
      {"MatMul", [](const Call& in) { return matmul(in[0], in[1]); }},
      {"MaxPool", max_pool_op},
      {"MeanVarianceNormalization", mean_variance_norm},
      {"RMSNormalization",
       [](const Call& in) {
         return cast(normalize(in[0], axes_from(in, -1), epsilon(in), false, in[1], {}).result, in[1]->dtype);
       }},
      {"ReduceL1", reduction([](Value x, const Integers& axes) { return sum(apply(Fn::Abs, {x}), axes); })},
      {"ReduceL2", reduction([](Value x, const Integers& axes) {
         return apply(Fn::Sqrt, {sum(cast(x, DType::F32) * cast(x, DType::F32), axes)});
       })},
      {"ReduceLogSum", reduction([](Value x, const Integers& axes) {
         return apply(Fn::Log, {cast(sum(x, axes), DType::F32)});
       })},
      {"ReduceLogSumExp", reduction(log_sum_exp)},
      {"ReduceMax", reduction(plain<Max>)},
      {"ReduceMean", reduction(mean)},
      {"ReduceMin", reduction(plain<Min>)},
      {"ReduceProd", reduction(plain<Product>)},
      {"ReduceSum", reduction(sum)},
      {"ReduceSumSquare", reduction([](Value x, const Integers& axes) { return sum(x * x, axes); })},
      {"Softmax", [](const Call& in) { return softmax(in[0], softmax_axes(in)); }},
  };
}

}  // namespace treadle::onnx
