// Maths functions over their whole domain, from the few operations that every target has.
// None relies on a compiler's keeping the order of additions, and NaN is found by its bits.
#pragma once

#include "kernel/builder.hpp"

namespace treadle::kernel::math {

/// `fn(x, y)` where a compiler that assumes finite values would fold it, as it does `x - x` and `x * 0`.
std::optional<Value> against_finite_math(Fn fn, Value x, Value y);

/// The transcendental functions of one F64.
std::optional<Value> of_double(Fn fn, Value x);

/// Coefficients go from the highest power down.
Value polynomial(Value x, const std::vector<double>& coefficients);

/// Philox 2x32 with ten rounds, of which this is the first word.
Value random(Value counter, Value stream, Value key);

// These take F32 and F64.
Value is_zero(Value x);
Value is_finite(Value x);
Value times_sign_of(Value value, Value x);
Value quotient(Value x, Value y);
Value remainder(Value x, Value y);
Value is_nan(Value x);
Value min(Value x, Value y);
Value max(Value x, Value y);
Value sqrt(Value x);
Value pow(Value x, Value y);

// These take F32.
Value round_half(Value x);
Value round_bfloat(Value x);
Value exp(Value x);
Value log(Value x);
Value log1p(Value x);
Value tanh(Value x);
Value erf(Value x);
Value sin(Value x);
Value cos(Value x);

/// log(exp(a) + exp(b)).
Value log_add_exp(Value a, Value b);

}  // namespace treadle::kernel::math
