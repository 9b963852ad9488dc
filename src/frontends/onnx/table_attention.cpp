// Attention in its many spellings, but for that of decoders with a cache.
#include <cmath>

#include "base/check.hpp"
#include "frontends/onnx/call.hpp"

namespace treadle::onnx {
namespace {

using namespace ops;

/// Which keys each query of an Attention sees, if more than a causal mask decides that.
Value keys_seen(const Call& in, const Sym& queries, const Sym& keys, const Sym& past) {
  const auto along = [&](const Sym& count) { return graph::iota(in.graph, DType::I64, count); };
  const Value lengths = in.optional(6) ? unsqueeze(in[6], {1, 2, 3}) : Value();
  const Value ahead = along(keys) - unsqueeze(along(queries), {1}) -
                      (lengths && !in.optional(4) ? lengths - in.scalar(queries) : in.scalar(past));
  Value seen = lengths ? less(along(keys), lengths) : Value();
  const auto limit = [&](Value distance, int64_t most) {
    if (most < 0) return;
    const Value near = ~less(static_cast<double>(most), distance);
    seen = seen ? seen & near : near;
  };
  limit(-ahead, in.integer("left_window_size", -1));
  limit(ahead, in.flag("is_causal") && lengths ? 0 : in.integer("right_window_size", -1));
  return seen;
}

Outputs attention_op(const Call& in) {
  const auto lines = [&](std::size_t i) {
    const Value x = split_heads(in[i], in.integer(i == 0 ? "q_num_heads" : "kv_num_heads", 0));
    return i > 0 && in.optional(3 + i) ? ops::concat({in[3 + i], x}, 2) : x;
  };
  const Value queries = lines(0);
  const Value keys = lines(1);
  const Value values = lines(2);
  const Sym past = in.optional(4) ? in[4]->shape[2] : 0;
  AttentionOptions options{
      .scale = in.has("scale") ? in.real("scale", 1) : 1 / std::sqrt(fixed(queries->shape[3])),
      .softcap = in.real("softcap", 0),
      .mask = in.optional(3),
      .causal = in.flag("is_causal") && !in.optional(6),
      .earlier_keys = past};
  Value& mask = options.mask;
  const auto hidden = [&] { return like(mask, mask->dtype == DType::Bool ? 0 : -INFINITY); };
  if (mask && mask->rank() > 0 && mask->shape.back() != 1 &&
      proves_less(mask->shape.back(), keys->shape[2])) {
    Shape missing(mask->rank());
    missing.back() = keys->shape[2] - mask->shape.back();
    mask = pad(mask, Shape(mask->rank()), missing, Padding::Constant, hidden());
  }
  if (const Value seen = keys_seen(in, queries->shape[2], keys->shape[2], past))
    mask = mask ? where(seen, mask, hidden()) : seen;
  const Value result = attention(queries, keys, values, options);
  Values outputs{in[0]->rank() == 3 ? join_heads(result) : result, keys, values};
  if (in.output_count() < 4) return outputs;

  const int64_t stage = in.integer("qk_matmul_output_mode", 0);
  const Value logits = attention_logits(
      queries, keys, stage < 2 ? AttentionOptions{options.scale, stage == 1 ? options.softcap : 0} : options);
  const Value blind = equal(ops::reduce(Reduction::Max, logits, {-1}), -INFINITY);
  outputs.push_back(narrow(stage == 3 ? where(blind, 0, softmax(logits, {-1})) : logits, result->dtype));
  return outputs;
}

Value flex_attention(const Call& in) {
  const Value queries = in.ranked(0, 4);
  const DType precision = in.dtype("softmax_precision", computed_as(queries->dtype));
  const auto modified = [&](std::string_view name, Value x) {
    if (!in.has(name)) return x;
    const Values results = in.run(name, {x});
    check(results.size() == 1 && results[0] && results[0]->rank() == 4, "{} must give one tensor with 4 axes",
          name);
    return results[0];
  };
  const Value logits = narrow(attention_logits(queries, in[1], {attention_scale(in, queries)}), precision);
  const Value weights = modified("prob_mod", softmax(modified("score_mod", logits), {-1}));
  return matmul(narrow(weights, in[2]->dtype), for_each_head(in[2], queries));
}

/// ONNX Runtime's masks of keys: where each row's end and perhaps start, or a flag for each.
Value padding_bias(const Call& in, Value padding, Value keys) {
  const Sym& batch = keys->shape[0];
  const Value at = graph::iota(in.graph, padding->dtype, keys->shape[2]);
  const auto bound = [&](int i) {
    return unsqueeze(ops::slice(padding, 0, batch * i, batch * (i + 1), 1), {1});
  };
  const bool has_starts = padding->rank() == 1 && padding->shape[0] == batch * 2;
  check<UnsupportedError>(padding->rank() > 0 && padding->rank() < 4, "a mask of shape {} is not supported",
                          shape_text(padding->shape));
  if (padding->rank() == 1 && !has_starts)
    same_size(in.graph, padding->shape[0], batch, "the sizes of the mask and the batch");
  const Value seen = padding->rank() > 1 ? less(0, padding)
                     : has_starts        ? less(at, bound(0)) & ~less(at, bound(1))
                                         : less(at, bound(0));
  return where(unsqueeze(seen, seen->rank() == 2 ? Integers{1, 2} : Integers{1}), 0,
               like(widen(keys), in.real("mask_filter_value", -10000)));
}

/// Adds the past keys and values, if any, to those in `qkv`.
Value padded_attention(const Call& in, Values& qkv, const Values& past, Value padding, Value bias) {
  for (std::size_t i = 0; i < past.size(); ++i) qkv[1 + i] = ops::concat({past[i], qkv[1 + i]}, 2);
  if (padding)
    bias = bias ? widen(bias) + padding_bias(in, padding, qkv[1]) : padding_bias(in, padding, qkv[1]);
  return join_heads(attention(qkv[0], qkv[1], qkv[2],
                              {.scale = attention_scale(in, qkv[0]),
                               .mask = bias,
                               .causal = in.flag("unidirectional"),
                               .earlier_keys = past.empty() ? 0 : qkv[1]->shape[2] - qkv[0]->shape[2]}));
}

Outputs multi_head_attention(const Call& in) {
  refuse(in, {{8, "past_sequence_length"}, {9, "cache_indirection"}});
  // A packed input is [batch, length, heads, parts, width].
  Values qkv;
  for (std::size_t i = 0; qkv.size() < 3; ++i) {
    if (in[i]->rank() != 5) qkv.push_back(in[i]);
    for (int part = 0; in[i]->rank() == 5 && qkv.size() < 3; ++part)
      qkv.push_back(join_heads(transpose(take(in[i], in.scalar(part), 3), {0, 2, 1, 3})));
  }
  Sym biases = 0;
  for (Value& x : qkv) {
    const Value heads = split_heads(x, in.integer("num_heads"));
    const Sym start = std::exchange(biases, biases + heads->shape[1] * heads->shape[3]);
    x = in.optional(3) && x->rank() == 3
            ? split_heads(x + ops::slice(in[3], 0, start, biases, 1), heads->shape[1])
            : heads;
  }
  const Value result = padded_attention(in, qkv, in.optional(6) ? Values{in[6], in[7]} : Values(),
                                        in.optional(4), in.optional(5));
  return Values{result, qkv[1], qkv[2]};
}

/// From the queries, keys and values side by side. The past and the present hold keys and values on axis 0.
Outputs projected_attention(const Call& in, Value all, Value padding, Value past, Value bias) {
  check<UnsupportedError>(!in.flag("do_rotary") && !in.flag("past_present_share_buffer"),
                          "do_rotary and past_present_share_buffer are not supported");
  check(all->rank() == 3, "its projection must have 3 axes, not shape {}", shape_text(all->shape));
  const Integers widths = in.integers("qkv_hidden_sizes", Integers(3, fixed(all->shape[2]) / 3));
  check(widths.size() == 3, "expected 3 qkv_hidden_sizes, not {}", widths.size());
  Values qkv = split(all, 2, {widths.begin(), widths.end()});
  for (Value& x : qkv) x = split_heads(x, in.integer("num_heads"));
  const Value result = padded_attention(
      in, qkv, past ? Values{take(past, in.scalar(0), 0), take(past, in.scalar(1), 0)} : Values(), padding,
      bias);
  if (in.output_count() < 2) return result;
  return Values{result, ops::concat({unsqueeze(qkv[1], {0}), unsqueeze(qkv[2], {0})}, 0)};
}

Outputs fused_attention(const Call& in) {
  const Value product = matmul(in[0], in[1]);
  return projected_attention(in, in.optional(2) ? product + in[2] : product, in.optional(3), in.optional(4),
                             in.optional(5));
}

Outputs quantized_attention(const Call& in) {
  const Value all = in.as("com.microsoft.MatMulIntegerToFloat",
                          {in[0], in[1], in[3], in[4], in.optional(6), in.optional(7), in[2]})[0];
  return projected_attention(in, all, in.optional(5), in.optional(8), {});
}

/// The recurrence is unrolled over the tokens.
Outputs linear_attention(const Call& in) {
  constexpr int64_t kMostTokens = 4096;
  const int64_t shared = in.integer("kv_num_heads");
  const int64_t states = in.flag("v_num_heads") ? in.integer("v_num_heads") : shared;
  const auto heads = [&](std::size_t i, const Sym& count) {
    return split_heads(cast(in.ranked(i, 3), DType::F32), count);
  };
  const Value values = heads(2, states);
  const Value keys = for_each_head(heads(1, shared), values);
  Value queries = heads(0, in.integer("q_num_heads"));
  if (in.flag("v_num_heads")) queries = for_each_head(queries, values);
  const std::size_t rule = in.choice("update_rule", {"gated_delta", "gated", "delta", "linear"});
  const Value decays = rule < 2 ? exp(heads(4, states)) : Value();
  const Value rates = rule % 2 == 0 ? heads(5, in.ranked(5, 3)->shape[2]) : Value();
  const int64_t length = fixed(values->shape[2]);
  check<UnsupportedError>(length <= kMostTokens, "it takes at most {} tokens, not {}", kMostTokens, length);

  const Shape shape{values->shape[0], states, keys->shape[3], values->shape[3]};
  const DType kept = in.optional(3) ? in[3]->dtype : in[0]->dtype;
  Value state = expand(in.optional(3) ? cast(in.ranked(3, 4), DType::F32) : like(values, 0), shape);
  Values results{expand(like(values, 0), {shape[0], queries->shape[1], 0, shape[3]})};
  Values history{expand(like(values, 0), {shape[0], 0, shape[1], shape[2], shape[3]})};
  for (int64_t t = 0; t < length; ++t) {
    const auto now = [&](Value x) { return ops::slice(x, 2, t, t + 1, 1); };
    if (decays) state = state * swap_last_axes(now(decays));
    const Value update = rates ? now(rates) * (now(values) - matmul(now(keys), state)) : now(values);
    state = state + swap_last_axes(now(keys)) * update;
    results.push_back(matmul(now(queries), for_each_head(state, queries)) * attention_scale(in, queries));
    history.push_back(unsqueeze(state, {1}));
  }
  return Values{narrow(join_heads(ops::concat(results, 2)), in[0]->dtype), narrow(state, kept),
                narrow(ops::concat(history, 1), kept)};
}

}  // namespace

double attention_scale(const Call& in, Value queries) {
  return in.real("scale", 0) != 0 ? in.real("scale", 0) : 1 / std::sqrt(fixed(queries->shape[3]));
}

Table attention_table() {
  return {
      {"Attention", attention_op},
      {"LinearAttention", linear_attention},
      {"ai.onnx.preview.FlexAttention", flex_attention},
      {"com.microsoft.Attention", fused_attention},
      {"com.microsoft.MultiHeadAttention", multi_head_attention},
      {"com.microsoft.QAttention", quantized_attention},
  };
}

}  // namespace treadle::onnx
