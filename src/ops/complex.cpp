#include "ops/complex.hpp"

namespace treadle::ops {

using C = Complex;

C operator+(const C& a, const C& b) { return {a.real + b.real, a.imaginary + b.imaginary}; }
C operator-(const C& a, const C& b) { return {a.real - b.real, a.imaginary - b.imaginary}; }
C operator*(const C& a, const C& b) { return times(a, b, operator*); }
C conjugate(const C& z) { return {z.real, -z.imaginary}; }
C from_real(Value x) { return {x, expand(like(x, 0), x->shape)}; }
Value modulus(const C& z) { return hypot(z.real, z.imaginary); }
Value is_zero(const C& z) { return equal(z.real, 0) & equal(z.imaginary, 0); }
Value same(const C& a, const C& b) { return equal(a.real, b.real) & equal(a.imaginary, b.imaginary); }
C either(Value condition, const C& a, const C& b) {
  return {where(condition, a.real, b.real), where(condition, a.imaginary, b.imaginary)};
}

/// Smith's form, which squares nothing.
C operator/(const C& a, const C& b) {
  const Value swaps = less(abs(b.real), abs(b.imaginary));
  const C top = either(swaps, {a.imaginary, -a.real}, a);
  const C bottom = either(swaps, {b.imaginary, -b.real}, b);
  const Value ratio = where(is_zero(b), 0, quotient(bottom.imaginary, bottom.real));
  const Value divisor = bottom.real + bottom.imaginary * ratio;
  return {quotient(top.real + top.imaginary * ratio, divisor),
          quotient(top.imaginary - top.real * ratio, divisor)};
}

C one_over(const C& z) { return from_real(like(z.real, 1)) / z; }
C polar(Value length, Value angle) {
  return {length * apply(Fn::Cos, {angle}), where(equal(angle, 0), angle, length * apply(Fn::Sin, {angle}))};
}
C exponential(const C& z) { return polar(exp(z.real), z.imaginary); }
C logarithm(const C& z) { return {log(modulus(z)), atan2(z.imaginary, z.real)}; }

C square_root(const C& z) {
  const Value large = sqrt(modulus(z) * 0.5 + abs(z.real) * 0.5);
  const Value small = where(is_zero(z), 0, abs(z.imaginary) / large * 0.5);
  const Value left = less(z.real, 0);
  return {where(left, small, large), copy_sign(where(left, large, small), z.imaginary)};
}

C unit(const C& z) {
  const Value length = where(is_zero(z), 1, modulus(z));
  return {z.real / length, z.imaginary / length};
}

}  // namespace treadle::ops
