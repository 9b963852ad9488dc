// Gaussian elimination and its kin. Each takes a block of columns, and then updates all that is left.
// Kernels see a matrix as a(column, row).
#include "base/check.hpp"
#include "solvers/workgroup.hpp"

namespace treadle::solvers {
namespace {

using Matrix = Workgroup::Matrix;

/// The kernel that subtracts a product of `block` terms from the rows below the block. A thread has one row
/// of a few columns.
class Update : public Workgroup {
 public:
  Update(Sides target, int block)
      : Workgroup("update", next_power_of_two(target.rows, kThreads),
                  down(target) * ceil_div(target.columns, kColumns)),
        sides_(target),
        block_(block) {}

  /// `right` gives an element of the block's rows. With `lower`, little above the diagonal changes.
  void subtract(const Matrix& x, const Matrix& left, const std::function<Term(Term, Term)>& right,
                Term first_column, bool lower = false) {
    const int threads = next_power_of_two(sides_.rows, kThreads);
    const Term row = place(Place::Group) % down(sides_) * threads + place(Place::Thread);
    const Term from = place(Place::Group) / down(sides_) * kColumns;
    const Term to = least(from + kColumns, sides_.columns);
    when((end <= row) & (row < sides_.rows) & (first_column < to) & (lower ? from <= row : boolean(true)),
         [&] {
           Terms factors;
           for (int t = 0; t < block_; ++t) factors.push_back(left(first + t, row));
           each(select(from < first_column, first_column, from), to, 1, [&](Term column) {
             Term total = like(factors[0], 0);
             for (int t = 0; t < block_; ++t) total = fma(factors[t], right(column, first + t), total);
             x.set(column, row, x(column, row) - total);
           });
         });
  }

 private:
  static constexpr int kColumns = 16;
  static int64_t down(Sides sides) { return ceil_div(sides.rows, kThreads); }

  Sides sides_;
  int block_;
};

/// Solves the block's rows of one column of `x`, with the lower triangle that `a` has there.
void substitute(Workgroup& w, const Matrix& a, const Matrix& x, Term column, bool unit) {
  w.each(w.first, w.end, 1, [&](Term i) {
    const kernel::Variable rest = w.variable(x(column, i));
    w.each(w.first, i, 1, [&](Term j) { rest.set(fma(-a(j, i), x(column, j), rest.get())); });
    x.set(column, i, unit ? rest.get() : quotient(rest.get(), a(i, i)));
  });
}

void swap_rows(const Matrix& a, Term column, Term i, Term j) {
  const Term old = a(column, i);
  a.set(column, i, a(column, j));
  a.set(column, j, old);
}

/// The row, from `step` down, whose element of that column is the greatest; of equals, the first.
Term find_pivot(Workgroup& w, const Matrix& a, Term step) {
  const auto better = [](const Terms& x, const Terms& y) {
    const Term wins = (x[0] < y[0]) | ((x[0] == y[0]) & (y[1] < x[1]));
    return Terms{select(wins, y[0], x[0]), select(wins, y[1], x[1])};
  };
  const int threads = w.kernel().threads;
  const auto best = kernel::variables({w.constant(Scalar::of_float(a.dtype, -1)), step});
  w.each(step + w.place(Place::Thread), w.u32(a.width), threads,
         [&](Term i) { set(best, better(get(best), {abs(a(step, i)), i})); });
  return w.collective.combine(get(best), 1, threads, better)[1];
}

void eliminate(Workgroup& w, const Matrix& a, const Matrix& pivots, bool pivoting) {
  const int threads = w.kernel().threads;
  const Term thread = w.place(Place::Thread);
  w.each(w.first, w.end, 1, [&](Term step) {
    const Term chosen = pivoting ? find_pivot(w, a, step) : step;
    w.full_barrier();
    w.each(w.first + thread, w.end, threads, [&](Term j) { swap_rows(a, j, step, chosen); });
    w.when(thread == 0, [&] { pivots.set(w.u32(0), step, cast(chosen, DType::I32)); });
    w.full_barrier();
    const Term pivot = a(step, step);
    w.each(step + 1 + thread, w.u32(a.width), threads, [&](Term i) {
      const Term factor = select(pivot == 0, a(step, i), quotient(a(step, i), pivot));
      a.set(step, i, factor);
      w.each(step + 1, w.end, 1, [&](Term j) { a.set(j, i, fma(-factor, a(j, step), a(j, i))); });
    });
    w.full_barrier();
  });
}

void take_roots(Workgroup& w, const Matrix& a) {
  const auto rows_from = [&](Term row, const std::function<void(Term)>& body) {
    w.each(row + w.place(Place::Thread), w.u32(a.width), w.kernel().threads, body);
    w.full_barrier();
  };
  w.each(w.first, w.end, 1, [&](Term step) {
    const Term pivot = root(a(step, step));
    w.full_barrier();
    rows_from(step, [&](Term i) { a.set(step, i, select(i == step, pivot, quotient(a(step, i), pivot))); });
    rows_from(step + 1, [&](Term i) {
      w.each(step + 1, w.end, 1, [&](Term j) { a.set(j, i, fma(-a(step, i), a(step, j), a(j, i))); });
    });
  });
}

/// A kernel with a thread for each of `count` things.
struct ForEach : Workgroup {
  ForEach(const std::string& name, int64_t count)
      : Workgroup(name, next_power_of_two(count, kThreads), ceil_div(count, kThreads)),
        own(place(Place::Item)),
        exists(own < count) {}
  Term own;
  Term exists;
};

}  // namespace

Value solve_triangular(Value a, Value b, Triangle triangle) {
  const int64_t n = side_of(a);
  const Sides sides = sides_of(b);
  check(sides.rows == n && a->dtype == b->dtype, "cannot solve {}{} for {}{}", a->dtype, shape_text(a->shape),
        b->dtype, shape_text(b->shape));
  b = for_batch_of(b, a);
  if (b->count() == 0) return b;
  // An upper triangle is a lower one, backwards.
  const auto turned = [&](Value x, int back) {
    return triangle.upper ? graph::slice(x, x->rank() - back, n - 1, n, -1) : x;
  };
  Value lower = by_columns(for_batch_of(turned(turned(a, 1), 2), b));
  Value x = by_columns(turned(b, 2));

  ForEach solve("substitute", sides.columns);
  const Matrix factors = solve.matrix(lower);
  const Matrix unknowns = solve.matrix(x);
  solve.when(solve.exists, [&] { substitute(solve, factors, unknowns, solve.own, triangle.unit); });
  Update update(sides, kBlock);
  const Matrix rest = update.matrix(x);
  update.subtract(rest, update.matrix(lower), rest, update.u32(0));
  for (int64_t first = 0; first < n; first += kBlock) {
    solve.launch(first, std::min(first + kBlock, n));
    if (first + kBlock < n) update.launch(first, first + kBlock);
  }
  return turned(ops::swap_last_axes(x), 2);
}

Lu lu(Value a, bool pivoting) {
  const Sides sides = sides_of(a);
  if (a->count() == 0) return {a, ops::cast(diagonal(a), DType::I32)};
  const int block = block_for(sides.rows);
  Value x = by_columns(a);
  Value pivots = zeros_for(a, sides.least(), DType::I32);

  Workgroup panel("eliminate", next_power_of_two(sides.rows, kThreads));
  const Matrix columns = panel.matrix(x);
  eliminate(panel, columns, panel.matrix(pivots), pivoting);

  ForEach beside("swap_and_substitute", sides.columns);
  const Matrix others = beside.matrix(x);
  const Matrix chosen = beside.matrix(pivots);
  beside.when(beside.exists & ((beside.own < beside.first) | (beside.end <= beside.own)), [&] {
    beside.each(beside.first, beside.end, 1, [&](Term i) {
      swap_rows(others, beside.own, i, cast(chosen(beside.u32(0), i), DType::U32));
    });
    beside.when(beside.end <= beside.own, [&] { substitute(beside, others, others, beside.own, true); });
  });

  Update update(sides, block);
  const Matrix rest = update.matrix(x);
  update.subtract(rest, rest, rest, update.end);
  for (int64_t first = 0; first < sides.least(); first += block) {
    const int64_t end = std::min(first + block, sides.least());
    panel.launch(first, end);
    if (end - first < sides.columns) beside.launch(first, end);
    if (end < sides.least()) update.launch(first, end);
  }
  return {ops::swap_last_axes(x), ops::squeeze(pivots, {-2})};
}

Value cholesky(Value a) {
  const int64_t n = side_of(a);
  if (a->count() == 0) return a;
  const int block = block_for(n);
  Value x = by_columns(a);
  Workgroup panel("take_roots", next_power_of_two(n, kThreads));
  take_roots(panel, panel.matrix(x));
  Update update({n, n}, block);
  const Matrix rest = update.matrix(x);
  update.subtract(rest, rest, [&](Term column, Term row) { return rest(row, column); }, update.end, true);
  for (int64_t first = 0; first < n; first += block) {
    panel.launch(first, std::min(first + block, n));
    if (first + block < n) update.launch(first, first + block);
  }
  return ops::triangle(ops::swap_last_axes(x), 0, false);
}

// Each row follows the swaps backwards.
Value row_order(Value pivots, int64_t count) {
  check(pivots->dtype == DType::I32 && pivots->rank() > 0, "pivots must be rows of int32, not {}{}",
        pivots->dtype, shape_text(pivots->shape));
  Shape shape = pivots->shape;
  shape.back() = count;
  if (pivots->count() == 0) return ops::places(*pivots->graph, shape, pivots->rank() - 1, DType::I32);
  Value swaps = graph::own_copy(ops::unsqueeze(pivots, {-2}));
  Value order = zeros_for(swaps, count, DType::I32);
  ForEach w("trace_swaps", count);
  const Matrix partners = w.matrix(swaps);
  const Matrix rows = w.matrix(order);
  const kernel::Variable at = w.variable(w.own);
  w.loop(w.u32(partners.width), [&](Term turn) {
    const Term i = partners.width - 1 - turn;
    const Term j = cast(partners(w.u32(0), i), DType::U32);
    at.set(select(at.get() == i, j, select(at.get() == j, i, at.get())));
  });
  w.when(w.exists, [&] { rows.set(w.u32(0), w.own, cast(at.get(), DType::I32)); });
  w.launch();
  return ops::squeeze(order, {-2});
}

}  // namespace treadle::solvers
