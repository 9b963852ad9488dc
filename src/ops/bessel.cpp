// Near zero, each is an interpolant in x^2, beside its logarithm and pole. Far out, it is one in 1 / x.
#include <cmath>
#include <complex>
#include <numbers>

#include "ops/functions.hpp"

namespace treadle::ops {
namespace {

using Real = long double;
using std::numbers::inv_pi;

constexpr Real kPi = std::numbers::pi_v<Real>;

/// Hankel's series in 1 / z, to which K(z) exp(z) sqrt(2 z / pi) tends.
std::complex<Real> hankel(int order, std::complex<Real> z) {
  std::complex<Real> sum = 1;
  std::complex<Real> term = 1;
  for (int k = 1; k < 30; ++k)
    sum += term *= static_cast<Real>(4 * order * order - (2 * k - 1) * (2 * k - 1)) / (8.0L * k * z);
  return sum;
}

/// f(x) / x^order as a function of x^2, times x^order.
Value near_zero(int order, const std::function<Real(Real)>& f, double end, Value x) {
  const Value even =
      fitted([&](Real u) { return f(std::sqrt(u)) / std::pow(std::sqrt(u), order); }, 0, end * end, x * x);
  return order == 0 ? even : even * x;
}

/// f(x) / sqrt(x), from `start` on.
Value far_out(const std::function<Real(Real)>& f, double start, Value x) {
  return fitted([&](Real t) { return f(1 / t); }, 0, 1 / start, 1 / x) / sqrt(x);
}

/// The real part of (J + iY) times `unit`, for x > 4.
Value oscillation(int order, std::complex<Real> unit, Value x) {
  const auto envelope = [&](Real v) {
    if (v > 30)
      return unit * hankel(order, {0, -v}) * std::polar(std::sqrt(2 / kPi), -kPi * (2 * order + 1) / 4);
    return unit * std::complex(std::cyl_bessel_j(order, v), std::cyl_neumann(order, v)) *
           std::polar(std::sqrt(v), -v);
  };
  return far_out([&](Real v) { return envelope(v).real(); }, 4, x) * apply(Fn::Cos, {x}) -
         far_out([&](Real v) { return envelope(v).imag(); }, 4, x) * apply(Fn::Sin, {x});
}

Value near_j(int order, Value x) {
  return near_zero(order, [&](Real v) { return std::cyl_bessel_j(order, v); }, 4, x);
}

Value with_parity(int order, Value value, Value x) {
  return order == 0 ? value : where(less(x, 0), -value, value);
}

}  // namespace

Value bessel_j(int order, Value x) {
  return with_parity(order, where(less(abs(x), 4), near_j(order, abs(x)), oscillation(order, 1, abs(x))), x);
}

Value bessel_y(int order, Value x) {
  const auto regular = [&](Real v) {
    return std::cyl_neumann(order, v) - (std::log(v) * std::cyl_bessel_j(order, v) - order / v) * 2 / kPi;
  };
  const Value near = near_zero(order, regular, 4, x) + (log(x) * near_j(order, x) - order / x) * (2 * inv_pi);
  return where(equal(x, 0), -INFINITY, where(less(x, 4), near, oscillation(order, {0, -1}, x)));
}

Value scaled_bessel_i(int order, Value x) {
  const auto scaled = [&](Real v) { return std::cyl_bessel_i(order, v) * std::exp(-v); };
  const auto far = [&](Real v) {
    return v > 30 ? hankel(order, -v).real() / std::sqrt(2 * kPi) : scaled(v) * std::sqrt(v);
  };
  const Value a = abs(x);
  const Value near = near_zero(order, [&](Real v) { return std::cyl_bessel_i(order, v); }, 2, a) * exp(-a);
  return with_parity(
      order, where(less(a, 2), near, where(less(a, 8), fitted(scaled, 2, 8, a), far_out(far, 8, a))), x);
}

Value scaled_bessel_k(int order, Value x) {
  const int sign = 2 * order - 1;
  const auto regular = [&](Real v) {
    return std::cyl_bessel_k(order, v) - sign * std::log(v) * std::cyl_bessel_i(order, v) - order / v;
  };
  const auto far = [&](Real v) {
    return v > 30 ? hankel(order, v).real() * std::sqrt(kPi / 2)
                  : std::cyl_bessel_k(order, v) * std::exp(v) * std::sqrt(v);
  };
  const Value near =
      near_zero(order, regular, 1, x) +
      log(x) * near_zero(order, [&](Real v) { return sign * std::cyl_bessel_i(order, v); }, 1, x) + order / x;
  return where(equal(x, 0), INFINITY, where(less(x, 1), near * exp(x), far_out(far, 1, x)));
}

Value airy(Value x) {
  static constexpr long double kThird = 1.0L / 3;
  static constexpr auto kPi = std::numbers::pi_v<long double>;
  const auto host = [](long double v) {
    const long double z = 2 * kThird * std::pow(std::abs(v), 1.5L);
    if (v > 0) return std::sqrt(v / 3) / kPi * std::cyl_bessel_k(kThird, z);
    return std::sqrt(-v) / 2 * (std::cyl_bessel_j(kThird, z) - std::cyl_neumann(kThird, z) / std::sqrt(3.0L));
  };
  const auto undamped = [&](long double v) { return host(v) * std::exp(2 * kThird * std::pow(v, 1.5L)); };
  const Value z = abs(x) * sqrt(abs(x)) * (2.0 / 3);
  // The asymptotic series in 1 / z: whole for the decay, and its even and odd terms for the waves.
  Value decay = like(x, 0);
  std::array waves{decay, decay};
  Value term = 1 / sqrt(sqrt(abs(x)) * std::numbers::pi);
  for (int k = 0; k < (x->dtype == DType::F64 ? 24 : 6); ++k) {
    decay = k % 2 == 0 ? decay + term : decay - term;
    waves[k % 2] = k % 4 < 2 ? waves[k % 2] + term : waves[k % 2] - term;
    term = term / z * ((6.0 * k + 1) * (6 * k + 5) / (72 * (k + 1)));
  }
  const Value phase = z - std::numbers::pi / 4;
  const Value below =
      where(less(x, -9), apply(Fn::Cos, {phase}) * waves[0] + apply(Fn::Sin, {phase}) * waves[1],
            fitted(host, -9, 1, x));
  const Value above = exp(-z) * where(less(x, 9), fitted(undamped, 1, 9, x), decay * 0.5);
  return where(is_inf(x), NAN, where(less(x, 1), below, above));
}

}  // namespace treadle::ops
