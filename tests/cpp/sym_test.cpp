#include <gtest/gtest.h>

#include <random>

#include "base/shape.hpp"

namespace treadle {

void PrintTo(const Sym& value, std::ostream* out) { *out << to_string(value); }

namespace {

/// An expression beside the number that plain arithmetic gives it.
struct Sample {
  Sym sym;
  int64_t value;
};

int64_t floor_div(int64_t a, int64_t b) { return (a - ((a % b) + b) % b) / b; }

class RandomExpressions {
 public:
  explicit RandomExpressions(unsigned seed) : engine_(seed) {
    for (const char* name : {"m", "n"}) {
      sizes_.push_back({Sym::size(name), between(1, 9)});
      named_[name] = sizes_.back().value;
    }
    for (int id = 0; id < 4; ++id) {
      const Sample extent = positive();
      indices_.push_back(
          {Sym::index(id, extent.sym), between(0, 2) == 0 ? extent.value - 1 : between(0, extent.value - 1)});
    }
  }

  Sample any(int depth) {
    if (depth == 0) {
      const int64_t number = between(-9, 9);
      return between(0, 3) == 0   ? Sample{number, number}
             : between(0, 3) == 0 ? positive()
                                  : indices_[between(0, 3)];
    }
    const Sample a = any(depth - 1);
    const Sample b = any(static_cast<int>(between(0, depth - 1)));
    const Sample d = positive();
    const int64_t quotient = floor_div(a.value, d.value);
    switch (between(0, 8)) {
      case 0: return {a.sym + b.sym, a.value + b.value};
      case 1: return {a.sym - b.sym, a.value - b.value};
      case 2: return {a.sym * d.sym + b.sym, a.value * d.value + b.value};
      case 3: return {a.sym / d.sym, quotient};
      case 4: return {a.sym % d.sym, a.value - quotient * d.value};
      case 5: return {min(a.sym, b.sym), std::min(a.value, b.value)};
      case 6: return {max(a.sym, b.sym), std::max(a.value, b.value)};
      case 7: return {recombine(a.sym / d.sym * d.sym + a.sym % d.sym + b.sym), a.value + b.value};
      default: return depth > 2 ? a : Sample{a.sym * b.sym, a.value * b.value};
    }
  }

  int64_t evaluate(const Sym& sym) const {
    return substitute(
               sym,
               [&](const Atom& atom) {
                 return Sym(atom.kind == Atom::Kind::Size ? named_.at(atom.name) : indices_[atom.id].value);
               })
        .constant();
  }

 private:
  int64_t between(int64_t low, int64_t high) { return std::uniform_int_distribution(low, high)(engine_); }

  Sample positive() {
    const int64_t number = std::array{1, 2, 3, 4, 6, 8, 12, 16}[between(0, 7)];
    const Sample& size = sizes_[between(0, 1)];
    switch (between(0, 6)) {
      case 0: return {size.sym * number, size.value * number};
      case 1: return {size.sym + number, size.value + number};
      case 2: return {sizes_[0].sym * size.sym, sizes_[0].value * size.value};
      case 3: return {ceil_div(size.sym, number), floor_div(size.value + number - 1, number)};
      default: return {number, number};
    }
  }

  std::mt19937 engine_;
  Sizes named_;
  std::vector<Sample> sizes_;
  std::vector<Sample> indices_;
};

TEST(Sym, RandomExpressionsKeepTheirValueAndBounds) {
  for (unsigned seed = 0; seed < 30000; ++seed) {
    RandomExpressions random(seed);
    const Sample sample = random.any(4);
    ASSERT_EQ(random.evaluate(sample.sym), sample.value) << "seed " << seed << ": " << to_string(sample.sym);
    const Interval interval = interval_of(sample.sym);
    ASSERT_TRUE(interval.low <= sample.value && sample.value <= interval.high) << "seed " << seed;
    ASSERT_FALSE(proves_less(sample.sym, sample.value) || proves_less(sample.value, sample.sym))
        << "seed " << seed;
  }
}

TEST(Sym, ReshapesCancel) {
  const Sym batch = Sym::size("batch");
  const Sym length = Sym::size("length");
  for (const auto& [from, to] :
       std::vector<std::pair<Shape, Shape>>{{{batch, length, 384}, {batch, length, 12, 32}},
                                            {{batch * length, 64}, {batch, length, 64}},
                                            {{batch, length + 1, 8}, {batch * (length + 1), 8}},
                                            {{6, 10, 4}, {4, 5, 12}}}) {
    const Coordinates there = unflatten(flatten(axes_of(from), from), to);
    EXPECT_EQ(unflatten(flatten(there, to), from), axes_of(from));
  }
}

TEST(Sym, AlignedLanesLeaveADivision) {
  const Sym run = Sym::index(0, Sym::size("n"));
  const Sym lane = Sym::index(1, 8);
  EXPECT_EQ((run * 8 + lane) / 64, run / 8);
  EXPECT_EQ((run * 8 + lane) % 64, run % 8 * 8 + lane);
}

TEST(Sym, AProofAboutAProductOfManySizesEnds) {
  Sym count = 1;
  for (int axis = 0; axis < 70; ++axis) count = count * Sym::size(format("n{}", axis));
  EXPECT_FALSE(proves_nonnegative(count - 12));
}

TEST(Sym, ProvesBoundsOfSymbolicExtents) {
  const Sym m = Sym::size("m");
  const Sym n = Sym::size("n");
  EXPECT_TRUE(proves_less(Sym::index(0, m) * n + Sym::index(1, n), m * n));
  EXPECT_TRUE(proves_nonnegative(n - min(n, 512)));
  EXPECT_FALSE(proves_less(m, n));
}

}  // namespace
}  // namespace treadle
