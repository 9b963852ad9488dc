#include <cmath>

#include "ops/decoding.hpp"

namespace treadle::ops {
namespace {

/// Keeps the fewest of the largest logits whose weights reach `wanted`. It finds the least of them a byte at
/// a time, by weighing what lies above each of 256 guesses, which takes far fewer launches than a sort.
Value keep_heaviest(Value logits, Value weights, Value wanted) {
  constexpr int kGuesses = 256;
  const Value keys = ordered_keys(logits);
  const Value guess = unsqueeze(graph::iota(*logits->graph, DType::I32, kGuesses), {1});
  Value least = graph::full(*logits->graph, {logits->shape[0], 1, 1}, Scalar::lowest(DType::I32));
  for (int bit = 24; bit >= 0; bit -= 8) {
    const Value below = less(unsqueeze(keys, {1}), least + guess * (1 << bit));
    const Value above = ops::reduce(Reduction::Sum, where(below, 0, unsqueeze(weights, {1})), {2});
    least = least + ops::reduce(Reduction::Max, where(less(above, unsqueeze(wanted, {1})), 0, guess), {1}) *
                        (1 << bit);
  }
  return where(less(keys, squeeze(least, {1})), -INFINITY, logits);
}

}  // namespace

Value keep_top_k(Value logits, Value k) {
  return keep_heaviest(logits, expand(like(logits, 1), logits->shape), expand(k, {1, 1}));
}

Value keep_top_p(Value logits, Value p) {
  const Value weights = exp(logits - ops::reduce(Reduction::Max, logits, {1}));
  return keep_heaviest(logits, weights, p * ops::reduce(Reduction::Sum, weights, {1}));
}

Value draw(Value logits, Value key) {
  // Gumbel's trick. The floor keeps the noise finite, so that it never hides the one token that is left.
  const Value uniform = maximum(random_uniform(key, logits->shape, DType::F32), like(logits, 0x1p-25));
  return ops::reduce(Reduction::ArgMax, logits - log(-log(uniform)), {1});
}

}  // namespace treadle::ops
