// QR by Householder's reflections. Kernels see a matrix as a(column, row), and a team of threads has a
// column.
#include "base/check.hpp"
#include "solvers/workgroup.hpp"

namespace treadle::solvers {
namespace {

using Matrix = Workgroup::Matrix;

/// Finds the reflections of a block's columns.
void triangulate(Workgroup& w, const Matrix& a, const Matrix& scales, int team) {
  const Term own = w.first + w.place(Place::Thread) / team;
  const Term lane = w.place(Place::Thread) % team;
  const Term zero = w.constant(Scalar::of_float(a.dtype, 0));
  w.each(w.first, w.end, 1, [&](Term step) {
    const Term column = select(own < w.end, own, step);
    const auto below = Workgroup::along(step + 1 + lane, w.u32(a.width), team, a.width);
    const Terms sums = w.sum(w.dot(below, {zero, zero},
                                   [&](Term i) {
                                     const Term x = a(step, i);
                                     return Terms{x, x, x, a(column, i)};
                                   }),
                             team);
    const auto set_below = [&](const std::function<Term(Term)>& value) {
      w.change(
          below, [&](Term i) { return Terms{value(i)}; },
          [&](Term i, const Terms& x) { a.set(own, i, x[0]); });
    };
    const Term head = a(step, step);
    const Term top = a(column, step);
    const Term square = fma(head, head, sums[0]);
    // Squares that underflow would give a reflection that is not orthogonal.
    const Term skips = (sums[0] == 0) | (square < (a.dtype == DType::F64 ? 1e-280 : 1e-30));
    const Term length = select(head < 0, root(square), -root(square));
    const Term scale = select(skips, 0, quotient(length - head, length));
    const Term lead = select(skips, 1, head - length);
    w.full_barrier();
    w.when((step < own) & (own < w.end), [&] {
      const Term weight = scale * (top + quotient(sums[1], lead));
      const Term along = quotient(weight, lead);
      set_below([&](Term i) { return fma(-along, a(step, i), a(own, i)); });
      w.when(lane == 0, [&] { a.set(own, step, top - weight); });
    });
    w.full_barrier();
    w.when(own == step, [&] {
      set_below([&](Term i) { return quotient(a(own, i), lead); });
      w.when(lane == 0, [&] {
        a.set(own, step, select(skips, head, length));
        scales.set(w.u32(0), step, scale);
      });
    });
  });
}

/// The kernel that takes columns through a block's reflections. Each thread keeps to its own rows.
class Reflection : public Workgroup {
 public:
  explicit Reflection(Sides target)
      : Workgroup("reflect", team(target) * teams(target), ceil_div(target.columns, teams(target))),
        sides_(target) {}

  void turn(const Matrix& x, const Matrix& v, const Matrix& scales, Term first_column, bool backwards) {
    const int size = team(sides_);
    const Term column = place(Place::Item) / size;
    const Term height = select((first_column <= column) & (column < sides_.columns), u32(sides_.rows), 0);
    const Places rows = along(first + place(Place::Thread) % size, height, size, sides_.rows);
    each(first, end, 1, [&](Term count) {
      const Term step = backwards ? first + end - 1 - count : count;
      const auto both = [&](Term i) {
        return Terms{select(i < step, 0, select(i == step, 1, v(step, i))), x(column, i)};
      };
      const Term weight =
          sum(dot(rows, {constant(Scalar::of_float(x.dtype, 0))}, both), size)[0] * scales(u32(0), step);
      change(rows, both, [&](Term i, const Terms& old) { x.set(column, i, fma(-weight, old[0], old[1])); });
    });
  }

 private:
  static int team(Sides sides) {
    return std::max(next_power_of_two(sides.rows / 4, 32), next_power_of_two(sides.rows / 128, kThreads));
  }
  static int teams(Sides sides) { return next_power_of_two(sides.columns, kThreads / team(sides)); }

  Sides sides_;
};

}  // namespace

Qr qr(Value a) {
  const Sides sides = sides_of(a);
  if (a->count() == 0) return {a, diagonal(a)};
  // Scaling a column changes only R, and keeps its squares in range.
  const Value sizes = magnitude(a, {-2});
  Value x = by_columns(ops::apply(Fn::Div, {a, sizes}));
  Value scales = zeros_for(a, sides.least(), a->dtype);

  const int block = next_power_of_two(sides.least(), block_for(sides.rows));
  const int team = next_power_of_two(sides.rows / 4, kThreads / block);
  Workgroup panel("triangulate", block * team);
  const Matrix columns = panel.matrix(x);
  triangulate(panel, columns, panel.matrix(scales), team);
  Reflection beside(sides);
  const Matrix rest = beside.matrix(x);
  beside.turn(rest, rest, beside.matrix(scales), beside.end, false);
  for (int64_t first = 0; first < sides.least(); first += block) {
    const int64_t end = std::min(first + block, sides.least());
    panel.launch(first, end);
    if (end < sides.columns) beside.launch(first, end);
  }
  const Value factors = ops::swap_last_axes(x);
  const Value r = ops::triangle(ops::apply(Fn::Mul, {factors, sizes}), 0, true);
  return {ops::apply(Fn::Add, {r, ops::triangle(factors, -1, false)}), ops::squeeze(scales, {-2})};
}

Value reflect(const Qr& q, Value b, bool transposed) {
  const Sides sides = sides_of(q.factors);
  check(q.scales->rank() == q.factors->rank() - 1 && ops::fixed(q.scales->shape.back()) <= sides.least() &&
            sides_of(b).rows == sides.rows && b->dtype == q.factors->dtype && b->dtype == q.scales->dtype,
        "reflections of {}{} and {}{} do not fit {}{}", q.factors->dtype, shape_text(q.factors->shape),
        q.scales->dtype, shape_text(q.scales->shape), b->dtype, shape_text(b->shape));
  const int64_t count = ops::fixed(q.scales->shape.back());
  const Value row = ops::unsqueeze(q.scales, {-2});
  b = for_batch_of(for_batch_of(b, q.factors), row);
  if (count == 0 || b->count() == 0) return b;
  Value x = by_columns(b);
  Value normals = by_columns(for_batch_of(q.factors, b));
  Value scales = graph::own_copy(for_batch_of(row, b));
  Reflection w(sides_of(b));
  const Matrix target = w.matrix(x);
  const Matrix v = w.matrix(normals);
  w.turn(target, v, w.matrix(scales), w.u32(0), !transposed);
  const int block = block_for(sides.rows);
  for (int64_t done = 0; done < count; done += block) {
    const int64_t end = std::min(done + block, count);
    transposed ? w.launch(done, end) : w.launch(count - end, count - done);
  }
  return ops::swap_last_axes(x);
}

}  // namespace treadle::solvers
