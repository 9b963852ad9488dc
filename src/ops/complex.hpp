// Arithmetic on complex numbers that have both parts, of F32 or F64.
#pragma once

#include "ops/functions.hpp"

namespace treadle::ops {

Complex operator+(const Complex& a, const Complex& b);
Complex operator-(const Complex& a, const Complex& b);
Complex operator*(const Complex& a, const Complex& b);
Complex operator*(const Complex& z, double factor);
Complex one_minus(const Complex& z);
Complex times_i(const Complex& z);
Complex over_i(const Complex& z);
Complex conjugate(const Complex& z);
Complex from_real(Value x);
Value modulus(const Complex& z);
Value is_zero(const Complex& z);
Value same(const Complex& a, const Complex& b);
Complex either(Value condition, const Complex& a, const Complex& b);
Complex operator/(const Complex& a, const Complex& b);
Complex one_over(const Complex& z);
Complex polar(Value length, Value angle);
Complex exponential(const Complex& z);
Complex logarithm(const Complex& z);
Complex square_root(const Complex& z);
/// Its direction, or zero.
Complex unit(const Complex& z);

/// These need a fixed length. The first keeps the axis, with extent 1.
Complex product_along(const Complex& z, int axis);
Complex running_product_along(const Complex& z, int axis);

// complex_functions.cpp. On a branch cut, the sign of a zero chooses the side.

Complex exponential_less_one(const Complex& z);
Complex logarithm_of_one_plus(const Complex& z);
Complex logistic(const Complex& z);
Complex sine(const Complex& z);
Complex hyperbolic_sine(const Complex& z);
Complex hyperbolic_cosine(const Complex& z);
Complex hyperbolic_tangent(const Complex& z);
Complex arc_sine(const Complex& z);
Complex arc_cosine(const Complex& z);
/// The inverses of the hyperbolic cosine and tangent.
Complex area_cosine(const Complex& z);
Complex area_tangent(const Complex& z);

}  // namespace treadle::ops
