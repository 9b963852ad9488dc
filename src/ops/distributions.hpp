// The gamma function's distributions: how likely a value is, and samples. All take F32 or F64.
#pragma once

#include "ops/functions.hpp"

namespace treadle::ops {

// incomplete_gamma.cpp

/// The logarithm of rate^k exp(-rate) / k!, for any real k >= 0. Large terms do not cancel in it.
Value log_poisson(Value k, Value rate);
/// The share of the gamma distribution of shape `a` that lies below `x`, or above it.
Value incomplete_gamma(Value a, Value x, bool above);
/// How a sample `x` of that distribution moves with `a`, at a fixed quantile. It has about three digits.
Value gamma_sample_gradient(Value a, Value x);

// distributions.cpp. `key` is as for `random_uniform`, and a parameter out of its range gives NaN.

/// The logarithm of a sample, which a small shape takes below the least float.
Value random_log_gamma(Value key, Value shape);
Value random_poisson(Value key, Value rate);
Value random_binomial(Value key, Value count, Value chance);

}  // namespace treadle::ops
