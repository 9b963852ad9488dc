#pragma once

#include "solvers/solvers.hpp"

namespace treadle::solvers {

/// A matrix as `basis` `form` `basis`ᵀ. The basis is orthogonal. The form is upper triangular but for blocks
/// of two on its diagonal, or for larger ones if the steps did not settle.
struct Schur {
  Value form;
  Value basis;
};
/// The greatest element of each matrix should be near 1.
Schur schur(Value a, bool with_basis);
/// A column for each of `values`, which stand in a column, in the order of the diagonal.
ops::Complex schur_vectors(Value t, const ops::Complex& values);

inline double epsilon_of(DType dtype) { return dtype == DType::F64 ? 0x1p-52 : 0x1p-23; }

}  // namespace treadle::solvers
