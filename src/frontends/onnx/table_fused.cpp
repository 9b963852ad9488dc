// What ONNX Runtime's optimisers write in place of several ops.
#include "base/check.hpp"
#include "frontends/onnx/call.hpp"
#include "ops/windows.hpp"

namespace treadle::onnx {
namespace {

using namespace ops;

Outputs embed_and_normalize(const Call& in) {
  const Value tokens = in.ranked(0, 2);
  const Value positions = in.optional(8) ? in[8] : graph::iota(in.graph, DType::I32, tokens->shape[1]);
  Value sum = take(in[2], tokens, 0) + take(in[3], positions, 0);
  if (in.optional(1)) sum = sum + take(in[4], in[1], 0);
  const Value lengths =
      in.optional(7) ? squeeze(ops::reduce(Reduction::Sum, cast(equal(in[7], 1), DType::I32), {1}), {1})
                     : graph::full(in.graph, {tokens->shape[0]}, Scalar::of_int(DType::I32, 0));
  return Values{normalize(sum, {-1}, in.real("epsilon", 1e-12), true, in[5], in[6]).result, lengths, sum};
}

Value scaled_matmul(const Call& in) {
  const auto side = [&](std::size_t i, std::string_view batch, std::string_view matrix) {
    const int rank = in[i]->rank();
    const Value x = in.flag(batch) && rank > 2 ? move_axis(in[i], 0, rank - 2) : in[i];
    return in.flag(matrix) && rank > 1 ? swap_last_axes(x) : x;
  };
  const Value product = matmul(side(0, "transBatchA", "transA"), side(1, "transBatchB", "transB"));
  return narrow(widen(product) * in.real("alpha", 1), product->dtype);
}

Value activated_conv(const Call& in) {
  const Value sums = in.as("Conv", {in[0], in[1], in.optional(2)})[0];
  const Value x = in.optional(3) ? sums + in[3] : sums;
  auto parameters = in.has("activation_params") ? in.reals("activation_params") : std::span<const float>();
  if (in.text("activation").empty()) return x;
  return named_activation(in.text("activation"), x, [&](double otherwise) {
    return parameters.empty() ? otherwise : std::exchange(parameters, parameters.subspan(1))[0];
  });
}

Value activated_gemm(const Call& in) {
  std::string_view next = "activation_alpha";
  return named_activation(in.text("activation"), in.as("Gemm", in.inputs)[0], [&](double otherwise) {
    return in.real(std::exchange(next, "activation_beta"), otherwise);
  });
}

Value channels_last_conv(const Call& in) {
  check(in[0]->rank() > 2 && in[1]->rank() > 2, "expected an image and filters");
  return channels_last(in.as("Conv", {channels_first(in[0]), channels_first(in[1]), in.optional(2)})[0]);
}

Value group_norm(const Call& in, Value x) {
  const bool is_last = in.flag("channels_last", true);
  check(x->rank() == 4, "expected an image, not shape {}", shape_text(x->shape));
  const int channel = is_last ? 3 : 1;
  Shape shape = x->shape;
  const int64_t groups = in.integer("groups");
  check(groups > 0, "there cannot be {} groups", groups);
  shape[channel] = shape[channel] / groups;
  shape.insert(shape.begin() + channel, groups);
  const Value normal =
      ops::reshape(normalize(ops::reshape(widen(x), shape), is_last ? Integers{1, 2, 4} : Integers{2, 3, 4},
                             in.real("epsilon", 1e-5), true, {}, {})
                       .result,
                   x->shape);
  const auto parameter = [&](std::size_t i) { return is_last ? widen(in[i]) : per_channel(widen(in[i]), x); };
  const Value y = normal * parameter(1) + parameter(2);
  return narrow(in.flag("activation") ? y * sigmoid(y) : y, x->dtype);
}

Outputs skip_group_norm(const Call& in) {
  Value sum = in[0] + (in[3]->rank() == 2 ? unsqueeze(in[3], {1, 2}) : in[3]);
  if (in.optional(4)) sum = sum + in[4];
  return Values{group_norm(in, sum), sum};
}

Value split_gelu(const Call& in) {
  const Value x = in.ranked(0, 3) + in[1];
  const Values halves = split(x, 2, Shape(2, x->shape[2] / 2));
  return halves[0] * gelu(halves[1], false);
}

}  // namespace

Table fused_table() {
  return {
      {"com.microsoft.BiasAdd", [](const Call& in) { return in[0] + in[1] + in[2]; }},
      {"com.microsoft.BiasSplitGelu", split_gelu},
      {"com.microsoft.EmbedLayerNormalization", embed_and_normalize},
      {"com.microsoft.FusedConv", activated_conv},
      {"com.microsoft.FusedGemm", activated_gemm},
      {"com.microsoft.FusedMatMul", scaled_matmul},
      {"com.microsoft.GemmFastGelu",
       [](const Call& in) {
         return in.as("com.microsoft.FastGelu", {matmul(in[0], in[1]), in.optional(2)});
       }},
      {"com.microsoft.GroupNorm", [](const Call& in) { return group_norm(in, in[0]); }},
      {"com.microsoft.NhwcConv", channels_last_conv},
      {"com.microsoft.SkipGroupNorm", skip_group_norm},
  };
}

}  // namespace treadle::onnx
