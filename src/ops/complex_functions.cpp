// The inverse functions take Kahan's forms, whose square roots carry the branch cuts.
#include "ops/complex.hpp"

namespace treadle::ops {
namespace {

using C = Complex;

C plus(const C& z, double real) { return {z.real + real, z.imaginary}; }

}  // namespace

C exponential_less_one(const C& z) {
  const Value half = apply(Fn::Sin, {z.imaginary * 0.5});
  return {polar(expm1(z.real), z.imaginary).real - 2 * half * half, exponential(z).imaginary};
}

C logarithm_of_one_plus(const C& z) {
  const auto& [x, y] = z;
  const C far = logarithm(plus(z, 1));
  return {where(less(modulus(z), 0.5), log1p(x * (2 + x) + y * y) * 0.5, far.real), far.imaginary};
}

C logistic(const C& z) {
  const Value left = less(z.real, 0);
  const C small = exponential(either(left, z, z * -1));
  return either(left, small, from_real(like(z.real, 1))) / plus(small, 1);
}

C sine(const C& z) { return over_i(hyperbolic_sine(times_i(z))); }

C hyperbolic_sine(const C& z) {
  return {polar(sinh(z.real), z.imaginary).real, polar(cosh(z.real), z.imaginary).imaginary};
}

C hyperbolic_cosine(const C& z) {
  return {polar(cosh(z.real), z.imaginary).real, polar(sinh(z.real), z.imaginary).imaginary};
}

C hyperbolic_tangent(const C& z) {
  const Value real = tanh(z.real);
  const C turn = polar(1 / cosh(z.real), z.imaginary);
  const Value divisor = real * real + turn.real * turn.real;
  return {real / divisor, turn.real * turn.imaginary / divisor};
}

C arc_sine(const C& z) {
  const C below = square_root(one_minus(z));
  const C above = square_root(plus(z, 1));
  return {atan2(z.real, (below * above).real), asinh((conjugate(below) * above).imaginary)};
}

C arc_cosine(const C& z) {
  const C below = square_root(one_minus(z));
  const C above = square_root(plus(z, 1));
  return {2 * atan2(below.real, above.real), asinh((conjugate(above) * below).imaginary)};
}

C area_cosine(const C& z) {
  const C angle = arc_cosine(z);
  return {abs(angle.imaginary), copy_sign(angle.real, z.imaginary)};
}

C area_tangent(const C& z) {
  const Value x = abs(z.real);
  const Value y = z.imaginary;
  const Value distance = hypot(1 - x, y);
  return {copy_sign(log1p(x / distance * 4 / distance) * 0.25, z.real),
          atan2(2 * y, (1 - x) * (1 + x) - y * y) * 0.5};
}

}  // namespace treadle::ops
