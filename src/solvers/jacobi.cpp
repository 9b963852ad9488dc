// Singular values and symmetric eigenvalues, by Jacobi's rotations from one side.
#include <cmath>

#include "solvers/rotations.hpp"
#include "solvers/solvers.hpp"

namespace treadle::solvers {
namespace {

using namespace ops;

constexpr int64_t kMostValues = 4096;

Value row_sums(Value x) { return ops::reduce(Reduction::Sum, x, {-1}); }

/// The rotated rows, all NaN where they cannot be trusted.
Value orthogonal_rows(Value x, int64_t width) {
  const Rotated rotated = orthogonalize(x, width);
  const Value finite = less(ops::reduce(Reduction::Max, abs(rotated.rows), {-2, -1}), INFINITY);
  return where(rotated.settled & finite, rotated.rows, NAN);
}

}  // namespace

// With a = Q R, rotations G give G R = diag(values) Vᵀ. Rotating the identity beside R yields G.
Svd svd(Value a, bool full, bool vectors) {
  const auto [m, n] = sides_of(a);
  if (m < n) {
    const Svd turned = svd(swap_last_axes(a), full, vectors);
    return {turned.right, turned.values, turned.left};
  }
  check_value_count(n, kMostValues);
  const int64_t kept = full ? m : n;
  if (a->count() == 0) return {identity(a, {m, kept}), diagonal(a), identity(a, {n, n})};
  const Value size = magnitude(a, {-2, -1});
  const Qr first = qr(a / size);
  const Value r = upper_part(first.factors);
  const Value rotated = orthogonal_rows(vectors ? ops::concat({r, identity(a, {n, n})}, -1) : r, n);
  const Value lengths = squeeze(sqrt(row_sums(columns(rotated, 0, n) * columns(rotated, 0, n))), {-1});
  const Value order = arg_sort(lengths, -1, true);
  const Value values = gather_elements(lengths, order, -1) * squeeze(size, {-1});
  if (!vectors) return {{}, values, {}};

  const Value sorted = swap_last_axes(reordered(rotated, order));
  // QR also gives a direction to a row of no length.
  const Qr second = qr(rows(sorted, 0, n));
  const Value signs = where(less(diagonal(second.factors), 0), like(a, -1), 1);
  const Value turns = ops::concat({rows(sorted, n, 2 * n), expand(like(a, 0), rows(a, n, m)->shape)}, -2);
  return {reflect(first, ops::concat({turns, columns(identity(a, {m, kept}), n, kept)}, -1)), values,
          reflect(second, identity(a, {n, n})) * unsqueeze(signs, {-2})};
}

// A shift makes the matrix positive definite, so that its rows rotate into its eigenvectors.
Eigen symmetric_eigen(Value a) {
  const int64_t n = side_of(a);
  check_value_count(n, kMostValues);
  if (a->count() == 0) return {diagonal(a), a};
  const Value size = magnitude(a, {-2, -1});
  const Value x = a / size;
  // The fourth root of the sum of the eigenvalues' fourth powers is a close bound on them.
  const Value square = matmul(x, x);
  const Value bound = sqrt(sqrt(ops::reduce(Reduction::Sum, square * square, {-2, -1})));
  const Value rotated = orthogonal_rows(x / maximum(bound, like(a, 0x1p-20)) + identity(a, {n, n}) * 1.25, n);
  const Value vectors = rotated / sqrt(row_sums(rotated * rotated));
  const Value values =
      squeeze(row_sums(matmul(vectors, x) * vectors) / row_sums(vectors * vectors) * size, {-1});
  const Value order = arg_sort(values, -1, false);
  return {gather_elements(values, order, -1), swap_last_axes(reordered(vectors, order))};
}

}  // namespace treadle::solvers
