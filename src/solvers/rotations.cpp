#include "solvers/rotations.hpp"

#include <bit>
#include <cmath>

#include "solvers/workgroup.hpp"

namespace treadle::solvers {
namespace {

/// The players who meet at a table, in a round of a tournament where each of `count`, an even number, meets
/// all others.
std::pair<Term, Term> opponents(int64_t count, Term round, Term table) {
  const int64_t last = count - 1;
  return {(round + table) % last, select(table == 0, last, (round + last - table) % last)};
}

}  // namespace

// A launch is one round of a tournament among blocks of rows. A workgroup takes two blocks, and plays a whole
// tournament among their rows. The number of launches is fixed, so those after a quiet tournament do nothing.
Rotated orthogonalize(Value given, int64_t width) {
  Value rows = graph::own_copy(given);
  const auto [count, length] = sides_of(rows);
  const int teams = next_power_of_two(ceil_div(count, 2), kBlock);
  const int team = next_power_of_two(width / 4, kThreads / kBlock);
  const int64_t tables = ceil_div(count, 2 * teams);
  const int64_t rounds = 2 * tables - 1;
  const int64_t launches = rounds * (10 + 2 * std::bit_width(static_cast<unsigned>(count)));
  const double epsilon = rows->dtype == DType::F64 ? 0x1p-52 : 0x1p-23;

  Workgroup w("orthogonalize", teams * team, tables);
  const auto a = w.matrix(rows);
  // How many launches there had been at the last rotation that counts.
  Value last = zeros_for(given, 1, DType::U32);
  const auto clock = w.matrix(last);
  const Term table = w.place(Place::Group);
  const Term lane = w.place(Place::Thread) % team;
  const Term awake = w.first < clock(w.u32(0), w.u32(0)) + rounds;
  const auto blocks = opponents(2 * tables, w.first % rounds, table);
  const auto row_of = [&](Term player) {
    return select(player < teams, blocks.first, blocks.second) * teams + player % teams;
  };
  const Term zero = w.constant(Scalar::of_float(a.dtype, 0));

  w.loop(w.u32(2 * teams - 1), [&](Term round) {
    const auto players = opponents(int64_t{2} * teams, round, w.place(Place::Thread) / team);
    const Term p = row_of(players.first);
    const Term q = row_of(players.second);
    const auto measured =
        Workgroup::along(lane, select(awake & (p < count) & (q < count), w.u32(width), 0), team, width);
    const Terms sums = w.sum(w.dot(measured, {zero, zero, zero},
                                   [&](Term j) {
                                     const Term x = a(p, j);
                                     const Term y = a(q, j);
                                     return Terms{x, x, y, y, x, y};
                                   }),
                             team);
    const Term noise = root(sums[0]) * root(sums[1]) * epsilon;
    // A row far below the rounding of the others would only go on shrinking.
    const double negligible = epsilon * epsilon / 256;
    w.when((noise < abs(sums[2]) * 2) & (negligible < sums[0]) & (negligible < sums[1]), [&] {
      const Term gap = sums[1] - sums[0];
      const Term twice = sums[2] * 2;
      const Term tangent = select(gap < 0, -twice, twice) / (abs(gap) + root(gap * gap + twice * twice));
      const Term secant = root(fma(tangent, tangent, 1));
      // As corrections to each row, so that rounding does not change its length.
      const Term sine = quotient(tangent, secant);
      const Term half = quotient(tangent, secant + 1);
      const auto both = [&](Term j) { return Terms{a(p, j), a(q, j)}; };
      w.change(Workgroup::along(lane, w.u32(length), team, length), both, [&](Term j, const Terms& old) {
        const Term x = old[0];
        const Term y = old[1];
        a.set(p, j, fma(-sine, fma(half, x, y), x));
        a.set(q, j, fma(sine, fma(-half, y, x), y));
      });
      w.when(noise * (4 + std::sqrt(width)) < abs(sums[2]), [&] { clock.set(w.u32(0), w.u32(0), w.end); });
    });
    w.full_barrier();
  });

  for (int64_t turn = 0; turn < launches; ++turn) w.launch(turn, turn + 1);
  return {rows, ops::less(last, static_cast<double>(launches - rounds + 1))};
}

}  // namespace treadle::solvers
