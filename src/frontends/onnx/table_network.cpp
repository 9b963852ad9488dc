// Reductions, norms, products, convolution and pooling.
#include <cmath>

#include "base/check.hpp"
#include "frontends/onnx/call.hpp"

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

Value batch_norm_op(const Call& in) {
  check<UnsupportedError>(!in.flag("training_mode"), "training mode is not supported");
  return batch_norm(in[0], in[1], in[2], in[3], in[4], epsilon(in));
}

Value gemm(const Call& in) {
  check(in[0]->rank() == 2 && in[1]->rank() == 2, "expected matrices, not shapes {} and {}",
        shape_text(in[0]->shape), shape_text(in[1]->shape));
  const auto scaled = [&](Value x, std::string_view name) {
    return in.real(name, 1) == 1 ? x : narrow(cast(x, DType::F32) * in.real(name, 1), x->dtype);
  };
  const Value result = scaled(matmul(in.flag("transA") ? swap_last_axes(in[0]) : in[0],
                                     in.flag("transB") ? swap_last_axes(in[1]) : in[1]),
                              "alpha");
  return in.optional(2) && in.real("beta", 1) != 0 ? result + scaled(in[2], "beta") : result;
}

Value attention_op(const Call& in) {
  check<UnsupportedError>(!in.optional(4) && !in.optional(5) && !in.optional(6),
                          "a cache of keys and values is not supported");
  const auto in_heads = [&](std::size_t i, std::string_view heads) {
    return split_heads(in[i], in.integer(heads, 0));
  };
  const Value queries = in_heads(0, "q_num_heads");
  check(queries->rank() == 4 && (in.has("scale") || queries->shape[3].is_constant()),
        "queries of shape {} have no heads of a fixed width", shape_text(in[0]->shape));
  const double scale = in.real("scale", 1 / std::sqrt(static_cast<double>(queries->shape[3].constant())));
  const Value result = attention(queries, in_heads(1, "kv_num_heads"), in_heads(2, "kv_num_heads"),
                                 {scale, in.real("softcap", 0), in.optional(3), in.flag("is_causal")});
  return in[0]->rank() == 3 ? join_heads(result) : result;
}

Window window_of(const Call& in, const Integers& size) {
  const std::size_t count = size.size();
  const Integers pads = in.integers("pads", Integers(2 * count, 0));
  Window window{size,
                in.integers("strides", Integers(count, 1)),
                in.integers("dilations", Integers(count, 1)),
                {},
                {},
                in.flag("ceil_mode")};
  check(pads.size() == 2 * count && window.stride.size() == count && window.dilation.size() == count &&
            in[0]->shape.size() == count + 2,
        "a window of size {} does not fit its pads, strides and dilations, or shape {}", shape_text(size),
        shape_text(in[0]->shape));
  enum AutoPad : std::uint8_t { kNotSet, kValid, kSameUpper, kSameLower };
  const std::size_t mode = in.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  for (std::size_t i = 0; i < count; ++i) {
    const Sym& extent = in[0]->shape[2 + i];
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

Value conv_op(const Call& in) {
  check(in[1]->rank() >= 3 && is_static(in[1]->shape), "weights of shape {} are not a fixed set of filters",
        shape_text(in[1]->shape));
  return conv(in[0], in[1], in.optional(2), window_of(in, constants_of(std::span(in[1]->shape).subspan(2))),
              in.integer("group", 1));
}

Window pooling_window(const Call& in) { return window_of(in, in.integers("kernel_shape")); }

}  // namespace

Table network_table() {
  using enum Reduction;
  return {
      {"ArgMax", arg_reduction(ArgMax, LastArgMax)},
      {"ArgMin", arg_reduction(ArgMin, LastArgMin)},
      {"Attention", attention_op},
      {"AveragePool",
       [](const Call& in) { return average_pool(in[0], pooling_window(in), in.flag("count_include_pad")); }},
      {"BatchNormalization", batch_norm_op},
      {"Conv", conv_op},
      {"Gemm", gemm},
      {"GlobalAveragePool", [](const Call& in) { return mean(in[0], spatial_axes(in)); }},
      {"GlobalMaxPool", [](const Call& in) { return reduce(Max, in[0], spatial_axes(in)); }},
      {"InstanceNormalization", instance_norm},
      {"LayerNormalization", layer_norm},
      {"LogSoftmax", [](const Call& in) { return log_softmax(in[0], softmax_axes(in)); }},
      {"MatMul", [](const Call& in) { return matmul(in[0], in[1]); }},
      {"MaxPool", [](const Call& in) { return max_pool(in[0], pooling_window(in)).values; }},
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
