// The ops of language models. Queries, keys and values are [batch, heads, length, width].
#pragma once

#include "ops/ops.hpp"

namespace treadle::ops {

// decoding.cpp

/// Turns pairs of each head's first elements by angles, whose cosines and sines are [batch, length, pairs].
/// A pair is two neighbours if `interleaved`, and else has an element in each half.
Value rotate(Value x, Value cosines, Value sines, bool interleaved);

/// `cache` with the lines of `x` at `positions`, which are [batch, length].
Value write_cache(Value cache, Value x, Value positions);

/// Where queries stand among the keys of a cache.
struct Context {
  Value positions;            ///< [batch, length]
  Sym span;                   ///< Above each row's last position.
  Sym floor = 0;              ///< At or below every position.
  bool ends_at_span = false;  ///< Each row's positions are known to be the last before `span`.
};

/// Each query sees the keys up to its position; with a `window`, only that many. A mask is over `span` keys.
Value attend_to_cache(Value queries, Value keys, Value values, const Context& context, int64_t window,
                      AttentionOptions options);

// quantized.cpp

/// The codes of 2, 4 or 8 `bits` that lie in `packed`, the lowest first, less `zero`, as F32.
Value unpack(graph::Graph& graph, const Bytes& packed, const Shape& shape, int bits, int zero);

/// (codes - zeros) * scales, where those have an element for each `block` along `axis`. Zeros may be absent.
Value dequantize(Value codes, Value scales, Value zeros, int axis, int64_t block, DType dtype);

// sampling.cpp. Logits are F32 [rows, vocabulary]; what is ruled out becomes minus infinity, and ties stay.

Value keep_top_k(Value logits, Value k);
/// Keeps the fewest of the likeliest tokens whose probabilities reach `p`.
Value keep_top_p(Value logits, Value p);
/// A token for each row, as [rows, 1], drawn from the softmax.
Value draw(Value logits, Value key);

}  // namespace treadle::ops
