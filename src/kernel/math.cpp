#include "kernel/math.hpp"

#include <limits>
#include <numbers>
#include <utility>

#include "kernel/value.hpp"

namespace treadle::kernel::math {
namespace {

using std::numbers::ln2;
using std::numbers::log2e;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr std::uint32_t kSignBit = 0x80000000;
constexpr std::uint32_t kInfinityBits = 0x7f800000;

Value bits(Value x) { return bitcast(x, DType::U32); }
Value from_bits(Value word) { return bitcast(word, DType::F32); }
Value magnitude_bits(Value x) { return bits(x) & ~kSignBit; }

/// The word of an F32 or F64 that has its sign and exponent.
Value top(Value x) { return to_words({x}, x.dtype()).back(); }
Value with_top(Value x, Value word) {
  Values words = to_words({x}, x.dtype());
  words.back() = word;
  return from_words(words, x.dtype(), 1)[0];
}
/// That word without the sign, and odd if any lower bit is set, so that it compares as the whole would.
Value magnitude_top(Value x) {
  const Value word = top(x) & ~kSignBit;
  return x.dtype() == DType::F32 ? word
                                 : word | call(Fn::FastMin, {to_words({x}, DType::F64)[0], like(word, 1)});
}
Value infinity_top(Value x) { return top(like(x, kInfinity)); }

Value exp2(Value x) { return call(Fn::Exp2, {x}); }

Value extreme(Fn fast, Value x, Value y) {
  const Value plain = call(fast, {x, y});
  return is_float(x.dtype()) ? select(math::is_nan(x), x, select(math::is_nan(y), y, plain)) : plain;
}

/// log(1 + f) for f in [-0.3, 0.42], as the series of 2 atanh(f / (2 + f)).
Value log_near_one(Value f) {
  const Value s = f / (f + 2);
  return s * polynomial(s * s, {2.0 / 9, 2.0 / 7, 2.0 / 5, 2.0 / 3, 2});
}

/// `x` is (1 + fraction) 2^exponent, with 1 + fraction between the roots of a half and of two.
std::pair<Value, Value> split_at_root(Value x) {
  constexpr std::uint32_t kRootOfHalf = 0x3f3504f3;
  // A subnormal is its mantissa, as an integer, times 2^-149.
  const Value subnormal = bits(x) < 0x800000;
  const Value moved = select(subnormal, bits(cast(bits(x), DType::F32)), bits(x)) - kRootOfHalf;
  return {cast(bitcast(moved, DType::I32) >> 23, DType::F32) - select(subnormal, like(x, 149), 0),
          from_bits((moved & 0x7fffff) + kRootOfHalf) - 1};
}

/// sin(|x| + quarter_turns * pi / 2). The mantissa is multiplied, in integers, by the 96 bits of 2 / pi
/// that matter at x's exponent, which leaves the quadrant and an exact fraction of it.
Value sine(Value x, int quarter_turns) {
  constexpr std::array<std::uint32_t, 8> kTwoOverPi{0,          0xa2f9836e, 0x4e441529, 0xfc2757d1,
                                                    0xf534ddc0, 0xdb629599, 0x3c439041, 0xfe5163ab};
  Builder& b = *x.builder;
  const Value first_bit = (magnitude_bits(x) >> 23) - 120;
  const auto table = [&](int offset) {
    Value word = b.u32(kTwoOverPi[offset]);
    for (int i = 1; i <= 4; ++i) word = select(first_bit >> 5 == i, kTwoOverPi[offset + i], word);
    return word;
  };
  const auto window = [&](int i) {
    return table(i) << (first_bit & 31) | table(i + 1) >> 1 >> (31 - (first_bit & 31));
  };
  const auto wide = [&](Value low, Value high) { return b.apply(Fn::PackWords, DType::I64, {low, high}); };
  const auto high_word = [&](Value value) { return b.apply(Fn::HighWord, DType::U32, {value}); };
  const Value zero = b.u32(0);
  const Value mantissa = wide((bits(x) & 0x7fffff) | 0x800000, zero);
  const Value turns =
      mantissa * wide(window(1), window(0)) + wide(high_word(mantissa * wide(window(2), zero)), zero);
  const Value nearest = (high_word(turns) + (1 << 29)) >> 30;
  const Value fraction = cast(turns - wide(zero, nearest << 30), DType::F32);

  const Value small = abs(x) < 0.75;
  const Value r = select(small, abs(x), fraction * (std::numbers::pi * 0x1p-63));
  const Value quadrant = select(small, 0, nearest) + quarter_turns;
  const Value r2 = r * r;
  const Value sin_r = fma(r * r2, polynomial(r2, {1.0 / 362880, -1.0 / 5040, 1.0 / 120, -1.0 / 6}), r);
  const Value cos_r = polynomial(r2, {-1.0 / 3628800, 1.0 / 40320, -1.0 / 720, 1.0 / 24, -0.5, 1});
  const Value result = from_bits(bits(select((quadrant & 1) == 0, sin_r, cos_r)) ^ (quadrant & 2) << 30);
  return select(is_finite(x), result, kNan);
}

/// x^y for x >= 0. The exponent of x is multiplied apart, so the error does not grow with the result.
Value positive_power(Value x, Value y) {
  if (x.dtype() == DType::F64) return *of_double(Fn::Exp, y * *of_double(Fn::Log, x));
  const auto [exponent, fraction] = split_at_root(x);
  const Value high = from_bits(bits(y) & 0xfffff000U);
  const Value whole = call(Fn::Round, {high * exponent});
  const Value rest =
      fma(y * log2e, log_near_one(fraction), fma(y - high, exponent, fma(high, exponent, -whole)));
  const Value rough = y * log(x);
  const Value ordinary = (magnitude_bits(rough) < bits(like(x, 87))) & (abs(whole) < 120) & (abs(rest) < 120);
  return select(ordinary, exp2(rest) * from_bits(bitcast(cast(whole, DType::I32) + 127, DType::U32) << 23),
                exp(rough));
}

/// By squaring. A negative exponent gives 0 unless the base is 1 or -1.
Value integer_power(Value x, Value y) {
  const auto state = variables({like(x, 1), x, abs(y)});
  x.builder->loop(x.builder->u32(int64_t{8} * size_of(x.dtype())), [&](Value) {
    const Values now = get(state);
    set(state, {select((now[2] & 1) == 0, now[0], now[0] * now[1]), now[1] * now[1], now[2] / 2});
  });
  return select((y < 0) & ~(abs(x) == 1), 0, state[0].get());
}

}  // namespace

std::optional<Value> against_finite_math(Fn fn, Value x, Value y) {
  if (x.type() != Type{DType::F32}) return std::nullopt;
  if (fn == Fn::Mul && (x.is(0) || y.is(0))) {
    return select(is_finite(x) & is_finite(y), from_bits((bits(x) ^ bits(y)) & kSignBit), kNan);
  }
  if (fn == Fn::Div && x.is(0))
    return select(math::is_nan(y) | (magnitude_bits(y) == 0), kNan, times_sign_of(x, y));
  if (x.id != y.id) return std::nullopt;
  if (fn == Fn::Sub) return select(is_finite(x), like(x, 0), kNan);
  if (fn == Fn::Div) return select(is_finite(x) & (0 < magnitude_bits(x)), like(x, 1), kNan);
  return fn == Fn::Eq || fn == Fn::Le ? std::optional(~math::is_nan(x)) : std::nullopt;
}

Value polynomial(Value x, const std::vector<double>& coefficients) {
  Value sum = like(x, coefficients[0]);
  for (const double coefficient : std::span(coefficients).subspan(1)) sum = fma(sum, x, coefficient);
  return sum;
}

Value random(Value counter, Value stream, Value key) {
  const auto wide = [](Value word) {
    return word.builder->apply(Fn::PackWords, DType::I64, {word, like(word, 0)});
  };
  for (int round = 0; round < 10; ++round, key = key + 0x9e3779b9U) {
    const Values product = to_words({wide(counter) * 0xd256d193U}, DType::I64);
    counter = product[1] ^ key ^ std::exchange(stream, product[0]);
  }
  return counter;
}

Value is_zero(Value x) { return magnitude_top(x) == 0; }
Value is_finite(Value x) { return magnitude_top(x) < infinity_top(x); }
Value times_sign_of(Value value, Value x) { return with_top(value, top(value) ^ (top(x) & kSignBit)); }

Value quotient(Value x, Value y) {
  const Value rough = x / y;
  // A compiler that sees a quotient times its divisor may take the residual for zero.
  const Value guess = x.dtype() == DType::F32 ? with_top(rough, top(rough) | 1) : rough;
  const Value better = guess + fma(-guess, y, x) / y;
  return select(is_finite(better) & ~is_zero(rough), better, rough);
}

/// Long division: each subtraction is of numbers within a factor of two, and so is exact.
Value remainder(Value x, Value y) {
  const int point = x.dtype() == DType::F32 ? 23 : 20;
  const Value subnormal = magnitude_top(y) >> point == 0;
  const Value normal = select(subnormal, abs(y) * 0x1p60, abs(y));
  const Value defined = is_finite(x) & ~math::is_nan(y) & ~is_zero(normal);
  const Value exponent = magnitude_top(x) >> point;
  const Value steps = exponent + select(subnormal, like(exponent, 61), 1) - (top(normal) >> point);
  const auto state =
      variables({abs(x), with_top(normal, (top(normal) & ((1 << point) - 1)) | exponent << point)});
  x.builder->loop(select(defined & (abs(y) <= abs(x)), steps, 0), [&](Value) {
    const Values now = get(state);
    set(state, {select(now[1] <= now[0], now[0] - now[1], now[0]), now[1] * 0.5});
  });
  return select(defined, times_sign_of(state[0].get(), x), kNan);
}

Value is_nan(Value x) { return infinity_top(x) < magnitude_top(x); }
Value min(Value x, Value y) { return extreme(Fn::FastMin, x, y); }
Value max(Value x, Value y) { return extreme(Fn::FastMax, x, y); }

Value round_half(Value x) {
  if (const auto exact = simplify(Fn::RoundHalf, DType::F32, {x})) return *exact;
  const Value magnitude = magnitude_bits(x);
  const Value normal = (magnitude + 0xfff + (magnitude >> 13 & 1)) & ~0x1fffU;
  const Value subnormal = bits(call(Fn::Round, {abs(x) * 0x1p24}) * 0x1p-24);
  const Value finite =
      select(magnitude < 0x38800000, subnormal, select(normal < 0x47800000, normal, kInfinityBits));
  return select(math::is_nan(x), x, times_sign_of(from_bits(finite), x));
}

Value round_bfloat(Value x) {
  return from_bits(
      select(math::is_nan(x), 0x7fc00000, (bits(x) + 0x7fff + (bits(x) >> 16 & 1)) & 0xffff0000U));
}

Value sqrt(Value x) {
  const Value negative = x.dtype() == DType::F32 ? kSignBit < bits(x) : x < 0;
  return select(negative, kNan, call(Fn::Sqrt, {x}));
}

Value exp(Value x) {
  constexpr double kHigh = static_cast<float>(log2e);
  const Value power = x * kHigh;
  const Value lost = fma(x, log2e - kHigh, fma(x, kHigh, -power));
  return exp2(power) * select(magnitude_bits(x) < bits(like(x, 200)), fma(lost, ln2, 1), 1);
}

Value log(Value x) {
  const auto [exponent, fraction] = split_at_root(x);
  const Value result = fma(exponent, ln2, log_near_one(fraction));
  const Value special = select(bits(x) == kInfinityBits, x, kNan);
  return select(magnitude_bits(x) == 0, -kInfinity, select(bits(x) < kInfinityBits, result, special));
}

Value log1p(Value x) { return select(abs(x) < 0.29, log_near_one(x), log(x + 1)); }

Value tanh(Value x) {
  const Value x2 = x * x;
  const Value near = fma(
      x * x2, polynomial(x2, {-0.00662127546, 0.0213160841, -0.0539106977, 0.133331214, -0.333333321}), x);
  const Value far = 1 - 2 / (exp2(min(abs(x), like(x, 16)) * (2 * log2e)) + 1);
  return select(abs(x) < 0.55, near, times_sign_of(far, x));
}

Value erf(Value x) {
  const Value near = x * polynomial(x * x, {7.88911839e-05, -0.000802084094, 0.0051895353, -0.0268544446,
                                            0.112836002, -0.376126271, 1.12837917});
  // A fit of log2(erfc) on [1, 4]; past 4, erf rounds to 1.
  const Value tail = polynomial(call(Fn::FastMin, {abs(x), like(x, 4)}),
                                {-2.60390469e-05, 0.000569114711, -0.00570397531, 0.0353225789, -0.154654027,
                                 -0.915276271, -1.62871313, 6.50519597e-05});
  const Value is_far = magnitude_bits(x) - bits(like(x, 1)) <= kInfinityBits - bits(like(x, 1));
  return select(is_far, times_sign_of(1 - exp2(tail), x), near);
}

Value sin(Value x) { return times_sign_of(sine(x, 0), x); }
Value cos(Value x) { return sine(x, 1); }

Value pow(Value x, Value y) {
  if (!is_float(x.dtype())) return integer_power(x, y);
  const Value whole = call(Fn::Floor, {y}) == y;
  // A few multiplications give small whole powers exactly wherever a float holds them.
  const Value count = cast(call(Fn::FastMin, {abs(y), like(y, 16)}), DType::I32);
  Value product = like(x, 1);
  Value square = abs(x);
  for (int bit = 1; bit < 16; bit *= 2, square = square * square)
    product = select((count & bit) == 0, product, product * square);
  const Value magnitude = select((abs(x) == 1) & ~math::is_nan(y), 1,
                                 select(whole & (0 < y) & (y < 16), product, positive_power(abs(x), y)));
  const Value odd = whole & (call(Fn::Floor, {y * 0.5}) < y * 0.5);
  const Value result =
      select((x < 0) & is_finite(x) & ~whole, kNan, select(odd, times_sign_of(magnitude, x), magnitude));
  return select(is_zero(y) | (~math::is_nan(x) & (x == 1)), 1, result);
}

Value log_add_exp(Value a, Value b) {
  const Value larger = call(Fn::Max, {a, b});
  // The infinity that starts a sum stays out of the arithmetic, which a compiler may take to be finite.
  const Value finite = is_finite(a) & is_finite(b);
  const Value gap = abs(select(finite, a, 0) - select(finite, b, 0));
  return select(finite, larger + call(Fn::Log1p, {call(Fn::Exp, {-gap})}), larger);
}

}  // namespace treadle::kernel::math
