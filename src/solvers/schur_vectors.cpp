// The eigenvectors of a Schur form.
#include "solvers/schur.hpp"
#include "solvers/workgroup.hpp"

namespace treadle::solvers {
namespace {

using Matrix = Workgroup::Matrix;
using ops::Complex;

struct ComplexTerm {
  Term real;
  Term imaginary;

  Term size() const { return abs(real) + abs(imaginary); }
  ComplexTerm operator-(ComplexTerm z) const { return {real - z.real, imaginary - z.imaginary}; }
  ComplexTerm operator*(Term x) const { return {real * x, imaginary * x}; }
  ComplexTerm operator*(ComplexTerm z) const {
    return {real * z.real - imaginary * z.imaginary, real * z.imaginary + imaginary * z.real};
  }
};

ComplexTerm as_complex(Term x) { return {x, like(x, 0)}; }
ComplexTerm either(Term condition, ComplexTerm a, ComplexTerm b) {
  return {select(condition, a.real, b.real), select(condition, a.imaginary, b.imaginary)};
}

/// Each thread solves (T - λ) x = 0 for one eigenvalue, from the last row up.
class Substitution : public ForEach {
 public:
  /// `values` has the real parts, then the imaginary ones. `vectors` has each element's two parts side by
  /// side.
  Substitution(Value& form, Value& values, Value& vectors)
      : ForEach("find_eigenvectors", side_of(form)),
        t_(matrix(form)),
        values_(matrix(values)),
        x_(matrix(vectors)) {
    when(exists, [&] {
      loop(end - first, [&](Term turn) {
        const Term row = end - 1 - turn;
        const Term top = select(joined(row), row - 1, row);
        when(~joined(row + 1) & (top <= own), [&] {
          when(own <= row, [&] { start(top, row); });
          when(row < own, [&] { solve(top, row); });
        });
      });
    });
  }

 private:
  Term joined(Term row) const {
    const Term inside = (0 < row) & (row < t_.width);
    return inside & ~(t_(select(inside, row, 0), select(inside, row - 1, 0)) == 0);
  }
  ComplexTerm value(Term i) const { return {values_(like(i, 0), i), values_(like(i, 1), i)}; }
  ComplexTerm element(Term i) const { return {x_(i, own * 2), x_(i, own * 2 + 1)}; }
  void set(Term i, ComplexTerm z) const {
    x_.set(i, own * 2, z.real);
    x_.set(i, own * 2 + 1, z.imaginary);
  }
  ComplexTerm shifted(Term i) const { return as_complex(t_(i, i)) - value(own); }

  /// An eigenvector of the eigenvalue's own block.
  void start(Term top, Term row) {
    const Term by_top = shifted(row).size() + abs(t_(row, top)) < shifted(top).size() + abs(t_(top, row));
    const ComplexTerm upper = either(by_top, as_complex(t_(top, row)), shifted(row));
    const ComplexTerm lower = either(by_top, shifted(top), as_complex(t_(row, top)));
    const Term scale = 1 / (upper.size() + lower.size());
    set(row, lower * -scale);
    set(top, either(top < row, upper * scale, as_complex(like(scale, 1))));
  }

  /// One over a pivot, which counts as at least a rounding of the eigenvalue.
  ComplexTerm inverse(ComplexTerm pivot) const {
    const Term rounding = greatest(value(own).size(), epsilon_of(t_.dtype)) * epsilon_of(t_.dtype);
    const ComplexTerm z = either(pivot.size() < rounding, as_complex(rounding), pivot);
    const ComplexTerm unit = z * (1 / z.size());
    return ComplexTerm{unit.real, -unit.imaginary} *
           (1 / (unit.real * z.real + unit.imaginary * z.imaginary));
  }

  void solve(Term top, Term row) {
    const Term before = least(own + 2, t_.width);
    const Term zero = constant(Scalar::of_float(t_.dtype, 0));
    const Terms sums = dot(along(row + 1, before, 1, t_.width), Terms(4, zero), [&](Term j) {
      const ComplexTerm z = element(j);
      return Terms{-t_(top, j), z.real, -t_(top, j), z.imaginary,
                   -t_(row, j), z.real, -t_(row, j), z.imaginary};
    });
    // The two equations of a block, the pivot's first.
    std::array a{shifted(top), as_complex(t_(top, row)), ComplexTerm{sums[0], sums[1]}};
    std::array b{as_complex(t_(row, top)), shifted(row), ComplexTerm{sums[2], sums[3]}};
    const Term swaps = (top < row) & (a[0].size() < b[0].size());
    for (int i = 0; i < 3; ++i)
      std::tie(a[i], b[i]) = std::pair(either(swaps, b[i], a[i]), either(swaps, a[i], b[i]));
    const ComplexTerm factor = b[0] * inverse(a[0]);
    const ComplexTerm lower =
        either(top < row, (b[2] - factor * a[2]) * inverse(b[1] - factor * a[1]), as_complex(zero));
    set(row, lower);
    set(top, (a[2] - a[1] * lower) * inverse(a[0]));
    // Repeated eigenvalues make a vector grow at each row.
    const Term size = element(top).size() + element(row).size();
    each(top, select(16 < size, before, 0), 1, [&](Term j) { set(j, element(j) * (1 / size)); });
  }

  Matrix t_;
  Matrix values_;
  Matrix x_;
};

}  // namespace

Complex schur_vectors(Value t, const Complex& values) {
  const int64_t n = side_of(t);
  Shape wide = t->shape;
  wide.back() = 2 * n;
  Value form = graph::own_copy(t);
  Value parts = by_columns(ops::concat({values.real, values.imaginary}, -1));
  Value vectors = graph::own_copy(ops::expand(ops::like(t, 0), wide));
  Substitution w(form, parts, vectors);
  for (int64_t end = n; end > 0; end -= kBlock) w.launch(std::max<int64_t>(end - kBlock, 0), end);
  return {ops::slice(vectors, -1, 0, 2 * n, 2), ops::slice(vectors, -1, 1, 2 * n, 2)};
}

}  // namespace treadle::solvers
