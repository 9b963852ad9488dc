// The eigenvalues and eigenvectors of any real matrix, from its Schur form.
#include <cmath>

#include "ops/complex.hpp"
#include "solvers/schur.hpp"

namespace treadle::solvers {
namespace {

using namespace ops;

/// Powers of two, in a column, that bring each row near the length of its column.
Value balancing(Value a) {
  constexpr int kRounds = 8;
  Value scales = expand(like(a, 1), columns(a, 0, 1)->shape);
  for (int round = 0; round < kRounds; ++round) {
    const Value x = abs(a) * swap_last_axes(scales) / scales;
    const Value ratio =
        ops::reduce(Reduction::Sum, x, {-1}) / swap_last_axes(ops::reduce(Reduction::Sum, x, {-2}));
    // All rows move at once, so each goes half of the way.
    const Value step = magnitude(sqrt(sqrt(ratio) * 2), {-1});
    scales = where(less(0, ratio) & less(ratio, INFINITY), scales * step, scales);
  }
  return scales;
}

/// In a column, with NaN for a form that has a block of more than two.
Complex values_of(Value t) {
  const int64_t n = side_of(t);
  const auto moved = [&](Value column, int down) {
    Shape before(t->rank());
    Shape after(t->rank());
    before[t->rank() - 2] = down;
    after[t->rank() - 2] = -down;
    return pad(column, before, after, Padding::Constant, like(column, 0));
  };
  const auto beside_diagonal = [&](Value x) {
    return ops::concat({unsqueeze(diagonal(columns(x, 1, n)), {-1}),
                        expand(like(x, 0), rows(columns(x, 0, 1), 0, 1)->shape)},
                       -2);
  };
  const Value d = unsqueeze(diagonal(t), {-1});
  const Value below = beside_diagonal(swap_last_axes(t));
  const Value cross = below * beside_diagonal(t);
  const Value opens = ~equal(below, 0);
  const Value closes = ~equal(moved(below, 1), 0);
  const Value other = where(opens, moved(d, -1), moved(d, 1));
  const Value half = (d - other) * 0.5;
  const Value discriminant = apply(Fn::Fma, {half, half, where(opens, cross, moved(cross, 1))});
  const Value spread = sqrt(abs(discriminant)) * where(opens, like(t, 1), -1);
  const Value turns = (opens | closes) & less(discriminant, 0);
  const Value real = where(opens | closes, (d + other) * 0.5 + where(turns, 0, spread), d);
  const Value sound = less(ops::reduce(Reduction::Max, abs(t), {-2, -1}), INFINITY) &
                      equal(ops::reduce(Reduction::Max, cast(opens & closes, DType::I32), {-2}), 0);
  return Complex{real, where(turns, spread, 0)}.moved([&](Value x) { return where(sound, x, NAN); });
}

/// Each column with a length of 1, and with its greatest element real.
Complex normalized(const Complex& given) {
  const Value size = magnitude(modulus(given), {-2});
  const Complex z = given.moved([&](Value x) { return x / size; });
  const Value squares = z.real * z.real + z.imaginary * z.imaginary;
  const Value row = arg_top(squares, -2, 1, true);
  const Complex turned = z * conjugate(unit(z.moved([&](Value x) { return gather_elements(x, row, -2); })));
  const Value length = sqrt(ops::reduce(Reduction::Sum, squares, {-2}));
  const Value greatest = equal(places(squares, squares->rank() - 2), cast(row, DType::I64));
  return {turned.real / length, where(greatest, 0, turned.imaginary) / length};
}

}  // namespace

GeneralEigen general_eigen(Value a, bool vectors) {
  constexpr int64_t kLongestSide = 2048;
  check_value_count(side_of(a), kLongestSide);
  if (a->count() == 0) return {from_real(diagonal(a)), from_real(a)};
  const Value coarse = magnitude(a, {-2, -1});
  const Value scales = balancing(a / coarse);
  const Value balanced = a / coarse * swap_last_axes(scales) / scales;
  const Value fine = magnitude(balanced, {-2, -1});
  const Schur t = schur(balanced / fine, vectors);
  const Complex values = values_of(t.form);
  const Complex result = values.moved([&](Value x) { return squeeze(x * fine * coarse, {-1}); });
  if (!vectors) return {result, {}};
  const Value basis = where(is_nan(values.real), NAN, t.basis);
  const Complex z = schur_vectors(t.form, values).moved([&](Value x) { return matmul(basis, x) * scales; });
  // A real eigenvalue's vector has picked up roundings from the complex ones above it.
  return {result, normalized({z.real, where(equal(swap_last_axes(values.imaginary), 0), 0, z.imaginary)})};
}

}  // namespace treadle::solvers
