// Francis's double steps, on one matrix for each workgroup. Kernels see a matrix as a(column, row), and its
// basis as further rows. Browsers demand that a loop with a barrier take its count from memory that the
// kernel does not write, so a launch before the sweeps finds how many rows they may need.
#include "solvers/schur.hpp"

#include "solvers/workgroup.hpp"

namespace treadle::solvers {
namespace {

class Similarity : public Workgroup {
 public:
  Similarity(const std::string& name, Value& x)
      : Workgroup(name, next_power_of_two(ops::fixed(x->shape.back()), kThreads)),
        n_(sides_of(x).rows),
        a_(matrix(x)),
        thread_(place(Place::Thread)) {}

  /// Clears the launch's columns below the subdiagonal, from the bottom up.
  void clear_columns() {
    each(first, end, 1, [&](Term column) {
      const Term count = (n_ - 1 - column) / 2;
      loop(count, [&](Term turn) {
        const Term row = column + 1 + (count - 1 - turn) * 2;
        reflect(column_from(column, row, u32(n_)), row, {u32(0), u32(n_), u32(n_)}, column, boolean(true));
      });
    });
  }

  /// Notes the last row that sweeps have yet to work on, or 0.
  void find_bound(const Matrix& bound) {
    const Term last = split();
    when(thread_ == 0, [&] { bound.set(u32(0), u32(0), cast(last, DType::I32)); });
  }

  /// Each sweep chases a bulge through the last block that has more than two rows.
  void sweep(const Matrix& bound) {
    const Term rows = cast(bound(u32(0), u32(0)), DType::U32);
    each(first, select(rows == 0, first, end), 1, [&](Term number) {
      const Term last = split();
      const Term top = last_row(last, [&](Term i) { return ~joined(i); });
      const Terms shifted = shifted_column(top, greatest(last, 2), number % 11 == 10);
      full_barrier();
      loop(rows, [&](Term row) {
        const Term column = select(top < row, row - 1, row);
        Terms x = column_from(column, row, last + 1);
        for (int i = 0; i < 3; ++i) x[i] = select(top < row, x[i], shifted[i]);
        reflect(x, row, {top, last + 1, least(row + 4, last + 1)}, column, (top <= row) & (row < last));
      });
    });
  }

 private:
  /// The rows of the block that is being reduced, and where the columns that a reflection mixes end.
  struct Block {
    Term top;
    Term end;
    Term depth;
  };

  Term joined(Term row) const { return (0 < row) & ~(a_(greatest(row, 1) - 1, row) == 0); }

  /// The last row below `before` that passes `test`, or 0.
  Term last_row(Term before, const std::function<Term(Term)>& test) {
    return greatest_of(u32(0), before, DType::I32,
                       [&](Term i) { return cast(select(test(i), i, 0), DType::I32); })
        .second;
  }

  /// Zeroes what is negligible on the subdiagonal, and gives the last row of a block of more than two, or 0.
  Term split() {
    const double epsilon = epsilon_of(a_.dtype);
    each(thread_ + 1, u32(n_), kernel().threads, [&](Term i) {
      const Term beside = greatest(abs(a_(i, i)) + abs(a_(i - 1, i - 1)), epsilon);
      when(abs(a_(i - 1, i)) <= beside * epsilon, [&] { a_.set(i - 1, i, like(beside, 0)); });
    });
    full_barrier();
    return last_row(u32(n_), [&](Term i) { return joined(i) & joined(greatest(i, 1) - 1); });
  }

  Terms column_from(Term column, Term row, Term before) const {
    Terms x;
    for (int i = 0; i < 3; ++i) x.push_back(select(row + i < before, a_(column, least(row + i, n_ - 1)), 0));
    return x;
  }

  /// A multiple of the first column of (A - s)(A - t), where s and t are the eigenvalues of the block's last
  /// corner. Some matrices make that cycle, which `other` shifts break.
  Terms shifted_column(Term top, Term last, Term other) const {
    const Term low = abs(a_(last - 1, last)) + abs(a_(last - 2, last - 1));
    const Term s = select(other, fma(low, 0.75, a_(last, last)), a_(last, last)) - a_(top, top);
    const Term t = select(other, s, a_(last - 1, last - 1) - a_(top, top));
    const Term cross = select(other, low * low * -0.4375, a_(last, last - 1) * a_(last - 1, last));
    const Term below = a_(top, top + 1);
    return {fma(below, a_(top + 1, top), s * t - cross),
            below * (a_(top + 1, top + 1) - a_(top, top) - s - t), below * a_(top + 1, top + 2)};
  }

  /// Applies, from both sides, the reflection of three rows that leaves `x` only its first element. Where
  /// `column` is before `row`, that is where `x` lies.
  void reflect(const Terms& x, Term row, const Block& block, Term column, Term wanted) {
    const Term active = wanted & ~((x[1] == 0) & (x[2] == 0));
    const Term size = abs(x[0]) + abs(x[1]) + abs(x[2]);
    const Terms unit{quotient(x[0], size), quotient(x[1], size), quotient(x[2], size)};
    const Term norm = root(unit[0] * unit[0] + unit[1] * unit[1] + unit[2] * unit[2]);
    const Term length = select(x[0] < 0, -norm, norm);
    const Term lead = unit[0] + length;
    const Terms normal{like(lead, 1), quotient(unit[1], lead), quotient(unit[2], lead)};
    const Term scale = quotient(lead, length);
    const auto for_rows = [&](const std::function<void(int)>& body) {
      for (int i = 0; i < 3; ++i) when(row + i < block.end, [&] { body(i); });
    };
    const auto turn = [&](Term from, Term to, const std::function<std::pair<Term, Term>(Term, Term)>& at) {
      const int threads = kernel().threads;
      change(
          {from + thread_, select(active, to, 0), threads, next_power_of_two(ceil_div(n_, threads), 2)},
          [&](Term line) {
            Terms old;
            for (int i = 0; i < 3; ++i) old.push_back(std::apply(a_, at(line, least(row + i, n_ - 1))));
            return old;
          },
          [&](Term line, const Terms& old) {
            const Term weight = scale * fma(normal[2], old[2], fma(normal[1], old[1], old[0]));
            for_rows([&](int i) {
              const auto [j, k] = at(line, row + i);
              a_.set(j, k, fma(-weight, normal[i], old[i]));
            });
          });
    };
    const auto across = [](Term line, Term i) { return std::pair(line, i); };
    const auto down = [](Term line, Term i) { return std::pair(i, line); };
    // The values alone need nothing outside the block.
    const bool with_basis = a_.width > n_;
    turn(select(column < row, column + 1, row), with_basis ? u32(n_) : block.end, across);
    full_barrier();
    turn(with_basis ? u32(0) : block.top, block.depth, down);
    if (with_basis) turn(u32(n_), u32(a_.width), down);
    when(active & (column < row) & (thread_ == 0),
         [&] { for_rows([&](int i) { a_.set(column, row + i, i == 0 ? -length * size : like(size, 0)); }); });
    full_barrier();
  }

  int64_t n_;
  Matrix a_;
  Term thread_;
};

}  // namespace

Schur schur(Value a, bool with_basis) {
  const int64_t n = side_of(a);
  if (n < 3) return {a, identity(a, {n, n})};
  Value x = by_columns(with_basis ? ops::concat({a, identity(a, {n, n})}, -2) : a);
  // No launch should run for long enough to be taken for a hang.
  const int64_t together = std::max<int64_t>(8192 / (n * ceil_div(n, kThreads)), 1);
  Similarity clearing("clear_columns", x);
  clearing.clear_columns();
  for (int64_t first = 0; first < n - 2; first += together)
    clearing.launch(first, std::min(first + together, n - 2));

  Value bound = zeros_for(a, 1, DType::I32);
  Similarity finding("find_bound", x);
  finding.find_bound(finding.matrix(bound));
  Similarity sweeping("chase_bulges", x);
  sweeping.sweep(sweeping.matrix(bound));
  finding.launch();
  // Most matrices take two sweeps for each eigenvalue.
  const int64_t sweeps = std::min<int64_t>(together, 16);
  for (int64_t first = 0; first < 5 * n + 100; first += sweeps) {
    sweeping.launch(first, first + sweeps);
    finding.launch();
  }
  const Value both = ops::swap_last_axes(x);
  return {rows(both, 0, n), with_basis ? rows(both, n, 2 * n) : Value()};
}

}  // namespace treadle::solvers
