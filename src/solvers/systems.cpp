// What follows from LU factors.
#include "base/check.hpp"
#include "solvers/solvers.hpp"

namespace treadle::solvers {

using namespace ops;

Value lu_solve(const Lu& a, Value b, bool transposed) {
  const int64_t n = side_of(a.factors);
  check(sides_of(b).rows == n, "cannot solve {} for {}", shape_text(a.factors->shape), shape_text(b->shape));
  const Value order = row_order(a.pivots, n);
  const Value factors = transposed ? swap_last_axes(a.factors) : a.factors;
  const Value y =
      solve_triangular(factors, transposed ? b : reordered(b, order), {.upper = false, .unit = !transposed});
  const Value x = solve_triangular(factors, y, {.upper = true, .unit = transposed});
  return transposed ? reordered(x, arg_sort(order, -1, false)) : x;
}

Value determinant_factors(const Lu& a) {
  side_of(a.factors);
  const Value d = diagonal(a.factors);
  return where(equal(places(*d->graph, d->shape, d->rank() - 1, DType::I32), a.pivots), d, -d);
}

Value determinant(Value a) {
  return narrow(squeeze(ops::reduce(Reduction::Product, determinant_factors(lu(widen(a))), {-1}), {-1}),
                a->dtype);
}

}  // namespace treadle::solvers
