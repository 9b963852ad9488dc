// The rows that only complex numbers have.
#include <cmath>
#include <numbers>

#include "frontends/aten/complex.hpp"

namespace treadle::aten {
namespace {

using namespace ops;
using namespace std::numbers;
using C = Complex;
using Z = const C&;

C raised(Z z, Z w) {
  const C of_zero = from_real(where(less(0, w.real), like(w.real, 0), NAN));
  return either(is_zero(w), from_real(like(z.real, 1)),
                either(is_zero(z), of_zero, exponential(w * logarithm(z))));
}

Argument power(Call& in) {
  if (in.argument(1).imaginary == nullptr) {
    if (in.is(1, 1)) return arithmetic(2, +[](Z z) { return z; })(in);
    if (in.is(1, 2)) return arithmetic(2, +[](Z z) { return z * z; })(in);
    if (in.is(1, 3)) return arithmetic(2, +[](Z z) { return z * z * z; })(in);
  }
  return arithmetic(2, raised)(in);
}

/// With a beta of 0 the addend is not read.
Row added(Value (*multiply)(Value, Value)) {
  return [=](Call& in) {
    const DType dtype = in.promoted({0, 1, 2});
    const auto get = [&](Key key) { return operand(in, key, dtype); };
    const C product = times(get(1), get(2), multiply) * get("alpha");
    const bool alone = in.is("beta", 0) && !in.argument("beta").imaginary;
    return joined(alone ? product : product + get(0) * get("beta"), dtype);
  };
}

/// The dtype of the parts of a result, which "dtype" may choose.
DType part_dtype(const Call& in, DType otherwise) {
  check<UnsupportedError>(!in.has("dtype") || is_complex(in.integer("dtype")),
                          "complex numbers need a complex dtype");
  return in.dtype(otherwise);
}

Row spaced(bool logarithmic) {
  return [=](Call& in) {
    const DType dtype = part_dtype(in, in.default_float());
    const Sym steps = in.size("steps");
    check(!steps.is_constant() || steps.constant() >= 0, "the number of steps must not be negative");
    const C start = operand(in, "start", dtype);
    const C end = operand(in, "end", dtype);
    const C line{evenly_spaced(start.real, end.real, steps),
                 evenly_spaced(start.imaginary, end.imaginary, steps)};
    return joined(logarithmic ? raised(operand(in, "base", dtype), line) : line, dtype);
  };
}

Argument product_of_elements(Call& in) {
  const DType dtype = part_dtype(in, in[0]->dtype);
  const Integers axes = in.reduced_axes();
  C z = operand(in, 0, dtype);
  for (const int axis : normalize_axes(axes, z.real->rank())) z = product_along(z, axis);
  return joined(z.moved([&](Value x) { return in.flag("keepdim") ? x : squeeze(x, axes); }), dtype);
}

Argument running_product(Call& in) {
  const DType dtype = part_dtype(in, in[0]->dtype);
  const C z = running_product_along(operand(in, 0, dtype).moved(with_axis), in.axis("dim", in[0]));
  return joined(z.moved([&](Value x) { return ops::reshape(x, in[0]->shape); }), dtype);
}

Argument log_of_sum(Call& in) {
  const Integers axes = in.reduced_axes();
  const C z = operand(in, 0, in[0]->dtype);
  const Value largest = ops::reduce(Reduction::Max, z.real, axes);
  const Value shift = where(is_inf(largest), 0, largest);
  const C sum = polar(exp(z.real - shift), z.imaginary).moved([&](Value x) {
    return ops::reduce(Reduction::Sum, x, axes);
  });
  const C result = logarithm(sum) + from_real(shift);
  return joined(result.moved([&](Value x) { return in.flag("keepdim") ? x : squeeze(x, axes); }),
                in[0]->dtype);
}

Argument conjugated(Call& in) {
  return in.argument(0).imaginary ? arithmetic(1, conjugate)(in) : Argument(in[0]);
}

}  // namespace

Table complex_factory_table() {
  // clang-format off
  return {
      {"_conj_physical", conjugated},
      {"complex", arithmetic(2, +[](Z a, Z b) { return C{a.real, b.real}; })},
      {"conj_physical", conjugated},
      {"polar", arithmetic(2, +[](Z a, Z b) { return polar(a.real, b.real); })},
  };
  // clang-format on
}

Table complex_view_table() {
  const auto pairs = [](Call& in) {
    const C z = operand(in, 0, in[0]->dtype).moved([](Value x) { return unsqueeze(x, {-1}); });
    return narrow(ops::concat({z.real, z.imaginary}, -1), in[0]->dtype);
  };
  const auto from_pairs = [](Call& in) {
    const auto part = [&](int i) { return squeeze(ops::slice(in[0], -1, i, i + 1, 1), {-1}); };
    return joined({part(0), part(1)}, in[0]->dtype);
  };
  return {{"_conj", conjugated}, {"view_as_complex", from_pairs}, {"view_as_real", pairs}};
}

Table complex_arithmetic_table() {
  // clang-format off
  const Row product = arithmetic(2, +[](Z a, Z b) { return times(a, b, matmul); });
  return {
      {"abs", arithmetic(1, modulus)},
      {"acos", arithmetic(1, arc_cosine)},
      {"acosh", arithmetic(1, area_cosine)},
      {"add", arithmetic(2, +[](Z a, Z b, Z alpha) { return a + b * alpha; })},
      {"addbmm", added([](Value a, Value b) { return einsum("bik,bkj->ij", {a, b}); })},
      {"addcdiv", arithmetic(3, +[](Z x, Z a, Z b, Z factor) { return x + a * factor / b; })},
      {"addcmul", arithmetic(3, +[](Z x, Z a, Z b, Z factor) { return x + a * factor * b; })},
      {"addmm", added(matmul)},
      {"addmv", added(matmul)},
      {"addr", added([](Value a, Value b) { return einsum("i,j->ij", {a, b}); })},
      {"angle", arithmetic(1, +[](Z z) { return atan2(z.imaginary, z.real); })},
      {"asin", arithmetic(1, arc_sine)},
      {"asinh", arithmetic(1, +[](Z z) { return over_i(arc_sine(times_i(z))); })},
      {"atan", arithmetic(1, +[](Z z) { return over_i(area_tangent(times_i(z))); })},
      {"atanh", arithmetic(1, area_tangent)},
      {"baddbmm", added(matmul)},
      {"bmm", product},
      {"cos", arithmetic(1, +[](Z z) { return hyperbolic_cosine(times_i(z)); })},
      {"cosh", arithmetic(1, hyperbolic_cosine)},
      {"cumprod", running_product},
      {"div", arithmetic(2, +[](Z a, Z b) { return a / b; })},
      {"dot", product},
      {"eq", arithmetic(2, same)},
      {"exp", arithmetic(1, exponential)},
      {"exp2", arithmetic(1, +[](Z z) { return polar(apply(Fn::Exp2, {z.real}), z.imaginary * ln2); })},
      {"expm1", arithmetic(1, exponential_less_one)},
      {"isinf", arithmetic(1, +[](Z z) { return is_inf(z.real) | is_inf(z.imaginary); })},
      {"isnan", arithmetic(1, +[](Z z) { return is_nan(z.real) | is_nan(z.imaginary); })},
      {"lerp", arithmetic(3, +[](Z a, Z b, Z t) { return either(less(modulus(t), 0.5), a + t * (b - a), b - (b - a) * one_minus(t)); })},
      {"linspace", spaced(false)},
      {"log", arithmetic(1, logarithm)},
      {"log10", arithmetic(1, +[](Z z) { return logarithm(z) * log10e; })},
      {"log1p", arithmetic(1, logarithm_of_one_plus)},
      {"log2", arithmetic(1, +[](Z z) { return logarithm(z) * log2e; })},
      {"logspace", spaced(true)},
      {"logsumexp", log_of_sum},
      {"mm", product},
      {"mul", arithmetic(2, +[](Z a, Z b) { return a * b; })},
      {"mv", product},
      {"ne", arithmetic(2, +[](Z a, Z b) { return ~same(a, b); })},
      {"pow", power},
      {"prod", product_of_elements},
      {"reciprocal", arithmetic(1, one_over)},
      {"rsqrt", arithmetic(1, +[](Z z) { return one_over(square_root(z)); })},
      {"rsub", arithmetic(2, +[](Z a, Z b, Z alpha) { return b - a * alpha; })},
      {"sgn", arithmetic(1, unit)},
      {"sigmoid", arithmetic(1, logistic)},
      {"sigmoid_backward", arithmetic(2, +[](Z g, Z y) { return g * conjugate(y * one_minus(y)); })},
      {"silu", arithmetic(1, +[](Z z) { return z * logistic(z); })},
      {"sin", arithmetic(1, sine)},
      {"sinc", arithmetic(1, +[](Z z) { return either(is_zero(z), one_minus(z), sine(z * pi) / (z * pi)); })},
      {"sinh", arithmetic(1, hyperbolic_sine)},
      {"sqrt", arithmetic(1, square_root)},
      {"sub", arithmetic(2, +[](Z a, Z b, Z alpha) { return a - b * alpha; })},
      {"tan", arithmetic(1, +[](Z z) { return over_i(hyperbolic_tangent(times_i(z))); })},
      {"tanh", arithmetic(1, hyperbolic_tangent)},
      {"tanh_backward", arithmetic(2, +[](Z g, Z y) { return g * conjugate(one_minus(y * y)); })},
      {"vdot", arithmetic(2, +[](Z a, Z b) { return times(conjugate(a), b, matmul); })},
      {"whole_matmul", product},
  };
  // clang-format on
}

}  // namespace treadle::aten
