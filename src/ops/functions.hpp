// Mathematical functions, element by element. Those of real numbers take F32 or F64.
#pragma once

#include <functional>

#include "ops/ops.hpp"

namespace treadle::ops {

// functions.cpp

/// Rounded to nearest, which `/` need not be.
inline Value quotient(Value a, Value b) { return apply(Fn::Quotient, {a, b}); }
Value trunc(Value x);
Value sign_bit(Value x);
Value copy_sign(Value x, Value sign);
Value next_after(Value x, Value towards);
/// Of floats or integers.
Value floor_divide(Value a, Value b);
/// Of integers. A count that is negative or past the width shifts everything out.
Value shift(Fn direction, Value x, Value count);

Value expm1(Value x);
Value log_add_exp(Value a, Value b);
Value hypot(Value a, Value b);
Value atan(Value x);
Value atan2(Value y, Value x);
Value asin(Value x);
Value acos(Value x);
Value sinh(Value x);
Value cosh(Value x);
Value asinh(Value x);
Value acosh(Value x);
Value atanh(Value x);
/// sin(pi x), which is exact at whole numbers.
Value sin_pi(Value x);

/// The Chebyshev interpolant of a smooth `f` on [low, high], with as many terms as the dtype of `x` needs.
Value fitted(const std::function<long double(long double)>& f, double low, double high, Value x);

// special.cpp

Value erfc(Value x);
/// erfc(x) exp(x^2).
Value erfcx(Value x);
Value erf_inverse(Value x);
/// The inverse of the standard normal distribution function.
Value normal_quantile(Value p);
Value log_gamma(Value x);
Value digamma(Value x);
/// Hurwitz's.
Value zeta(Value s, Value q);

// bessel.cpp. The order is 0 or 1.

Value bessel_j(int order, Value x);
Value bessel_y(int order, Value x);
/// I(x) exp(-|x|).
Value scaled_bessel_i(int order, Value x);
/// K(x) exp(x).
Value scaled_bessel_k(int order, Value x);
/// Ai.
Value airy(Value x);

}  // namespace treadle::ops
