// Arithmetic on complex numbers that have both parts, of F32 or F64.
#pragma once

#include "ops/functions.hpp"

namespace treadle::ops {

Complex operator+(const Complex& a, const Complex& b);
Complex operator-(const Complex& a, const Complex& b);
Complex operator*(const Complex& a, const Complex& b);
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

}  // namespace treadle::ops
