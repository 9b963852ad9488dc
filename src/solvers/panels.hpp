// The steps of elimination within one block of columns, which are `w.first` to `w.end`, and at most `block`.
// Kernels see a matrix as a(column, row).
#pragma once

#include "solvers/workgroup.hpp"

namespace treadle::solvers {

/// Solves the block's rows of one column of `x`, with the lower triangle that `a` has there.
void substitute(Workgroup& w, const Workgroup::Matrix& a, const Workgroup::Matrix& x, Term column, bool unit,
                int block);

/// How many columns of such a matrix a workgroup's registers take, or 0 if too few to be of use.
int held_columns(Sides sides, DType dtype);
/// LU in one workgroup's registers. Rows are swapped only within the block.
void eliminate_held(Workgroup& w, const Workgroup::Matrix& a, const Workgroup::Matrix& pivots, bool pivoting,
                    int block);
/// The same in memory, for columns of any length.
void eliminate(Workgroup& w, const Workgroup::Matrix& a, const Workgroup::Matrix& pivots, bool pivoting);

/// Cholesky's columns, from `a` into `l`. Each workgroup's first `block` threads repeat the rows on the
/// diagonal, and its others have rows of their own.
void take_roots(Workgroup& w, const Workgroup::Matrix& a, const Workgroup::Matrix& l, int block);

}  // namespace treadle::solvers
