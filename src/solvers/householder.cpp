// QR by Householder's reflections. Kernels see a matrix as a(column, row), and a team of threads has a
// column.
#include "base/check.hpp"
#include "solvers/held.hpp"
#include "solvers/panels.hpp"

namespace treadle::solvers {
namespace {

using Matrix = Workgroup::Matrix;

/// Every thread sums a product for each column at each step, so a wider block is slower.
constexpr int kHeldColumns = 8;
constexpr int kMostHeldOfColumn = 32;

/// The reflection that clears what lies below `head`, whose squares sum to `below`.
struct Mirror {
  Mirror(Term head, Term below) {
    const Term square = fma(head, head, below);
    // Squares that underflow would give a reflection that is not orthogonal.
    const Term skips = (below == 0) | (square < (head.dtype() == DType::F64 ? 1e-280 : 1e-30));
    const Term length = select(head < 0, root(square), -root(square));
    scale = select(skips, 0, quotient(length - head, length));
    lead = select(skips, 1, head - length);
    diagonal = select(skips, head, length);
  }

  Term scale;
  Term lead;  ///< What lies below, over this, is the normal.
  Term diagonal;
};

/// Finds the reflections of a block's columns, with a few rows in the registers of each thread.
void triangulate_held(Workgroup& w, const Matrix& a, const Matrix& scales, int block) {
  const HeldRows rows = hold_rows(w, a, block);
  const Board heads(w, a.dtype, block);
  w.each(w.first, w.end, 1, [&](Term step) {
    const auto is_below = [&](Term number) { return (step < number) & (number < a.width); };
    Terms sums(block, w.constant(Scalar::of_float(a.dtype, 0)));
    for (const auto& [number, line] : rows) {
      w.when(number == step, [&] { heads.post(step, line); });
      for (int t = 0; t < block; ++t)
        sums[t] = select(is_below(number), fma(line[0], line[t], sums[t]), sums[t]);
    }
    w.barrier();
    sums = w.sum(sums, w.kernel().threads);
    const Mirror mirror(heads(step, w.u32(0)), sums[0]);
    const Term inverse = quotient(like(mirror.lead, 1), mirror.lead);
    Terms weights;
    for (int t = 0; t < block; ++t)
      weights.push_back(
          select(step + t < w.end, mirror.scale * fma(sums[t], inverse, heads(step, w.u32(t))), 0));
    for (const auto& [number, line] : rows) {
      const Term finished = select(is_below(number), quotient(line[0], mirror.lead),
                                   select(number == step, mirror.diagonal, line[0]));
      line.advance(select(is_below(number), finished, cast(number == step, a.dtype)),
                   [&](int t) { return weights[t]; });
      line.append(finished);
    }
    w.when(w.place(Place::Thread) == 0, [&] { scales.set(w.u32(0), step, mirror.scale); });
  });
  w.full_barrier();
  for (const auto& [number, line] : rows) line.put_back(w, a, number < a.width, number);
}

/// The same in memory, for columns of any length.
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
    const Mirror mirror(a(step, step), sums[0]);
    const Term top = a(column, step);
    w.full_barrier();
    w.when((step < own) & (own < w.end), [&] {
      const Term weight = mirror.scale * (top + quotient(sums[1], mirror.lead));
      const Term along = quotient(weight, mirror.lead);
      set_below([&](Term i) { return fma(-along, a(step, i), a(own, i)); });
      w.when(lane == 0, [&] { a.set(own, step, top - weight); });
    });
    w.full_barrier();
    w.when(own == step, [&] {
      set_below([&](Term i) { return quotient(a(own, i), mirror.lead); });
      w.when(lane == 0, [&] {
        a.set(own, step, mirror.diagonal);
        scales.set(w.u32(0), step, mirror.scale);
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
    const Share share{column, first + place(Place::Thread) % size,
                      select((first_column <= column) & (column < sides_.columns), u32(sides_.rows), 0)};
    // A workgroup whose columns are all finished takes no step.
    const Term until = select(first_column < (place(Place::Group) + 1) * teams(sides_), end, first);
    const auto each_step = [&](const Step& body) {
      each(first, until, 1, [&](Term count) {
        const Term step = backwards ? first + end - 1 - count : count;
        body([&](Term i) { return select(i < step, 0, select(i == step, 1, v(step, i))); },
             scales(u32(0), step));
      });
    };
    sides_.rows > size* kMostHeldOfColumn ? turn_in_memory(x, share, each_step)
                                          : turn_held(x, share, each_step);
  }

 private:
  /// A thread has every row of `column` that is a whole number of teams from `top`, up to `height`.
  struct Share {
    Term column;
    Term top;
    Term height;
  };
  using Normal = std::function<Term(Term row)>;
  using Step = std::function<void(const Normal& normal, Term scale)>;
  using Steps = std::function<void(const Step&)>;

  void turn_in_memory(const Matrix& x, const Share& share, const Steps& each_step) {
    const Places rows = along(share.top, share.height, team(sides_), sides_.rows);
    each_step([&](const Normal& normal, Term scale) {
      const auto both = [&](Term i) { return Terms{normal(i), x(share.column, i)}; };
      const Term weight = sum(dot(rows, {like(scale, 0)}, both), team(sides_))[0] * scale;
      change(rows, both,
             [&](Term i, const Terms& old) { x.set(share.column, i, fma(-weight, old[0], old[1])); });
    });
  }

  void turn_held(const Matrix& x, const Share& share, const Steps& each_step) {
    const int size = team(sides_);
    const auto exists = [&](int i) { return share.top + i * size < share.height; };
    const auto row = [&](int i) { return select(exists(i), share.top + i * size, 0); };
    std::vector<kernel::Variable> own;
    for (int i = 0; i * size < sides_.rows; ++i)
      own.push_back(variable(x(least(share.column, sides_.columns - 1), row(i))));
    each_step([&](const Normal& normal, Term scale) {
      Terms normals;
      Term product = like(scale, 0);
      for (int i = 0; i < std::ssize(own); ++i) {
        normals.push_back(normal(row(i)));
        product = select(exists(i), fma(normals[i], own[i].get(), product), product);
      }
      const Term weight = sum({product}, size)[0] * scale;
      for (int i = 0; i < std::ssize(own); ++i) own[i].set(fma(-weight, normals[i], own[i].get()));
    });
    for (int i = 0; i < std::ssize(own); ++i)
      when(exists(i), [&] { x.set(share.column, row(i), own[i].get()); });
  }

  static int team(Sides sides) {
    return std::max(next_power_of_two(sides.rows / 4, 32),
                    next_power_of_two(ceil_div(sides.rows, kMostHeldOfColumn), kThreads));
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

  const int held = std::min(held_columns(sides, a->dtype), kHeldColumns);
  const int block = held > 0 ? held : next_power_of_two(sides.least(), block_for(sides.rows));
  const int team = next_power_of_two(sides.rows / 4, kThreads / block);
  Workgroup panel("triangulate", held > 0 ? next_power_of_two(sides.rows, kThreads) : block * team);
  const Matrix columns = panel.matrix(x);
  const Matrix found = panel.matrix(scales);
  held > 0 ? triangulate_held(panel, columns, found, block) : triangulate(panel, columns, found, team);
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
