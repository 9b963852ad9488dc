// The error and gamma functions and their kin, as interpolants of the host's functions.
#include <cmath>
#include <numbers>

#include "ops/functions.hpp"

namespace treadle::ops {
namespace {

using Real = long double;
using std::numbers::pi;

/// B(2k) for k from 1.
constexpr std::array kBernoulli{1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                5.0 / 66, -691.0 / 2730, 7.0 / 6,  -3617.0 / 510};

Real host_erfcx(Real x) {
  if (x < 50) return std::erfc(x) * std::exp(x * x);
  Real fraction = x;
  for (int n = 12; n > 0; --n) fraction = x + n / (2 * fraction);
  return std::numbers::inv_sqrtpi_v<Real> / fraction;
}

/// Where a rising function reaches `value`, between 0 and 30.
Real solve(Real (*rising)(Real), Real value) {
  Real low = 0;
  Real step = 30;
  for (int halving = 0; halving < 75; ++halving) low += rising(low + (step /= 2)) < value ? step : 0;
  return low;
}

Value positive_erfcx(Value x) {
  const auto smooth = [](Real t) { return host_erfcx(3 / t - 3) / t; };
  const Value t = 3 / (x + 3);
  return fitted(smooth, 0, 1, t) * t;
}

/// exp(sign x^2), with the square's rounding error kept out of the exponent.
Value exp_square(Value x, double sign) {
  const Value a = minimum(abs(x), like(x, 30));
  const Value high = floor(a * 128) * (1.0 / 128);
  return exp(high * high * sign) * exp((a - high) * (a + high) * sign);
}

/// The x >= 0 at which erf is `value`, and erfc is `complement`.
Value invert_erf(Value value, Value complement) {
  const auto central = [](Real u) {
    return solve([](Real x) { return std::erf(x); }, std::sqrt(u)) / std::sqrt(u);
  };
  const auto tail = [](Real s) {
    return solve([](Real x) { return -std::log(std::erfc(x)); }, std::exp(s)) / std::exp(s / 2);
  };
  const Value depth = -log(complement);
  const Value far =
      sqrt(depth) * fitted(tail, 0, std::log(value->dtype == DType::F64 ? 745 : 104), log(depth));
  return where(less(value, 0.64), value * fitted(central, 0, 0.41, value * value),
               where(equal(complement, 0), INFINITY, far));
}

/// Euler and Maclaurin's sum, for q > 0.
Value positive_zeta(Value s, Value q) {
  const int direct = q->dtype == DType::F64 ? 12 : 6;
  const auto power = [&](Value base) { return apply(Fn::Pow, {base, -s}); };
  Shape shape = (s + q)->shape;
  shape.emplace_back(direct);
  const Value steps = graph::positions(*q->graph, q->dtype, shape, axes_of(shape).back());
  const Value terms = apply(Fn::Pow, {unsqueeze(q, {-1}) + steps, -unsqueeze(s, {-1})});
  const Value end = q + direct;
  Value rest = end / (s - 1) + 0.5;
  Value factor = s / (end * 2);
  for (int k = 1; k <= std::ssize(kBernoulli); ++k) {
    rest = rest + factor * kBernoulli[k - 1];
    factor = factor * (s + (2 * k - 1)) * (s + 2 * k) / (end * end * ((2 * k + 1) * (2 * k + 2)));
  }
  return squeeze(ops::reduce(Reduction::Sum, terms, {-1}), {-1}) +
         where(equal(power(end), 0), 0, power(end) * rest);
}

}  // namespace

Value erfc(Value x) {
  const Value tail = positive_erfcx(abs(x)) * exp_square(x, -1);
  return where(less(x, 0), 2 - tail, tail);
}

Value erfcx(Value x) {
  return where(less(x, 0), exp_square(x, 1) * 2 - positive_erfcx(abs(x)), positive_erfcx(abs(x)));
}

Value erf_inverse(Value x) { return copy_sign(invert_erf(abs(x), 1 - abs(x)), x); }

Value normal_quantile(Value p) {
  return copy_sign(invert_erf(abs(p * 2 - 1), minimum(p, 1 - p) * 2) * std::numbers::sqrt2, p - 0.5);
}

Value log_gamma(Value x) {
  const auto between_zeros = [](Real v) { return std::lgamma(v) / ((v - 1) * (v - 2)); };
  const auto stirling = [](Real t) { return std::lgamma(1 / t) - (1 / t - 0.5L) * (-std::log(t) - 1); };
  const Value a = abs(x);
  const Value small = less(a, 1);
  const Value near =
      where(small, a * (a - 1), (a - 1) * (a - 2)) * fitted(between_zeros, 1, 4, where(small, a + 1, a)) -
      where(small, log(a), 0);
  const Value far = (a - 0.5) * (log(a) - 1) + fitted(stirling, 1.0 / 64, 0.25, 1 / a);
  const Value farthest = (a - 0.5) * (log(a) - 1) + (std::log(2 * pi) - 1) / 2 +
                         (1.0 / 12 - (1.0 / 360 - 1.0 / 1260 / (a * a)) / (a * a)) / a;
  const Value positive = where(less(a, 4), near, where(less(a, 64), far, farthest));
  const Value reflected = std::log(pi) - log(abs(sin_pi(a))) - log(a) - positive;
  return where(is_inf(x), INFINITY, where(less(x, 0), reflected, positive));
}

Value digamma(Value x) {
  const int steps = x->dtype == DType::F64 ? 10 : 4;
  const Value a = where(less(x, 0), 1 - x, x);
  const Value inverse_square = 1 / ((a + steps) * (a + steps));
  Value series = like(x, 0);
  for (int k = std::ssize(kBernoulli); k > 0; --k)
    series = (series + kBernoulli[k - 1] / (2 * k)) * inverse_square;
  Value sum = log(a + steps) - 0.5 / (a + steps) - series;
  for (int k = steps - 1; k > 0; --k) sum = sum - 1 / (a + k);
  sum = sum - 1 / a;
  const Value r = x - apply(Fn::Round, {x});
  return where(less(x, 0), where(equal(r, 0), NAN, sum - sin_pi(0.5 - abs(r)) * pi / sin_pi(r)), sum);
}

Value zeta(Value s, Value q) {
  // The terms before q + k turns positive are those of the mirrored sum, times the sign of (-1)^s.
  const Value fraction = q - floor(q);
  const Value mirrored = positive_zeta(s, 1 - fraction) - positive_zeta(s, 1 - q);
  const Value sum = positive_zeta(s, where(less(0, q), q, fraction));
  const Value signs = where(less(floor(s * 0.5), s * 0.5), like(s, -1), 1);
  const Value below_zero =
      where(equal(fraction, 0), INFINITY, where(less(floor(s), s), NAN, sum + mirrored * signs));
  return where(equal(s, 1), INFINITY, where(less(s, 1), NAN, where(less(0, q), sum, below_zero)));
}

}  // namespace treadle::ops
