#include "ops/complex.hpp"

namespace treadle::ops {

using C = Complex;

C operator+(const C& a, const C& b) { return {a.real + b.real, a.imaginary + b.imaginary}; }
C operator-(const C& a, const C& b) { return {a.real - b.real, a.imaginary - b.imaginary}; }
C operator*(const C& a, const C& b) { return times(a, b, operator*); }
C operator*(const C& z, double factor) { return {z.real * factor, z.imaginary * factor}; }
C one_minus(const C& z) { return {1 - z.real, -z.imaginary}; }
C times_i(const C& z) { return {-z.imaginary, z.real}; }
C over_i(const C& z) { return {z.imaginary, -z.real}; }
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

namespace {

/// `head`, and then the product of `a` and `b`, stored.
C after(const C& head, const C& a, const C& b, int axis) {
  const C tail = a * b;
  return C{ops::concat({head.real, tail.real}, axis), ops::concat({head.imaginary, tail.imaginary}, axis)}
      .moved(graph::packed);
}

C stretch(const C& z, int axis, int64_t start, int64_t count) {
  return z.moved([&](Value x) { return graph::slice(x, axis, start, count); });
}

}  // namespace

C product_along(const C& z, int axis) {
  const int64_t length = fixed(z.real->shape[axis]);
  if (length == 0) return from_real(ops::reduce(Reduction::Product, z.real, {axis}));
  if (length == 1) return z;
  const int64_t half = length / 2;
  return product_along(after(stretch(z, axis, half, length % 2), stretch(z, axis, 0, half),
                             stretch(z, axis, length - half, half), axis),
                       axis);
}

C running_product_along(const C& z, int axis) {
  const int64_t length = fixed(z.real->shape[axis]);
  C all = z;
  for (int64_t done = 1; done < length; done *= 2)
    all = after(stretch(all, axis, 0, done), stretch(all, axis, 0, length - done),
                stretch(all, axis, done, length - done), axis);
  return all;
}

}  // namespace treadle::ops
