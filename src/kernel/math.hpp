// Maths functions over their whole domain, from the few operations that every target has.
// None relies on a compiler's keeping the order of additions, and NaN is found by its bits.
#pragma once

#include "kernel/builder.hpp"

namespace treadle::kernel::math {

/// `fn(x, y)` where a compiler that assumes finite values would fold it, as it does `x - x` and `x * 0`.
std::optional<Value> against_finite_math(Fn fn, Value x, Value y);

Value is_nan(Value x);
Value min(Value x, Value y);
Value max(Value x, Value y);
Value round_half(Value x);
Value round_bfloat(Value x);
Value sqrt(Value x);
Value exp(Value x);
Value log(Value x);
Value log1p(Value x);
Value tanh(Value x);
Value erf(Value x);
Value sin(Value x);
Value cos(Value x);
Value pow(Value x, Value y);

}  // namespace treadle::kernel::math
