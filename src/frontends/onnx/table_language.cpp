// The ops of language models, most of which are ONNX Runtime's own.
#include <algorithm>

#include "base/check.hpp"
#include "frontends/onnx/call.hpp"
#include "graph/fold.hpp"
#include "ops/decoding.hpp"

namespace treadle::onnx {
namespace {

using namespace ops;

/// The codes in a constant of bytes, of which each line along the last axis starts on a byte.
Value codes_in(Value bytes, Shape shape, int64_t bits, int zero) {
  check<UnsupportedError>(bytes->dtype == DType::U8 && graph::is_constant(bytes),
                          "quantised weights must be a constant of uint8");
  check(bits > 0 && bits <= 8, "codes cannot have {} bits", bits);
  const int64_t width = fixed(shape.back());
  shape.back() = round_up(width, 8 / bits);
  const Value all =
      unpack(*bytes->graph, graph::materialize(bytes)->data, shape, static_cast<int>(bits), zero);
  return graph::slice(all, all->rank() - 1, 0, width);
}

/// With no zero points, codes in bytes count from their middle.
Value weights_in_bytes(const Call& in, Value bytes, const Shape& shape, Value scales, Value zeros,
                       int64_t block) {
  const int64_t bits = in.integer("bits", 4);
  const Value codes = codes_in(bytes, shape, bits, zeros ? 0 : 1 << std::clamp<int64_t>(bits - 1, 0, 7));
  Shape blocks = shape;
  blocks.back() = ceil_div(shape.back(), block);
  if (zeros && !is_float(zeros->dtype)) zeros = codes_in(zeros, blocks, bits, 0);
  return dequantize(codes, scales, zeros, codes->rank() - 1, block, scales->dtype);
}

int64_t block_size(const Call& in, int64_t given) {
  check(given > 0 && in.integer("K", 1) > 0, "block_size and K must be positive");
  return given;
}

Value matmul_n_bits(const Call& in) {
  refuse(in, {{4, "g_idx"}});
  check<UnsupportedError>(!in.flag("weight_prepacked"),
                          "weights that are packed for one device are not supported");
  const int64_t block = block_size(in, in.integer("block_size"));
  const int64_t depth = in.integer("K");
  const Value weights =
      weights_in_bytes(in, in[1], {in.integer("N"), round_up(depth, block)}, in[2], in.optional(3), block);
  const Value result = matmul(in[0], swap_last_axes(graph::slice(weights, 1, 0, depth)));
  return in.optional(5) ? result + in[5] : result;
}

Value gather_block_quantized(const Call& in) {
  const int64_t block = block_size(in, in.integer("block_size", 128));
  const int axis = normalize_axis(in.integer("quantize_axis", 1), in[0]->rank());
  const auto table = [&] {
    if (in[0]->dtype != DType::U8) return dequantize(in[0], in[2], in.optional(3), axis, block, in[2]->dtype);
    check(axis == in[0]->rank() - 1, "bytes must be quantised along their last axis");
    Shape shape = in[0]->shape;
    shape.back() = shape.back() * (8 / std::max<int64_t>(in.integer("bits", 4), 1));
    return weights_in_bytes(in, in[0], shape, in[2], in.optional(3), block);
  };
  return take(table(), in[1], in.integer("gather_axis", 0));
}

Outputs simplified_norm(const Call& in) {
  const Integers axes = axes_between(normalize_axis(in.integer("axis", -1), in[0]->rank()), in[0]->rank());
  const Normalized norm = normalize(in[0], axes, in.real("epsilon", 1e-5), false, in[1], {});
  return Values{cast(norm.result, in[1]->dtype), norm.inverse_deviation};
}

auto skip_norm(bool centre) {
  return [centre](const Call& in) {
    const Value bias = in.optional(centre ? 4 : 3);
    const Value sum = bias ? in[0] + bias + in[1] : in[0] + in[1];
    const Normalized norm =
        normalize(sum, {-1}, in.real("epsilon", 1e-12), centre, in[2], centre ? in.optional(3) : Value());
    return Values{norm.result, centre ? norm.mean : Value(), norm.inverse_deviation, sum};
  };
}

Value rotary(const Call& in, std::size_t cosines, Value positions) {
  check(in[cosines]->rank() > 0 && (in[0]->rank() == 3 || in[0]->rank() == 4),
        "cannot rotate a tensor of shape {}", shape_text(in[0]->shape));
  const int64_t given = in.integer("rotary_embedding_dim", 0);
  const Sym pairs = given > 0 ? given / 2 : in[cosines]->shape.back();
  const int64_t heads = in.integer("num_heads", 0);
  const Value x = split_heads(in[0], heads > 0 ? heads : in[0]->shape.back() / (pairs * 2));
  if (positions && positions->rank() < 2)
    positions = positions + unsqueeze(graph::iota(in.graph, positions->dtype, x->shape[2]), {0});
  const auto angles = [&](Value table) {
    return ops::slice(positions ? take(table, positions, 0) : table, -1, 0, pairs, 1);
  };
  const Value turned = rotate(x, angles(in[cosines]), angles(in[cosines + 1]), in.flag("interleaved"));
  return in[0]->rank() == 3 ? join_heads(turned) : turned;
}

Outputs group_query_attention(const Call& in) {
  refuse(in, {{11, "head_sink"}, {12, "k_scale"}, {13, "v_scale"}, {16, "query_seqlens"}});
  check<UnsupportedError>(in.integer("smooth_softmax", 0) != 1, "smooth_softmax is not supported");
  check<UnsupportedError>(in.flag("causal", true), "only causal attention is supported");
  // That changes only how the past is laid out, which is up to whoever replaces a stand-in.
  check<UnsupportedError>(!in.flag("sliding_window_cache") || in[3]->is_stand_in(),
                          "sliding_window_cache is supported only in a LanguageModel");
  const int64_t heads = in.integer("num_heads");
  const int64_t shared = in.integer("kv_num_heads");
  Values qkv = in.optional(1)
                   ? Values{split_heads(in[0], heads), split_heads(in[1], shared), split_heads(in[2], shared)}
                   : split(split_heads(in[0], heads + 2 * shared), 1, {heads, shared, shared});

  // A first prompt is padded on the right, so it starts at 0 whatever its length.
  const Sym count = qkv[0]->shape[2];
  const Value first =
      relu(ops::reshape(in[5], {-1, 1}) + graph::symbols(in.graph, in[5]->dtype, {}, {1 - count}));
  const Value positions = first + graph::iota(in.graph, first->dtype, count);
  for (int i = 0; i < 2; ++i) {
    const double epsilon =
        in.real(i == 0 ? "q_norm_epsilon" : "k_norm_epsilon", in.real("qk_norm_epsilon", 1e-6));
    if (in.optional(14 + i)) qkv[i] = normalize(qkv[i], {-1}, epsilon, false, in[14 + i], {}).result;
    if (!in.flag("do_rotary")) continue;
    const Value at = in.optional(9) ? in[9] : positions;
    qkv[i] = rotate(qkv[i], take(in[7], at, 0), take(in[8], at, 0), in.flag("rotary_interleaved"));
  }

  // If the total length depends on data, the past must have room for it.
  const auto total = graph::symbols_of(ops::reshape(in[6], {}));
  for (int i = 1; i < 3 && in.optional(3); ++i) {
    check(in[i + 2]->rank() == 4, "a past of shape {} does not have 4 axes", shape_text(in[i + 2]->shape));
    const Sym& room = in[i + 2]->shape[2];
    const Sym missing = max(total ? total->front() - room : 0, 0);
    qkv[i] = write_cache(pad(in[i + 2], Shape(4), {0, 0, missing, 0}, Padding::Constant, like(qkv[i], 0)),
                         qkv[i], positions);
  }
  const Value result = attend_to_cache(
      qkv[0], qkv[1], qkv[2], {positions, total && in.optional(3) ? total->front() : qkv[1]->shape[2]},
      in.integer("local_window_size", -1),
      {attention_scale(in, qkv[0]), in.real("softcap", 0), in.optional(10)});
  return Values{join_heads(result), qkv[1], qkv[2]};
}

Value matmul_by_picks(const Call& in) {
  check(in[0]->rank() == 2 && in[1]->rank() == 3 && in[2]->rank() == 2,
        "expected inputs with 2, 3 and 2 axes");
  const Value weights = in.flag("transB") ? in[1] : swap_last_axes(in[1]);
  const Shape& picks = in[2]->shape;
  const Value rows = expand(unsqueeze(in[0], {1}), {picks[0], picks[1], in[0]->shape[1]});
  const Value groups = graph::reshape(in[2], {product(picks)});
  if (groups->count() == 0) return expand(like(in[0], 0), {picks[0], picks[1], weights->shape[1]});
  // Sorting rows into tiles would drop one whose group is out of range, so the gather checks them.
  const Value checked = take(graph::iota(in.graph, DType::I32, weights->shape[0]), groups, 0);
  Value result = routed_matmul(graph::reshape(rows, {product(picks), in[0]->shape[1]}), weights, checked);
  if (in.optional(3)) result = result + take(in[3], groups, 0);
  return graph::reshape(result, {picks[0], picks[1], weights->shape[1]});
}

Outputs causal_conv(const Call& in) {
  check(in[0]->rank() == 3 && in[1]->rank() == 3, "expected an input and weights with 3 axes");
  const Shape& shape = in[0]->shape;
  const int64_t taps = fixed(in[1]->shape[2]);
  const int64_t dilation = in.integer("dilation", 1);
  const Sym history = Sym(taps - 1) * dilation;
  const Value all =
      ops::concat({in.optional(3) ? in[3] : expand(like(in[0], 0), {shape[0], shape[1], history}), in[0]}, 2);
  const Value y =
      shape[2] == 0 ? in[0]
                    : conv(all, in[1], in.optional(2), {{taps}, {1}, {dilation}, {0}, {0}}, fixed(shape[1]));
  return Values{in.choice("activation", {"none", "silu", "swish"}) == 0 ? y : y * sigmoid(y),
                graph::slice(all, 2, shape[2], history)};
}

auto biased_gelu(bool with_tanh) {
  return [with_tanh](const Call& in) { return gelu(in.optional(1) ? in[0] + in[1] : in[0], with_tanh); };
}

}  // namespace

Table language_table() {
  return {
      {"CausalConvWithState", causal_conv},
      {"GeGLU",
       [](const Call& in) { return gelu(in[0], in.choice("approximate", {"none", "tanh"}) == 1) * in[1]; }},
      {"GroupedMatMul", matmul_by_picks},
      {"RotaryEmbedding", [](const Call& in) { return rotary(in, 1, in.optional(3)); }},
      {"SimplifiedLayerNormalization", simplified_norm},
      {"com.microsoft.BiasGelu", biased_gelu(false)},
      {"com.microsoft.FastGelu", biased_gelu(true)},
      {"com.microsoft.GatherBlockQuantized", gather_block_quantized},
      {"com.microsoft.Gelu", biased_gelu(false)},
      {"com.microsoft.GroupQueryAttention", group_query_attention},
      {"com.microsoft.MatMulNBits", matmul_n_bits},
      {"com.microsoft.QuickGelu",
       [](const Call& in) { return in[0] * sigmoid(in[0] * in.real("alpha", 1.702)); }},
      {"com.microsoft.RotaryEmbedding", [](const Call& in) { return rotary(in, 2, in[1]); }},
      {"com.microsoft.SkipLayerNormalization", skip_norm(true)},
      {"com.microsoft.SkipSimplifiedLayerNormalization", skip_norm(false)},
  };
}

}  // namespace treadle::onnx
