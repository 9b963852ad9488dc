// The transcendental functions of F64, as series. No target has an instruction for any of them.
#include <cmath>
#include <numbers>

#include "kernel/math.hpp"
#include "kernel/value.hpp"

namespace treadle::kernel::math {
namespace {

using std::numbers::ln2;

/// The polynomial whose coefficient of x^n, for n below `terms`, is `coefficient(n)`.
Value series(Value x, int terms, double (*coefficient)(int)) {
  std::vector<double> coefficients;
  while (terms-- > 0) coefficients.push_back(coefficient(terms));
  return polynomial(x, coefficients);
}

double inverse_factorial(int n) { return n < 2 ? 1 : inverse_factorial(n - 1) / n; }

Value of_words(Value low, Value high) { return from_words({low, high}, DType::F64, 1)[0]; }

Value power_of_two(Value exponent) {
  return of_words(exponent.builder->u32(0), bitcast(exponent + 1023, DType::U32) << 20);
}

/// exp(x) - 1 for |x| up to 0.35.
Value exp_less_one(Value x) {
  return x * series(x, 13, [](int n) { return inverse_factorial(n + 1); });
}

Value exp_double(Value x) {
  constexpr double kHigh = 0x1.62e42feep-1;
  const Value bounded = min(max(x, like(x, -750)), like(x, 750));
  const Value whole = call(Fn::Round, {bounded * std::numbers::log2e});
  const Value rest =
      fma(whole, static_cast<double>(kHigh - std::numbers::ln2_v<long double>), fma(whole, -kHigh, bounded));
  const Value exponent = cast(whole, DType::I32);
  // One factor goes straight into the exponent's bits, so that no compiler multiplies the two first.
  const Values words = to_words({exp_less_one(rest) + 1}, DType::F64);
  const Value scaled = of_words(words[0], words[1] + (bitcast(exponent >> 1, DType::U32) << 20));
  return select(math::is_nan(x), x, scaled * power_of_two(exponent - (exponent >> 1)));
}

/// log(1 + f) for f in [-0.3, 0.42].
Value log_near_one(Value f) {
  const Value s = f / (f + 2);
  return s * series(s * s, 11, [](int n) { return 2.0 / (2 * n + 1); });
}

Value log_double(Value x) {
  constexpr std::uint32_t kRootOfHalf = 0x3fe6a09e;
  const Value tiny = x < 0x1p-1000;
  const Values words = to_words({select(tiny, x * 0x1p100, x)}, DType::F64);
  const Value moved = words[1] - kRootOfHalf;
  const Value exponent = cast(bitcast(moved, DType::I32) >> 20, DType::F64) - select(tiny, like(x, 100), 0);
  const Value result =
      fma(exponent, ln2, log_near_one(of_words(words[0], (moved & 0xfffff) + kRootOfHalf) - 1));
  return select(is_zero(x), -INFINITY, select(x < 0, NAN, select(is_finite(x), result, x)));
}

Value tanh_double(Value x) {
  const Value twice = min(abs(x), like(x, 40)) * 2;
  const Value grown = select(twice < 0.35, exp_less_one(twice), exp_double(twice) - 1);
  return times_sign_of(grown / (grown + 2), x);
}

/// A series with no negative term. Past 6, erf rounds to 1.
Value erf_double(Value x) {
  const Value a = min(abs(x), like(x, 6));
  const auto state = variables({a, a});
  x.builder->loop(x.builder->u32(100), [&](Value n) {
    const Value term = state[0].get() * (a * a * 2) / cast(n * 2 + 3, DType::F64);
    set(state, {term, state[1].get() + term});
  });
  const Value sum = state[1].get() * exp_double(-(a * a)) * (2 * std::numbers::inv_sqrtpi);
  return times_sign_of(select(6 <= a, 1, min(sum, like(x, 1))), x);
}

/// sin(x + quarter_turns * pi / 2), with pi / 2 in three parts.
Value sine_double(Value x, int quarter_turns) {
  const Value turns = call(Fn::Round, {x * (2 * std::numbers::inv_pi)});
  Value r = x;
  for (const double part : {0x1.921fb544p0, 0x1.0b4611a6p-34, 0x1.3198a2e037073p-69})
    r = fma(turns, -part, r);
  const Value quadrant = cast(turns - call(Fn::Floor, {turns * 0.25}) * 4, DType::I32) + quarter_turns;
  const Value result =
      select((quadrant & 1) == 0, r * series(-(r * r), 9, [](int n) { return inverse_factorial(2 * n + 1); }),
             series(-(r * r), 10, [](int n) { return inverse_factorial(2 * n); }));
  return select(abs(x) < 0x1p50, select((quadrant & 2) == 0, result, -result), NAN);
}

}  // namespace

std::optional<Value> of_double(Fn fn, Value x) {
  switch (fn) {
    case Fn::Exp: return exp_double(x);
    case Fn::Exp2: {
      const Value whole = call(Fn::Round, {min(max(x, like(x, -1000)), like(x, 1000))});
      return exp_double((x - whole) * ln2) * power_of_two(cast(whole, DType::I32));
    }
    case Fn::Log: return log_double(x);
    case Fn::Log1p: return select(abs(x) < 0.29, log_near_one(x), log_double(x + 1));
    case Fn::Tanh: return tanh_double(x);
    case Fn::Erf: return erf_double(x);
    case Fn::Sin: return sine_double(x, 0);
    case Fn::Cos: return sine_double(x, 1);
    default: return std::nullopt;
  }
}

}  // namespace treadle::kernel::math
