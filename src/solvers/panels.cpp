#include "solvers/panels.hpp"

#include "solvers/held.hpp"

namespace treadle::solvers {
namespace {

using Matrix = Workgroup::Matrix;

Terms no_pivot(Workgroup& w, DType dtype, Term step) {
  return {w.constant(Scalar::of_float(dtype, -1)), step};
}

Term best_row(Workgroup& w, const Terms& own) {
  return w.collective.combine(own, 1, w.kernel().threads, better)[1];
}

void note_pivot(Workgroup& w, const Matrix& pivots, Term step, Term chosen) {
  w.when(w.place(Place::Thread) == 0, [&] { pivots.set(w.u32(0), step, cast(chosen, DType::I32)); });
}

Term multiplier(Term x, Term pivot) { return select(pivot == 0, x, quotient(x, pivot)); }

}  // namespace

void substitute(Workgroup& w, const Matrix& a, const Matrix& x, Term column, bool unit, int block) {
  const Line line(w, block, [&](Term i) { return x(column, i); });
  w.each(w.first, w.end, 1, [&](Term step) {
    const Term solved = unit ? line[0] : quotient(line[0], a(step, step));
    line.advance(solved, [&](int t) { return a(step, least(step + t, w.end - 1)); });
    x.set(column, step, solved);
  });
}

int held_columns(Sides sides, DType dtype) {
  constexpr int64_t kThreadBytes = 512;
  const int64_t room = kThreadBytes / size_of(dtype) / ceil_div(sides.rows, kThreads);
  return room < kBlock / 2 ? 0 : next_power_of_two(sides.least(), room < kBlock ? kBlock / 2 : kBlock);
}

void eliminate_held(Workgroup& w, const Matrix& a, const Matrix& pivots, bool pivoting, int block) {
  // A row stays with its thread until the end, and only its place changes.
  struct Row {
    Term number;
    kernel::Variable place;
    Line line;
  };
  std::vector<Row> rows;
  for (const auto& [number, line] : hold_rows(w, a, block))
    rows.push_back({number, w.variable(number), line});
  const Board pivot_rows(w, a.dtype, block);
  w.each(w.first, w.end, 1, [&](Term step) {
    const Terms none = no_pivot(w, a.dtype, step);
    Terms best = none;
    for (const auto& [number, place, line] : rows) {
      const Term competes = (step <= place.get()) & (number < a.width);
      best = better(best, {select(competes, abs(line[0]), none[0]), select(competes, place.get(), step)});
    }
    const Term chosen = pivoting ? best_row(w, best) : step;
    note_pivot(w, pivots, step, chosen);
    for (const Row& row : rows) {
      const Term old = row.place.get();
      w.when(old == chosen, [&] { pivot_rows.post(step, row.line); });
      row.place.set(select(old == chosen, step, select(old == step, chosen, old)));
    }
    w.barrier();
    Terms pivot_row;
    for (int t = 0; t < block; ++t)
      pivot_row.push_back(select(step + t < w.end, pivot_rows(step, w.u32(t)), 0));
    for (const Row& row : rows) {
      const Term below = step < row.place.get();
      const Term factor = multiplier(row.line[0], pivot_row[0]);
      const Term finished = select(below, factor, row.line[0]);
      row.line.advance(select(below, factor, 0), [&](int t) { return pivot_row[t]; });
      row.line.append(finished);
    }
  });
  w.full_barrier();
  for (const auto& [number, place, line] : rows) line.put_back(w, a, number < a.width, place.get());
}

void eliminate(Workgroup& w, const Matrix& a, const Matrix& pivots, bool pivoting) {
  const int threads = w.kernel().threads;
  const Term thread = w.place(Place::Thread);
  w.each(w.first, w.end, 1, [&](Term step) {
    const auto size = [&](Term i) { return abs(a(step, i)); };
    const Term chosen = pivoting ? w.greatest_of(step, w.u32(a.width), a.dtype, size).second : step;
    w.full_barrier();
    w.each(w.first + thread, w.end, threads, [&](Term j) { swap_rows(a, j, step, chosen); });
    note_pivot(w, pivots, step, chosen);
    w.full_barrier();
    const Term pivot = a(step, step);
    w.each(step + 1 + thread, w.u32(a.width), threads, [&](Term i) {
      const Term factor = multiplier(a(step, i), pivot);
      a.set(step, i, factor);
      w.change(
          {step + 1, w.end, 1, 4}, [&](Term j) { return Terms{fma(-factor, a(j, step), a(j, i))}; },
          [&](Term j, const Terms& x) { a.set(j, i, x[0]); });
    });
    w.full_barrier();
  });
}

void take_roots(Workgroup& w, const Matrix& a, const Matrix& l, int block) {
  const Term thread = w.place(Place::Thread);
  const Term group = w.place(Place::Group);
  const Term repeats = thread < block;
  const Term row = w.first + thread + select(repeats, 0, group * (w.kernel().threads - block));
  const Term writes = (row < a.width) & (~repeats | (group == 0));
  const Line line(w, block, [&](Term j) { return a(j, least(row, a.width - 1)); });
  const Board columns(w, a.dtype, block);
  w.each(w.first, w.end, 1, [&](Term step) {
    w.when(repeats, [&] { columns.set(step, thread, line[0]); });
    w.barrier();
    const auto below_diagonal = [&](int t) { return columns(step, step - w.first + t); };
    const Term square = below_diagonal(0);
    const Term pivot = root(square);
    w.when(writes & (step <= row),
           [&] { l.set(step, row, select(row == step, pivot, quotient(line[0], pivot))); });
    line.advance(quotient(line[0], square), below_diagonal);
  });
}

}  // namespace treadle::solvers
