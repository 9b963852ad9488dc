// What can be proved about the sign of a symbolic integer.
#include <algorithm>
#include <limits>

#include "base/sym.hpp"

namespace treadle {
namespace {

using Kind = Atom::Kind;

constexpr int64_t kHighest = std::numeric_limits<int64_t>::max();
constexpr int64_t kLowest = std::numeric_limits<int64_t>::min();
/// A product of sums doubles with each factor, so a proof gives up past this.
constexpr std::size_t kMostTerms = 256;
constexpr int kMaxCaseSplits = 3;

bool unbounded(int64_t bound) { return bound == kHighest || bound == kLowest; }

int64_t add_bounds(int64_t a, int64_t b, int64_t unknown) {
  int64_t sum = 0;
  return unbounded(a) || unbounded(b) || __builtin_add_overflow(a, b, &sum) ? unknown : sum;
}

int64_t multiply_bounds(int64_t a, int64_t b) {
  if (a == 0 || b == 0) return 0;
  int64_t product = 0;
  if (!unbounded(a) && !unbounded(b) && !__builtin_mul_overflow(a, b, &product)) return product;
  return (a < 0) == (b < 0) ? kHighest : kLowest;
}

Interval multiply(Interval a, Interval b) {
  const auto [low, high] = std::minmax({multiply_bounds(a.low, b.low), multiply_bounds(a.low, b.high),
                                        multiply_bounds(a.high, b.low), multiply_bounds(a.high, b.high)});
  return {low, high};
}

Interval interval_of_atom(const Atom& atom) {
  const Interval left = interval_of(atom.left);
  const Interval right = interval_of(atom.right);
  switch (atom.kind) {
    case Kind::Size: return {1, kHighest};
    case Kind::Index: return {0, add_bounds(left.high, -1, kHighest)};
    case Kind::Mod: return {0, add_bounds(right.high, -1, kHighest)};
    case Kind::Min: return {std::min(left.low, right.low), std::min(left.high, right.high)};
    case Kind::Max: return {std::max(left.low, right.low), std::max(left.high, right.high)};
    default: break;
  }
  const int64_t least = std::max<int64_t>(right.low, 1);
  const int64_t most = std::max(right.high, least);
  const auto divide = [](int64_t a, int64_t b) { return unbounded(a) ? a : (Sym(a) / b).constant(); };
  return {divide(left.low, left.low < 0 ? least : most), divide(left.high, left.high < 0 ? most : least)};
}

bool has_index(const Sym& value) {
  return std::ranges::any_of(value.terms(), [](const Term& term) {
    return std::ranges::any_of(term.factors, [](const AtomPtr& atom) { return atom->has_index; });
  });
}

std::optional<Sym> bound(const Sym& value, bool upper);

std::optional<Sym> bound_atom(const AtomPtr& atom, bool upper) {
  if (!atom->has_index) return Sym(atom);
  if (atom->kind == Kind::Index) return upper ? atom->left - 1 : 0;
  if (atom->kind == Kind::Mod) return upper ? bound(atom->right - 1, true) : Sym(0);
  const auto left = bound(atom->left, upper);
  const auto right = bound(atom->right, upper);
  if (!left || !right) return std::nullopt;
  if (atom->kind == Kind::Div) return has_index(atom->right) ? std::nullopt : std::optional(*left / *right);
  return atom->kind == Kind::Min ? min(*left, *right) : max(*left, *right);
}

/// A bound over all values of the indices, as an expression of sizes alone.
std::optional<Sym> bound(const Sym& value, bool upper) {
  Sym sum = value.constant();
  for (const Term& term : value.terms()) {
    Sym product = term.coefficient;
    for (const AtomPtr& factor : term.factors) {
      const auto end = bound_atom(factor, upper == (term.coefficient > 0));
      if (!end) return std::nullopt;
      // A product grows with each factor only while no factor, and no bound of one, is negative.
      if (term.factors.size() > 1 &&
          (factor->interval.low < 0 || (!proves_nonnegative(*end) && factor->kind != Kind::Index))) {
        return std::nullopt;
      }
      product = product * *end;
      if (product.terms().size() > kMostTerms) return std::nullopt;
    }
    sum = sum + product;
  }
  return sum;
}

/// Writes each atom as its least value plus something that is not negative, and looks at the signs.
bool nonnegative_when_shifted(const Sym& value) {
  Sym sum = value.constant();
  for (const Term& term : value.terms()) {
    Sym product = term.coefficient;
    for (const AtomPtr& factor : term.factors) {
      if (unbounded(factor->interval.low)) return false;
      product = product * (Sym(factor) + factor->interval.low);
      if (product.terms().size() > kMostTerms) return false;
    }
    sum = sum + product;
  }
  return sum.constant() >= 0 &&
         std::ranges::all_of(sum.terms(), [](const Term& t) { return t.coefficient > 0; });
}

bool nonnegative(const Sym& value, int splits) {
  if (interval_of(value).low >= 0 || nonnegative_when_shifted(value)) return true;
  if (splits == 0) return false;
  for (const Term& term : value.terms()) {
    const AtomPtr& atom = term.factors[0];
    if (term.factors.size() > 1 || atom->kind < Kind::Min) continue;
    const auto with = [&](const Sym& side) {
      return nonnegative(value + (side - Sym(atom)) * term.coefficient, splits - 1);
    };
    const bool either = (atom->kind == Kind::Max) == (term.coefficient > 0);
    if (either ? with(atom->left) || with(atom->right) : with(atom->left) && with(atom->right)) return true;
  }
  return false;
}

}  // namespace

AtomPtr make_atom(Atom atom) {
  atom.interval = interval_of_atom(atom);
  atom.has_index = atom.kind == Kind::Index || has_index(atom.left) || has_index(atom.right);
  if (atom.kind > Kind::Index) atom.complexity += complexity(atom.left) + complexity(atom.right);
  return std::make_shared<const Atom>(std::move(atom));
}

Interval interval_of(const Sym& value) {
  Interval sum{value.constant(), value.constant()};
  for (const Term& term : value.terms()) {
    Interval product{term.coefficient, term.coefficient};
    for (const AtomPtr& factor : term.factors) product = multiply(product, factor->interval);
    sum = {add_bounds(sum.low, product.low, kLowest), add_bounds(sum.high, product.high, kHighest)};
  }
  return sum;
}

bool proves_nonnegative(const Sym& value) {
  const Interval interval = interval_of(value);
  if (interval.low >= 0 || interval.high < 0) return interval.low >= 0;
  const auto least = bound(value, false);
  return least && nonnegative(*least, kMaxCaseSplits);
}

}  // namespace treadle
