#include "ops/functions.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

namespace treadle::ops {
namespace {

using std::numbers::ln2;
using std::numbers::pi;

Value bits_of(Value x) {
  return graph::map(Fn::Bitcast,
                    size_of(x->dtype) == 8   ? DType::I64
                    : size_of(x->dtype) == 4 ? DType::I32
                                             : DType::I16,
                    {x});
}

/// exp(|x|) / 2, which overflows no sooner than its value does.
Value half_exp(Value x) {
  const Value large = less(64, abs(x));
  const Value power = exp(where(large, abs(x) - 8, abs(x)));
  return power * where(large, like(x, std::exp(8.0) / 2), 0.5);
}

}  // namespace

Value trunc(Value x) { return where(less(x, 0), apply(Fn::Ceil, {x}), floor(x)); }

Value sign_bit(Value x) { return less(bits_of(x), 0); }

Value copy_sign(Value x, Value sign) {
  const Value magnitude = bits_of(abs(x));
  const Value top = graph::full(*x->graph, {}, Scalar::lowest(magnitude->dtype));
  return graph::map(Fn::Bitcast, x->dtype, {(magnitude & ~top) | (bits_of(sign) & top)});
}

Value next_after(Value x, Value towards) {
  // On integers in the floats' order, since a device may compare subnormals as zeros.
  const Value top = graph::full(*x->graph, {}, Scalar::lowest(bits_of(x)->dtype));
  const auto in_order = [&](Value bits) { return where(less(bits, 0), top - bits, bits); };
  const Value from = in_order(bits_of(x));
  const Value to = in_order(bits_of(towards));
  const Value next = graph::map(Fn::Bitcast, x->dtype, {in_order(where(less(from, to), from + 1, from - 1))});
  return where(is_nan(x), x, where(is_nan(towards) | equal(from, to), towards, next));
}

Value floor_divide(Value a, Value b) {
  const Value rest = apply(Fn::Rem, {a, b});
  const Value borrow = cast(where(less(b, 0), less(0, rest), less(rest, 0)), a->dtype);
  if (!is_float(a->dtype)) return a / b - borrow;
  const Value whole = apply(Fn::Round, {quotient(a - rest, b)}) - borrow;
  return where(equal(b, 0), a / b, where(equal(whole, 0), copy_sign(whole, a / b), whole));
}

Value shift(Fn direction, Value x, Value count) {
  const int width = 8 * size_of(x->dtype);
  const Value within = ~less(count, 0) & less(count, width);
  const Value shifted = apply(direction, {x, where(within, count, width - 1)});
  return direction == Fn::Shr && !is_unsigned(x->dtype) ? shifted : where(within, shifted, 0);
}

Value expm1(Value x) {
  const Value near = x * fitted([](long double v) { return std::expm1(v) / v; }, -0.5, 0.5, x);
  return where(less(abs(x), 0.5), near, exp(x) - 1);
}

Value log_add_exp(Value a, Value b) { return maximum(a, b) + log1p(exp(-where(equal(a, b), 0, abs(a - b)))); }

Value hypot(Value a, Value b) {
  const Value larger = maximum(abs(a), abs(b));
  const Value ratio = minimum(abs(a), abs(b)) / larger;
  return where(is_inf(a) | is_inf(b), INFINITY, where(equal(larger, 0), 0, larger * sqrt(1 + ratio * ratio)));
}

Value atan(Value x) {
  const Value large = less(1, abs(x));
  const Value t = where(large, 1 / abs(x), abs(x));
  const Value angle =
      t * fitted([](long double u) { return std::atan(std::sqrt(u)) / std::sqrt(u); }, 0, 1, t * t);
  return copy_sign(where(large, pi / 2 - angle, angle), x);
}

Value atan2(Value y, Value x) {
  const Value slope = where(equal(y, 0) & ~is_nan(x), 0, where(is_inf(y) & is_inf(x), 1, abs(y) / abs(x)));
  return copy_sign(where(sign_bit(x), pi - atan(slope), atan(slope)), y);
}

Value asin(Value x) { return atan(x / sqrt((1 - x) * (1 + x))); }
Value acos(Value x) { return atan(sqrt((1 - x) / (1 + x))) * 2; }

Value sinh(Value x) {
  const Value near =
      x * fitted([](long double u) { return std::sinh(std::sqrt(u)) / std::sqrt(u); }, 0, 1, x * x);
  return where(less(abs(x), 1), near, copy_sign(half_exp(x) - 0.25 / half_exp(x), x));
}

Value cosh(Value x) { return half_exp(x) + 0.25 / half_exp(x); }

Value asinh(Value x) {
  const Value a = abs(x);
  return copy_sign(where(less(0x1p27, a), log(a) + ln2, log1p(a + a * a / (1 + sqrt(1 + a * a)))), x);
}

Value acosh(Value x) {
  const Value t = x - 1;
  return where(less(0x1p27, x), log(x) + ln2, where(less(x, 1), NAN, log1p(t + sqrt(t * (t + 2)))));
}

Value atanh(Value x) { return (log1p(x) - log1p(-x)) * 0.5; }

Value sin_pi(Value x) {
  const Value whole = apply(Fn::Round, {x});
  const Value r = x - whole;
  const Value sine = r * fitted(
                             [](long double u) {
                               return std::sin(std::numbers::pi_v<long double> * std::sqrt(u)) / std::sqrt(u);
                             },
                             0, 0.25, r * r);
  return where(less(floor(whole * 0.5), whole * 0.5), -sine, sine);
}

Value fitted(const std::function<long double(long double)>& f, double low, double high, Value x) {
  constexpr int kNodes = 64;
  std::vector<long double> weights(kNodes);
  for (int node = 0; node < kNodes; ++node) {
    const long double angle = std::numbers::pi_v<long double> * (node + 0.5L) / kNodes;
    const long double t = std::cos(angle);
    const long double value = f(low + (t + 1) / 2 * (high - low)) * 2 / kNodes;
    long double before = t;
    long double now = 1;
    for (long double& weight : weights) {
      weight += value * now;
      before = std::exchange(now, 2 * t * now - before);
    }
  }
  const long double negligible =
      std::abs(std::ranges::max(weights, {}, [](long double w) { return std::abs(w); })) *
      (x->dtype == DType::F64 ? 3e-17 : 5e-9);
  while (weights.size() > 2 && std::abs(weights.back()) < negligible) weights.pop_back();
  // Clenshaw's recurrence.
  const auto weight = [&](std::size_t n) { return like(x, static_cast<double>(weights[n])); };
  const Value twice = x * (4 / (high - low)) - 2 * (high + low) / (high - low);
  Value sum = weight(weights.size() - 1);
  Value later = like(x, 0);
  for (std::size_t n = weights.size() - 2; n > 0; --n)
    later = std::exchange(sum, apply(Fn::Fma, {twice, sum, weight(n) - later}));
  return apply(Fn::Fma, {twice * 0.5, sum, weight(0) * 0.5 - later});
}

}  // namespace treadle::ops
