// Gaussian elimination and its kin. Each takes a block of columns, and then updates all that is left.
// Kernels see a matrix as a(column, row).
#include "base/check.hpp"
#include "solvers/panels.hpp"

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
           const auto rest = [&](Term column) {
             Term total = like(factors[0], 0);
             for (int t = 0; t < block_; ++t) total = fma(factors[t], right(column, first + t), total);
             return Terms{x(column, row) - total};
           };
           const int together = next_power_of_two(sides_.columns / 256, 4);
           change({select(from < first_column, first_column, from), to, 1, together}, rest,
                  [&](Term column, const Terms& value) { x.set(column, row, value[0]); });
         });
  }

 private:
  static constexpr int kColumns = 16;
  static int64_t down(Sides sides) { return ceil_div(sides.rows, kThreads); }

  Sides sides_;
  int block_;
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
  solve.when(solve.exists, [&] {
    substitute(solve, factors, unknowns, solve.own, triangle.unit, next_power_of_two(n, kBlock));
  });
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
  const int held = held_columns(sides, a->dtype);
  const int block = held > 0 ? held : block_for(sides.rows);
  Value x = by_columns(a);
  Value pivots = zeros_for(a, sides.least(), DType::I32);

  Workgroup panel("eliminate", next_power_of_two(sides.rows, kThreads));
  const Matrix columns = panel.matrix(x);
  const Matrix choices = panel.matrix(pivots);
  held > 0 ? eliminate_held(panel, columns, choices, pivoting, held)
           : eliminate(panel, columns, choices, pivoting);

  ForEach beside("swap_and_substitute", sides.columns);
  const Matrix others = beside.matrix(x);
  const Matrix chosen = beside.matrix(pivots);
  beside.when(beside.exists & ((beside.own < beside.first) | (beside.end <= beside.own)), [&] {
    beside.each(beside.first, beside.end, 1, [&](Term i) {
      swap_rows(others, beside.own, i, cast(chosen(beside.u32(0), i), DType::U32));
    });
    beside.when(beside.end <= beside.own,
                [&] { substitute(beside, others, others, beside.own, true, block); });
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
  const int block = next_power_of_two(n, kBlock);
  const int threads = next_power_of_two(n, kThreads);
  Value x = by_columns(a);
  Value l = graph::own_copy(ops::expand(ops::like(a, 0), a->shape));
  Workgroup panel("take_roots", threads, n <= threads ? 1 : ceil_div(n - block, threads - block));
  const Matrix given = panel.matrix(x);
  take_roots(panel, given, panel.matrix(l), block);
  Update update({n, n}, block);
  const Matrix rest = update.matrix(x);
  const Matrix roots = update.matrix(l);
  update.subtract(rest, roots, [&](Term column, Term row) { return roots(row, column); }, update.end, true);
  for (int64_t first = 0; first < n; first += block) {
    panel.launch(first, std::min(first + block, n));
    if (first + block < n) update.launch(first, first + block);
  }
  return ops::swap_last_axes(l);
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
