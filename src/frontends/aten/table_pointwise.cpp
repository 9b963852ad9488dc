// Arithmetic, comparisons and mathematical functions.
#include <cmath>
#include <numbers>

#include "frontends/aten/pointwise.hpp"
#include "graph/fold.hpp"
#include "ops/distributions.hpp"

namespace treadle::aten {
namespace {

using namespace ops;
using enum Gives;
using std::numbers::log2e;
using V = Value;

bool is(V x, double number) {
  const auto known = graph::uniform_value(x);
  return known && known->is(number) && x->rank() == 0;
}

V times(V x, V factor) { return is(factor, 1) ? x : x * factor; }

template <Fn Which, class... Args>
V plain(Args... x) {
  return apply(Which, {x...});
}

template <Fn Which>
V rounded(V x) {
  return is_float(x->dtype) ? apply(Which, {x}) : x;
}

V truncated(V x) { return is_float(x->dtype) ? trunc(x) : x; }
V truth(V x) { return cast(x, DType::Bool); }
V nan_in(V x) { return is_float(x->dtype) ? is_nan(x) : less(x, x); }
V infinite(V x, bool negative, bool positive) {
  return is_float(x->dtype) ? is_inf(x, negative, positive) : less(x, x);
}
V at_most(V a, V b) { return apply(Fn::Le, {a, b}); }
V signum(V x) { return cast(less(0, x), x->dtype) - cast(less(x, 0), x->dtype); }
V times_or_zero(V x, V logarithm, V y) { return where(equal(x, 0) & ~is_nan(y), 0, x * logarithm); }

/// The root of a square is exact, whatever the device's precision.
V root(V x) {
  const V whole = apply(Fn::Round, {sqrt(x)});
  return where(equal(whole * whole, x), whole, sqrt(x));
}

/// The logarithm of a power of the base is exact.
template <int Base>
V logarithm(V x) {
  const V rough = log(x) * (1 / std::log(Base));
  const V whole = apply(Fn::Round, {rough});
  return where(
      equal(apply(Base == 2 ? Fn::Exp2 : Fn::Pow, Base == 2 ? Values{whole} : Values{like(x, Base), whole}),
            x),
      whole, rough);
}

V power(V x, V y) {
  if (is(y, 0.5) || is(y, -0.5)) return is(y, 0.5) ? root(x) : 1 / sqrt(x);
  return is(y, -2) && is_float(x->dtype) ? 1 / (x * x) : pow(x, y);
}

Argument divide(Call& in) {
  const std::string& mode = in.text("rounding_mode");
  if (mode.empty()) return real(quotient)(in);
  check(mode == "floor" || mode == "trunc", "rounding_mode must be 'floor', 'trunc' or None, not '{}'", mode);
  const auto towards_zero = +[](V a, V b) { return is_float(a->dtype) ? trunc(quotient(a, b)) : a / b; };
  return pointwise(Same, 2, mode == "floor" ? floor_divide : towards_zero)(in);
}

Argument round_to(Call& in) {
  const double decimals = in.real("decimals", 0);
  return map_pointwise(in, Same, 1, 1, [&](const Values& x) {
    const V unit = like(x[0], std::pow(10, std::abs(decimals)));
    if (decimals == 0) return rounded<Fn::Round>(x[0]);
    return decimals > 0 ? quotient(rounded<Fn::Round>(x[0] * unit), unit)
                        : rounded<Fn::Round>(quotient(x[0], unit)) * unit;
  });
}

Argument select(Call& in) {
  const DType dtype = in.promoted({1, 2});
  const V result = where(truth(in[0]), in.as(1, dtype), in.as(2, dtype));
  for (const int i : {2, 1, 0}) {
    if (in.argument(i).tensor && in[i]->shape == result->shape) in.follow(in.argument(i));
  }
  return result;
}

Argument masked_fill(Call& in) {
  in.follow(in.argument(0));
  return where(in[1], in.as(2, in[0]->dtype), in[0]);
}

Argument nan_to_num(Call& in) {
  const V x = in[0];
  in.follow(in.argument(0));
  if (!is_float(x->dtype)) return x;
  const double most = x->dtype == DType::F16    ? 65504
                      : x->dtype == DType::BF16 ? 0x1.fep127
                      : x->dtype == DType::F32  ? 0x1.fffffep127
                                                : 0x1.fffffffffffffp1023;
  const auto given = [&](Key key, double otherwise) {
    return in.has(key) ? in.as(key, x->dtype) : like(x, otherwise);
  };
  return where(is_nan(x), given("nan", 0),
               where(is_inf(x), where(less(x, 0), given("neginf", -most), given("posinf", most)), x));
}

Argument polygamma(Call& in) {
  const double n = in.real(0);
  check(n >= 0, "the order must not be negative, not {}", n);
  const DType dtype = in.floating(in[1]->dtype);
  const V x = in.as(1, computed_as(dtype));
  return narrow(n == 0 ? digamma(x) : zeta(like(x, n + 1), x) * (std::tgamma(n + 1) * std::pow(-1, n + 1)),
                dtype);
}

V log_normal_cdf(V x) {
  const V t = x * (std::numbers::sqrt2 / 2);
  return where(less(x, -1), log(erfcx(-t) * 0.5) - t * t, log1p(erfc(t) * -0.5));
}

template <V (*Function)(int, V), int Order>
V of_order(V x) {
  return Function(Order, x);
}

V bessel_i(int order, V x) { return scaled_bessel_i(order, x) * exp(abs(x)); }
V bessel_k(int order, V x) { return scaled_bessel_k(order, x) * exp(-x); }
V sinc(V x) { return where(equal(x, 0), 1, sin_pi(x) / (x * std::numbers::pi)); }

}  // namespace

Table pointwise_table() {
  const Row shift_left = pointwise(Same, 2, +[](V a, V b) { return shift(Fn::Shl, a, b); });
  const Row shift_right = pointwise(Same, 2, +[](V a, V b) { return shift(Fn::Shr, a, b); });
  // clang-format off
  return {
      {"__lshift__", shift_left},
      {"__rshift__", shift_right},
      {"_standard_gamma_grad", real(gamma_sample_gradient)},
      {"abs", pointwise(Same, 1, plain<Fn::Abs, V>)},
      {"acos", real<V>(acos)},
      {"acosh", real<V>(acosh)},
      {"add", pointwise(Same, 2, +[](V a, V b, V alpha) { return a + times(b, alpha); })},
      {"addcdiv", pointwise(Float, 3, +[](V x, V a, V b, V factor) { return x + times(a, factor) / b; })},
      {"addcmul", pointwise(Same, 3, +[](V x, V a, V b, V factor) { return x + times(a, factor) * b; })},
      {"angle", real(+[](V x) { return where(is_nan(x), x, cast(less(x, 0), x->dtype) * std::numbers::pi); })},
      {"asin", real<V>(asin)},
      {"asinh", real<V>(asinh)},
      {"atan", real<V>(atan)},
      {"atan2", real<V, V>(atan2)},
      {"atanh", real<V>(atanh)},
      {"bitwise_and", pointwise(Bits, 2, plain<Fn::And, V, V>)},
      {"bitwise_left_shift", shift_left},
      {"bitwise_not", pointwise(Bits, 1, plain<Fn::Not, V>)},
      {"bitwise_or", pointwise(Bits, 2, plain<Fn::Or, V, V>)},
      {"bitwise_right_shift", shift_right},
      {"bitwise_xor", pointwise(Bits, 2, plain<Fn::Xor, V, V>)},
      {"ceil", pointwise(Same, 1, rounded<Fn::Ceil>)},
      {"clamp", pointwise(Same, 3, clip)},
      {"clamp_max", pointwise(Same, 2, minimum)},
      {"clamp_min", pointwise(Same, 2, maximum)},
      {"copysign", real(copy_sign)},
      {"cos", real(plain<Fn::Cos, V>)},
      {"cosh", real<V>(cosh)},
      {"digamma", real(digamma)},
      {"div", divide},
      {"eq", pointwise(Truth, 2, plain<Fn::Eq, V, V>)},
      {"erf", real(plain<Fn::Erf, V>)},
      {"erfc", real<V>(erfc)},
      {"erfinv", real(erf_inverse)},
      {"exp", real<V>(exp)},
      {"exp2", real(plain<Fn::Exp2, V>)},
      {"expm1", real<V>(expm1)},
      {"floor", pointwise(Same, 1, rounded<Fn::Floor>)},
      {"floor_divide", pointwise(Same, 2, floor_divide)},
      {"fmax", pointwise(Same, 2, +[](V a, V b) { return where(nan_in(a), b, where(nan_in(b), a, maximum(a, b))); })},
      {"fmin", pointwise(Same, 2, +[](V a, V b) { return where(nan_in(a), b, where(nan_in(b), a, minimum(a, b))); })},
      {"fmod", pointwise(Same, 2, plain<Fn::Rem, V, V>)},
      {"frac", pointwise(Same, 1, +[](V x) { return x - trunc(x); })},
      {"ge", pointwise(Truth, 2, +[](V a, V b) { return at_most(b, a); })},
      {"gt", pointwise(Truth, 2, +[](V a, V b) { return less(b, a); })},
      {"hypot", real<V, V>(hypot)},
      {"i0", real(of_order<bessel_i, 0>)},
      {"igamma", real(+[](V a, V x) { return incomplete_gamma(a, x, false); })},
      {"igammac", real(+[](V a, V x) { return incomplete_gamma(a, x, true); })},
      {"isinf", pointwise(Truth, 1, +[](V x) { return infinite(x, true, true); })},
      {"isnan", pointwise(Truth, 1, nan_in)},
      {"isneginf", pointwise(Truth, 1, +[](V x) { return infinite(x, true, false); })},
      {"isposinf", pointwise(Truth, 1, +[](V x) { return infinite(x, false, true); })},
      {"le", pointwise(Truth, 2, at_most)},
      {"lerp", pointwise(Same, 3, +[](V a, V b, V t) { return where(less(abs(t), 0.5), a + t * (b - a), b - (b - a) * (1 - t)); })},
      {"lgamma", real(log_gamma)},
      {"log", real<V>(log)},
      {"log10", real(logarithm<10>)},
      {"log1p", real<V>(log1p)},
      {"log2", real(logarithm<2>)},
      {"logaddexp", real(log_add_exp)},
      {"logaddexp2", real(+[](V a, V b) { return maximum(a, b) + log1p(plain<Fn::Exp2>(-where(equal(a, b), 0, abs(a - b)))) * log2e; })},
      {"logical_and", pointwise(Truth, 2, +[](V a, V b) { return truth(a) & truth(b); })},
      {"logical_not", pointwise(Truth, 1, +[](V x) { return ~truth(x); })},
      {"logical_or", pointwise(Truth, 2, +[](V a, V b) { return truth(a) | truth(b); })},
      {"logical_xor", pointwise(Truth, 2, +[](V a, V b) { return plain<Fn::Xor>(truth(a), truth(b)); })},
      {"lt", pointwise(Truth, 2, plain<Fn::Lt, V, V>)},
      {"masked_fill", masked_fill},
      {"maximum", pointwise(Same, 2, maximum)},
      {"minimum", pointwise(Same, 2, minimum)},
      {"mul", pointwise(Same, 2, plain<Fn::Mul, V, V>)},
      {"nan_to_num", nan_to_num},
      {"ne", pointwise(Truth, 2, +[](V a, V b) { return ~equal(a, b); })},
      {"neg", pointwise(Bits, 1, plain<Fn::Neg, V>)},
      {"nextafter", pointwise(Bits, 2, next_after)},
      {"polygamma", polygamma},
      {"pow", pointwise(Same, 2, power)},
      {"reciprocal", real(+[](V x) { return quotient(like(x, 1), x); })},
      {"remainder", pointwise(Same, 2, modulo)},
      {"round", round_to},
      {"rsqrt", real(+[](V x) { return 1 / sqrt(x); })},
      {"rsub", pointwise(Same, 2, +[](V a, V b, V alpha) { return b - times(a, alpha); })},
      {"sgn", pointwise(Same, 1, signum)},
      {"sign", pointwise(Same, 1, signum)},
      {"signbit", pointwise(Truth, 1, +[](V x) { return is_float(x->dtype) ? sign_bit(x) : less(x, 0); })},
      {"sin", real(plain<Fn::Sin, V>)},
      {"sinc", real(sinc)},
      {"sinh", real<V>(sinh)},
      {"special_airy_ai", real(airy)},
      {"special_bessel_j0", real(of_order<bessel_j, 0>)},
      {"special_bessel_j1", real(of_order<bessel_j, 1>)},
      {"special_bessel_y0", real(of_order<bessel_y, 0>)},
      {"special_bessel_y1", real(of_order<bessel_y, 1>)},
      {"special_entr", real(+[](V x) { return where(less(x, 0), -INFINITY, -times_or_zero(x, log(x), x)); })},
      {"special_erfcx", real(erfcx)},
      {"special_i0e", real(of_order<scaled_bessel_i, 0>)},
      {"special_i1", real(of_order<bessel_i, 1>)},
      {"special_i1e", real(of_order<scaled_bessel_i, 1>)},
      {"special_log_ndtr", real(log_normal_cdf)},
      {"special_modified_bessel_i0", real(of_order<bessel_i, 0>)},
      {"special_modified_bessel_i1", real(of_order<bessel_i, 1>)},
      {"special_modified_bessel_k0", real(of_order<bessel_k, 0>)},
      {"special_modified_bessel_k1", real(of_order<bessel_k, 1>)},
      {"special_ndtri", real(normal_quantile)},
      {"special_scaled_modified_bessel_k0", real(of_order<scaled_bessel_k, 0>)},
      {"special_scaled_modified_bessel_k1", real(of_order<scaled_bessel_k, 1>)},
      {"special_spherical_bessel_j0", real(+[](V x) { return where(is_inf(x), 0, where(equal(x, 0), 1, plain<Fn::Sin>(x) / x)); })},
      {"special_xlog1py", real(+[](V x, V y) { return times_or_zero(x, log1p(y), y); })},
      {"special_zeta", real(zeta)},
      {"sqrt", real(root)},
      {"sub", pointwise(Same, 2, +[](V a, V b, V alpha) { return a - times(b, alpha); })},
      {"tan", real(+[](V x) { return plain<Fn::Sin>(x) / plain<Fn::Cos>(x); })},
      {"tanh", real<V>(tanh)},
      {"trunc", pointwise(Same, 1, truncated)},
      {"where", select},
      {"xlogy", real(+[](V x, V y) { return times_or_zero(x, log(y), y); })},
  };
  // clang-format on
}

}  // namespace treadle::aten
