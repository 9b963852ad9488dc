#pragma once

#include <treadle/error.hpp>

#include "kernel/builder.hpp"

namespace treadle::kernel {

/// A function of the op library, on F32 or F64 values, by its name in C: acos, acosh, asin, asinh, atan,
/// atan2, atanh, copysign, cosh, erfc, expm1, hypot, lgamma, nextafter, sinh, sinpi or trunc. Nothing for
/// another name.
TREADLE_API std::optional<Value> real_function(std::string_view name, const Values& arguments);

}  // namespace treadle::kernel
