#include <numbers>

#include "ops/functions.hpp"

namespace treadle::ops {
namespace {

/// 32 bits for each element. Each `draw` of one key is independent.
Value random_words(Value key, const Shape& shape, int draw) {
  const Value counter = graph::positions(*key->graph, DType::U32, shape, flatten(axes_of(shape), shape));
  return apply(Fn::Random, {counter, cast(apply(Fn::Shr, {key, like(key, 32)}), DType::U32),
                            cast(key, DType::U32) + draw});
}

Value top_bits(Value words, int count) { return apply(Fn::Shr, {words, like(words, 32 - count)}); }

Value fractions(Value key, const Shape& shape, DType dtype, int draw) {
  const auto part = [&](int number, int bits) {
    return cast(top_bits(random_words(key, shape, number), bits), computed_as(dtype));
  };
  if (dtype == DType::F64) return (part(2 * draw, 32) + part(2 * draw + 1, 21) * 0x1p-21) * 0x1p-32;
  const int bits = dtype == DType::F16 ? 11 : dtype == DType::BF16 ? 8 : 24;
  return part(draw, bits) * (1.0 / (1 << bits));
}

}  // namespace

Value random_integers(Value key, const Shape& shape) {
  const auto part = [&](int draw) { return cast(random_words(key, shape, draw), DType::I64); };
  return apply(Fn::Shl, {part(0), like(key, 32)}) | part(1);
}

Value random_uniform(Value key, const Shape& shape, DType dtype) { return fractions(key, shape, dtype, 0); }

Value random_normal(Value key, const Shape& shape, DType dtype) {
  // Box and Muller's transform.
  const DType wide = computed_as(dtype);
  return sqrt(log1p(-fractions(key, shape, wide, 0)) * -2) * sin_pi(fractions(key, shape, wide, 1) * 2);
}

}  // namespace treadle::ops
