// Dense linear algebra on matrices of F32 or F64. A value's last two axes are a matrix, and the others are a
// batch, which may be dynamic and which broadcasts.
#pragma once

#include "ops/ops.hpp"

namespace treadle::solvers {

using graph::Value;
using graph::Values;

// matrices.cpp

struct Sides {
  int64_t rows;
  int64_t columns;
  int64_t least() const { return std::min(rows, columns); }
};
/// Throws if `a` is not matrices that these functions take.
Sides sides_of(Value a);
/// As `sides_of`, for matrices that must be square.
int64_t side_of(Value a);
/// Refuses more than `most` singular values or eigenvalues.
void check_value_count(int64_t count, int64_t most);
Shape batch_of(Value a);
/// `a` repeated for each member of the batch of `other`.
Value for_batch_of(Value a, Value other);
Value rows(Value a, int64_t first, int64_t end);
Value columns(Value a, int64_t first, int64_t end);
/// The identity, cut to these sides, for each matrix of `model`.
Value identity(Value model, Sides sides);
Value diagonal(Value a);
/// The symmetric matrix that has one triangle of `a`.
Value mirrored(Value a, bool upper);
/// What lies below the diagonal, with ones on it, in no more columns than there are rows.
Value unit_lower(Value a);
/// What lies on and above the diagonal, in no more rows than there are columns.
Value upper_part(Value a);
/// Row i of the result is row `order[i]` of `a`.
Value reordered(Value a, Value order);
/// A power of two near the greatest magnitude along `axes`. Dividing by it rounds nothing.
Value magnitude(Value a, const ops::Integers& axes);

// elimination.cpp and systems.cpp

struct Triangle {
  bool upper;
  bool unit = false;  ///< The diagonal is taken to be ones.
};
/// The x of a x = b. It reads one triangle of `a`.
Value solve_triangular(Value a, Value b, Triangle triangle);

struct Lu {
  Value factors;  ///< U, and below it L without its ones.
  Value pivots;   ///< I32. In turn, row i was swapped with row `pivots[i]`.
};
Lu lu(Value a, bool pivoting = true);
/// For each of `count` rows of L U, which row of the matrix it is.
Value row_order(Value pivots, int64_t count);
/// The x of a x = b, or of aᵀ x = b.
Value lu_solve(const Lu& a, Value b, bool transposed = false);
/// The numbers whose product is the determinant.
Value determinant_factors(const Lu& a);
/// Also of 16-bit floats.
Value determinant(Value a);
/// The L of L Lᵀ, from the lower triangle. From where `a` fails to be positive definite, the diagonal is not
/// positive.
Value cholesky(Value a);

// indefinite.cpp

/// As LAPACK's sytrf gives them for the lower triangle.
struct Ldl {
  Value factors;  ///< D, whose blocks have one row or two, and below it L without its ones.
  /// I32, from 1. Both of a block of two are negative, and name the partner of its second row.
  Value pivots;
};
/// It reads the lower triangle.
Ldl ldl(Value a);
Value ldl_solve(const Ldl& a, Value b);

// householder.cpp

/// Q is the product of the reflections I - scale v vᵀ, with each v a column of `unit_lower(factors)`.
struct Qr {
  Value factors;  ///< R is its `upper_part`.
  Value scales;
};
Qr qr(Value a);
/// Q b, or Qᵀ b.
Value reflect(const Qr& q, Value b, bool transposed = false);

// jacobi.cpp. A matrix that is not finite, or on which the rotations do not settle, gives NaN.

/// `left` diag(`values`) `right`ᵀ, with the greatest value first.
struct Svd {
  Value left;
  Value values;
  Value right;
};
/// With `full`, both matrices are square. Without `vectors`, there are only values.
Svd svd(Value a, bool full, bool vectors);

/// The least value is first, and the vectors are columns.
struct Eigen {
  Value values;
  Value vectors;
};
Eigen symmetric_eigen(Value a);

// eigen.cpp, which gives NaN likewise.

/// In no order, but that conjugates are neighbours. The vectors are columns.
struct GeneralEigen {
  ops::Complex values;
  ops::Complex vectors;
};
GeneralEigen general_eigen(Value a, bool vectors);

}  // namespace treadle::solvers
