// Quotients and remainders. These rules are what lets reshapes compose and vector accesses be recognised.
#include <algorithm>
#include <numeric>

#include "base/sym.hpp"

namespace treadle {
namespace {

using Kind = Atom::Kind;

bool before(const AtomPtr& a, const AtomPtr& b) { return std::is_lt(compare(a, b)); }

int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0); }

Sym from_term(Term term) { return {0, {std::move(term)}}; }

std::optional<Term> as_term(const Sym& value) {
  if (value.is_constant()) return Term{value.constant(), {}};
  if (value.constant() == 0 && value.terms().size() == 1) return value.terms()[0];
  return std::nullopt;
}

/// The terms of `value` that `divisor` divides, each divided by it.
Sym whole_part(const Sym& value, const Term& divisor) {
  std::vector<Term> terms;
  for (const Term& term : value.terms()) {
    if (term.coefficient % divisor.coefficient != 0) continue;
    if (!std::ranges::includes(term.factors, divisor.factors, before)) continue;
    Term& quotient = terms.emplace_back(Term{term.coefficient / divisor.coefficient, {}});
    std::ranges::set_difference(term.factors, divisor.factors, std::back_inserter(quotient.factors), before);
  }
  return {divisor.factors.empty() ? floor_div(value.constant(), divisor.coefficient) : 0, std::move(terms)};
}

bool within(const Sym& value, const Sym& end) { return proves_nonnegative(value) && proves_less(value, end); }

/// `value = quotient * divisor + rest`.
struct Split {
  Sym quotient;
  Sym rest;
};

Split split(const Sym& value, const Sym& divisor) {
  if (const auto term = as_term(divisor)) {
    const Sym quotient = whole_part(value, *term);
    const Sym rest = value - quotient * divisor;
    // A negative rest borrows one divisor, as in `(n * m - 1) / m`.
    if (!divisor.is_constant() && within(rest + divisor, divisor)) return {quotient - 1, rest + divisor};
    return {quotient, rest};
  }
  const Term& leading =
      *std::ranges::max_element(divisor.terms(), {}, [](const Term& t) { return t.factors.size(); });
  const Sym quotient = whole_part(value, leading);
  const Sym rest = value - quotient * divisor;
  return proves_nonnegative(rest) ? Split{quotient, rest} : Split{0, value};
}

/// A factor of the divisor by which `value` splits with a rest below that factor.
std::optional<std::pair<Sym, Split>> common_factor(const Sym& value, const Sym& divisor) {
  const auto whole = as_term(divisor);
  int64_t content = divisor.constant();
  for (const Term& term : divisor.terms()) content = std::gcd(content, term.coefficient);
  for (const Term& term : value.terms()) {
    Term common{std::gcd(term.coefficient, content), {}};
    if (whole)
      std::ranges::set_intersection(term.factors, whole->factors, std::back_inserter(common.factors), before);
    const Sym factor = from_term(common);
    if (factor == 1 || factor == divisor) continue;
    // Only an atom that is known to be positive can be divided by.
    if (interval_of(factor).low < 1) continue;
    Split parts = split(value, factor);
    if (within(parts.rest, factor)) return std::pair(factor, std::move(parts));
  }
  return std::nullopt;
}

struct Division {
  Sym quotient;
  Sym remainder;
};

Division divide(const Sym& value, const Sym& divisor) {
  // Sizes for which a plan's requirements fail may reach this; nothing uses the result.
  if (divisor == 0) return {0, 0};
  if (divisor == 1) return {value, 0};
  if (divisor.is_constant() && divisor.constant() < 0) {
    const Division flipped = divide(-value, -divisor);
    return {flipped.quotient, -flipped.remainder};
  }
  const auto [whole, rest] = split(recombine(value), divisor);
  if (rest == 0 || within(rest, divisor)) return {whole, rest};
  if (const auto common = common_factor(rest, divisor)) {
    const auto& [factor, parts] = *common;
    const Division inner = divide(parts.quotient, split(divisor, factor).quotient);
    return {whole + inner.quotient, inner.remainder * factor + parts.rest};
  }
  const auto opaque = [&](Kind kind) {
    return Sym(make_atom({.kind = kind, .left = rest, .right = divisor}));
  };
  if (const Atom* inner = rest.atom()) {
    if (inner->kind == Kind::Div) return {whole + inner->left / (inner->right * divisor), opaque(Kind::Mod)};
    if (inner->kind == Kind::Mod && split(inner->right, divisor).rest == 0) {
      const Division outer = divide(inner->left, divisor);
      return {whole + outer.quotient % split(inner->right, divisor).quotient, outer.remainder};
    }
  }
  return {whole + opaque(Kind::Div), opaque(Kind::Mod)};
}

bool is_division(const AtomPtr& atom) { return atom->kind == Kind::Div || atom->kind == Kind::Mod; }

int count_divisions(const Sym& value) {
  int count = 0;
  for (const Term& term : value.terms()) {
    for (const AtomPtr& atom : term.factors) {
      if (is_division(atom)) count += 1 + count_divisions(atom->left);
    }
  }
  return count;
}

}  // namespace

Sym operator/(const Sym& a, const Sym& b) {
  if (a.is_constant() && b.is_constant() && b.constant() > 0) return floor_div(a.constant(), b.constant());
  return divide(a, b).quotient;
}

Sym operator%(const Sym& a, const Sym& b) { return divide(a, b).remainder; }

int64_t evaluate_at(const Sym& value, std::span<const int64_t> indices) {
  const auto of_atom = [&](const Atom& atom) {
    if (atom.kind == Kind::Index) return indices[atom.id];
    const int64_t left = evaluate_at(atom.left, indices);
    const int64_t right = evaluate_at(atom.right, indices);
    if (atom.kind >= Kind::Min) return atom.kind == Kind::Min ? std::min(left, right) : std::max(left, right);
    return atom.kind == Kind::Div ? floor_div(left, right) : left - floor_div(left, right) * right;
  };
  int64_t sum = value.constant();
  for (const Term& term : value.terms()) {
    int64_t product = term.coefficient;
    for (const AtomPtr& factor : term.factors) product *= of_atom(*factor);
    sum += product;
  }
  return sum;
}

Sym ceil_div(const Sym& a, const Sym& b) { return (a + b - 1) / b; }

Sym recombine(const Sym& value) {
  if (std::ranges::count_if(value.terms(),
                            [](const Term& t) { return std::ranges::any_of(t.factors, is_division); }) < 2) {
    return value;
  }
  for (const Term& term : value.terms()) {
    for (const AtomPtr& atom : term.factors) {
      if (atom->kind != Kind::Mod) continue;
      const Sym expanded = atom->left - atom->left / atom->right * atom->right;
      const Sym candidate = value + whole_part(value, {1, {atom}}) * (expanded - Sym(atom));
      if (candidate.terms().size() < value.terms().size() + atom->left.terms().size() - 1 &&
          count_divisions(candidate) < count_divisions(value)) {
        return recombine(candidate);
      }
    }
  }
  return value;
}

}  // namespace treadle
