// L D Lᵀ of symmetric matrices, with Bunch and Kaufman's pivots. Kernels see a matrix as a(column, row).
#include <cmath>

#include "base/check.hpp"
#include "solvers/workgroup.hpp"

namespace treadle::solvers {
namespace {

using Matrix = Workgroup::Matrix;

/// A symmetric matrix, of which the lower triangle is kept.
struct Symmetric {
  Matrix lower;

  Term operator()(Term i, Term j) const { return lower(least(i, j), greatest(i, j)); }
  void set(Term i, Term j, Term value) const { lower.set(least(i, j), greatest(i, j), value); }
};

/// The row that column `w.first` takes its pivot from, and whether that makes a block of two.
std::pair<Term, Term> choose_pivot(Workgroup& w, const Symmetric& a) {
  const double enough = (1 + std::sqrt(17.0)) / 8;
  const Term step = w.first;
  const auto greatest_beside = [&](Term line) {
    return w.greatest_of(step, w.u32(a.lower.width), a.lower.dtype,
                         [&](Term i) { return select(i == line, 0, abs(a(line, i))); });
  };
  const auto [below, row] = greatest_beside(step);
  const Term beside = greatest_beside(row).first;
  const Term own = abs(a(step, step));
  const Term moves = (own < below * enough) & (own < below * enough * quotient(below, beside));
  return {select(moves, row, step), moves & (abs(a(row, row)) < beside * enough)};
}

/// Gives `l` the columns of a block, with D on the diagonal and, for a block of two, just above it.
void take_pivot(Workgroup& w, const Symmetric& a, const Matrix& l, const Matrix& pivots) {
  const Term step = w.first;
  const Term thread = w.place(Place::Thread);
  const Term end = select(pivots(w.u32(0), step) == 0, w.u32(l.width), 0);
  const auto [row, paired] = choose_pivot(w, a);
  const Term last = select(paired, step + 1, step);
  w.full_barrier();
  w.each(step + thread, end, w.kernel().threads, [&](Term i) {
    w.when(~(i == row), [&] {
      const Term mirror = select(i == last, row, i);
      const Term old = a(last, i);
      a.set(last, i, a(row, mirror));
      a.set(row, mirror, old);
    });
  });
  w.full_barrier();
  // Dividing by what lies off the diagonal keeps a block's determinant in range.
  const Term off = a(step, last);
  const Term top = quotient(a(step, step), off);
  const Term bottom = quotient(a(last, last), off);
  const Term determinant = fma(top, bottom, -1) * off;
  w.each(step + thread, end, w.kernel().threads, [&](Term i) {
    const Term x = a(step, i);
    const Term y = a(last, i);
    w.when(i <= last, [&] {
      l.set(i, i, a(i, i));
      l.set(i, step, x);
      pivots.set(w.u32(0), i, select(paired, -cast(row + 1, DType::I32), cast(row + 1, DType::I32)));
    });
    w.when(last < i, [&] {
      l.set(last, i,
            select(paired, quotient(top * y - x, determinant), select(off == 0, x, quotient(x, off))));
      w.when(paired, [&] { l.set(step, i, quotient(bottom * x - y, determinant)); });
    });
  });
}

/// LAPACK leaves each column of L as it was before the swaps of later steps. This makes them.
Value with_later_swaps(Value lower, Value swaps, Value block_ends) {
  const int64_t n = side_of(lower);
  Value x = by_columns(lower);
  Value both =
      graph::own_copy(ops::concat({ops::unsqueeze(swaps, {-2}), ops::unsqueeze(block_ends, {-2})}, -2));
  ForEach w("swap_later_rows", n);
  const Matrix l = w.matrix(x);
  const Matrix steps = w.matrix(both);
  w.when(w.exists, [&] {
    w.each(cast(steps(w.u32(1), w.own), DType::U32), w.u32(n), 1, [&](Term step) {
      swap_rows(l, w.own, step, least(cast(steps(w.u32(0), step), DType::U32), n - 1));
    });
  });
  w.launch();
  return ops::swap_last_axes(x);
}

}  // namespace

Ldl ldl(Value a) {
  const int64_t n = side_of(a);
  if (a->count() == 0) return {a, ops::cast(diagonal(a), DType::I32)};
  Value x = by_columns(a);
  Value l = graph::own_copy(ops::expand(ops::like(a, 0), a->shape));
  Value pivots = zeros_for(a, n, DType::I32);

  const int threads = next_power_of_two(n, kThreads);
  Workgroup pivot("take_pivot", threads);
  const Matrix source = pivot.matrix(x);
  const Matrix result = pivot.matrix(l);
  take_pivot(pivot, {source}, result, pivot.matrix(pivots));
  Workgroup update("subtract_column", threads, n);
  const Matrix rest = update.matrix(x);
  const Term column = update.place(Place::Group);
  const Term factor = update.matrix(l)(update.first, column);
  const Term end = select((update.first < column) & ~(factor == 0), update.u32(n), 0);
  update.each(column + update.place(Place::Thread), end, threads,
              [&](Term i) { rest.set(column, i, fma(-factor, rest(update.first, i), rest(column, i))); });
  for (int64_t step = 0; step < n; ++step) {
    pivot.launch(step);
    if (step + 1 < n) update.launch(step);
  }
  const Values parts{ops::triangle(ops::swap_last_axes(l), 0, false), ops::triangle(l, -1, false)};
  return {ops::apply(Fn::Add, parts), ops::squeeze(pivots, {-2})};
}

Value ldl_solve(const Ldl& a, Value b) {
  using namespace ops;
  const int64_t n = side_of(a.factors);
  check(a.pivots->dtype == DType::I32 && a.pivots->shape == diagonal(a.factors)->shape &&
            sides_of(b).rows == n && b->dtype == a.factors->dtype,
        "cannot solve {}{} with pivots {}{} for {}{}", a.factors->dtype, shape_text(a.factors->shape),
        a.pivots->dtype, shape_text(a.pivots->shape), b->dtype, shape_text(b->shape));
  if (a.pivots->count() == 0 || b->count() == 0) return for_batch_of(b, a.factors);
  const Value place = places(*b->graph, a.pivots->shape, a.pivots->rank() - 1, DType::I32);
  const Value paired = less(a.pivots, 0);
  const Value opens =
      paired & equal(ops::scan(Reduction::Sum, cast(paired, DType::I32), -1) & like(place, 1), 1);
  const Value partner = where(opens, place + 1, where(paired, place - 1, place));
  const Value swaps = where(opens, place, abs(a.pivots) - 1);

  const auto as_column = [](Value x) { return unsqueeze(x, {-1}); };
  const Value in_block = equal(as_column(partner), unsqueeze(place, {-2}));
  const Value l = with_later_swaps(where(in_block, 0, a.factors), swaps, maximum(place, partner) + 1);
  const Value order = row_order(swaps, n);
  const Value y = solve_triangular(l, reordered(b, order), {.upper = false, .unit = true});

  const Value d = as_column(diagonal(a.factors));
  const Value off = gather_elements(mirrored(a.factors, false), as_column(partner), -1);
  const Value other = reordered(d, partner) / off;
  const Value z = where(as_column(paired), (other * y - reordered(y, partner)) / (d * other - off), y / d);
  return reordered(solve_triangular(swap_last_axes(l), z, {.upper = true, .unit = true}),
                   arg_sort(order, -1, false));
}

}  // namespace treadle::solvers
