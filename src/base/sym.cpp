// Polynomial arithmetic, substitution and printing. Division is in sym_divide.cpp, proofs in sym_bounds.cpp.
#include "base/sym.hpp"

#include <algorithm>

#include "base/check.hpp"

namespace treadle {
namespace {

using Kind = Atom::Kind;

int64_t add(int64_t a, int64_t b) {
  int64_t sum = 0;
  check(!__builtin_add_overflow(a, b, &sum), "a size does not fit in 64 bits");
  return sum;
}

int64_t multiply(int64_t a, int64_t b) {
  int64_t product = 0;
  check(!__builtin_mul_overflow(a, b, &product), "a size does not fit in 64 bits");
  return product;
}

std::strong_ordering compare_factors(const Term& a, const Term& b) {
  return std::lexicographical_compare_three_way(a.factors.begin(), a.factors.end(), b.factors.begin(),
                                                b.factors.end(), compare);
}

Sym extreme(Kind kind, const Sym& a, const Sym& b) {
  if (proves_nonnegative(b - a)) return kind == Kind::Min ? a : b;
  if (proves_nonnegative(a - b)) return kind == Kind::Min ? b : a;
  return Sym(make_atom({.kind = kind, .left = std::min(a, b), .right = std::max(a, b)}));
}

std::string atom_text(const AtomPtr& atom) {
  const auto operand = [](const Sym& value) {
    return value.is_constant() || value.atom() != nullptr ? to_string(value) : format("({})", value);
  };
  switch (atom->kind) {
    case Kind::Size: return atom->name;
    case Kind::Index: return format("i{}", atom->id);
    case Kind::Div: return format("({} / {})", operand(atom->left), operand(atom->right));
    case Kind::Mod: return format("({} % {})", operand(atom->left), operand(atom->right));
    default: return format("{}({}, {})", atom->kind == Kind::Min ? "min" : "max", atom->left, atom->right);
  }
}

}  // namespace

Sym::Sym(AtomPtr atom) : Sym(0, {{1, {std::move(atom)}}}) {}

Sym::Sym(int64_t constant, std::vector<Term> terms) : constant_(constant) {
  std::ranges::sort(terms, [](const Term& a, const Term& b) { return std::is_lt(compare_factors(a, b)); });
  std::vector<Term> merged;
  for (Term& term : terms) {
    if (term.factors.empty()) {
      constant_ = add(constant_, term.coefficient);
    } else if (!merged.empty() && std::is_eq(compare_factors(merged.back(), term))) {
      merged.back().coefficient = add(merged.back().coefficient, term.coefficient);
    } else {
      merged.push_back(std::move(term));
    }
  }
  std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
  if (!merged.empty()) terms_ = std::make_shared<const std::vector<Term>>(std::move(merged));
}

Sym Sym::size(std::string name) { return Sym(make_atom({.kind = Kind::Size, .name = std::move(name)})); }

Sym Sym::index(int id, const Sym& extent) {
  if (extent.is_constant() && extent.constant() <= 1) return 0;
  return Sym(make_atom({.kind = Kind::Index, .id = id, .left = extent}));
}

const Atom* Sym::atom() const {
  if (constant_ != 0 || terms().size() != 1) return nullptr;
  const Term& term = terms()[0];
  return term.coefficient == 1 && term.factors.size() == 1 ? term.factors[0].get() : nullptr;
}

std::strong_ordering compare(const AtomPtr& a, const AtomPtr& b) {
  if (a == b) return std::strong_ordering::equal;
  return std::tie(a->kind, a->id, a->name, a->left, a->right) <=>
         std::tie(b->kind, b->id, b->name, b->left, b->right);
}

std::strong_ordering operator<=>(const Sym& a, const Sym& b) {
  if (a.terms_ != b.terms_) {
    const auto order = std::lexicographical_compare_three_way(
        a.terms().begin(), a.terms().end(), b.terms().begin(), b.terms().end(),
        [](const Term& x, const Term& y) {
          const auto factors = compare_factors(x, y);
          return std::is_eq(factors) ? x.coefficient <=> y.coefficient : factors;
        });
    if (std::is_neq(order)) return order;
  }
  return a.constant_ <=> b.constant_;
}

Sym operator+(const Sym& a, const Sym& b) {
  if (a == 0) return b;
  if (b == 0) return a;
  std::vector<Term> terms(a.terms().begin(), a.terms().end());
  terms.insert(terms.end(), b.terms().begin(), b.terms().end());
  return {add(a.constant(), b.constant()), std::move(terms)};
}

Sym operator-(const Sym& a) { return a * -1; }
Sym operator-(const Sym& a, const Sym& b) { return a + -b; }

Sym operator*(const Sym& a, const Sym& b) {
  if (a == 1) return b;
  if (b == 1) return a;
  std::vector<Term> terms;
  for (const Term& x : a.terms()) {
    if (b.constant() != 0) terms.push_back({multiply(x.coefficient, b.constant()), x.factors});
    for (const Term& y : b.terms()) {
      Term& term = terms.emplace_back(Term{multiply(x.coefficient, y.coefficient), {}});
      std::ranges::merge(x.factors, y.factors, std::back_inserter(term.factors),
                         [](const AtomPtr& p, const AtomPtr& q) { return std::is_lt(compare(p, q)); });
    }
  }
  if (a.constant() != 0) {
    for (const Term& y : b.terms()) terms.push_back({multiply(y.coefficient, a.constant()), y.factors});
  }
  return {multiply(a.constant(), b.constant()), std::move(terms)};
}

Sym min(const Sym& a, const Sym& b) {
  return a.is_constant() && b.is_constant() ? std::min(a, b) : extreme(Kind::Min, a, b);
}

Sym max(const Sym& a, const Sym& b) {
  return a.is_constant() && b.is_constant() ? std::max(a, b) : extreme(Kind::Max, a, b);
}

Sym substitute(const Sym& value, const std::function<std::optional<Sym>(const Atom&)>& replacement) {
  const auto replace = [&](const AtomPtr& atom) -> Sym {
    if (atom->kind <= Kind::Index) {
      const auto other = replacement(*atom);
      return other ? *other : Sym(atom);
    }
    const Sym left = substitute(atom->left, replacement);
    const Sym right = substitute(atom->right, replacement);
    if (left == atom->left && right == atom->right) return Sym(atom);
    switch (atom->kind) {
      case Kind::Div: return left / right;
      case Kind::Mod: return left % right;
      case Kind::Min: return min(left, right);
      default: return max(left, right);
    }
  };
  Sym sum = value.constant();
  for (const Term& term : value.terms()) {
    Sym product = term.coefficient;
    for (const AtomPtr& factor : term.factors) product = product * replace(factor);
    sum = sum + product;
  }
  return recombine(sum);
}

Sym substitute(const Sym& value, std::span<const Sym> values) {
  return substitute(value, [&](const Atom& atom) {
    return atom.kind == Kind::Index ? std::optional(values[atom.id]) : std::nullopt;
  });
}

bool depends_on(const Sym& value, const Sym& variable) {
  const Atom* wanted = variable.atom();
  if (wanted == nullptr) return false;
  return std::ranges::any_of(value.terms(), [&](const Term& term) {
    return std::ranges::any_of(term.factors, [&](const AtomPtr& atom) {
      if (atom->kind > Kind::Index)
        return depends_on(atom->left, variable) || depends_on(atom->right, variable);
      return atom->kind == wanted->kind && atom->id == wanted->id && atom->name == wanted->name;
    });
  });
}

int complexity(const Sym& value) {
  int64_t count = 0;
  for (const Term& term : value.terms()) {
    for (const AtomPtr& atom : term.factors) count += atom->complexity;
  }
  return static_cast<int>(std::min<int64_t>(count, 1 << 24));
}

std::string to_string(const Sym& value) {
  std::string text;
  const auto append = [&](int64_t coefficient, const std::string& product) {
    std::string digits = std::to_string(coefficient);
    if (!text.empty()) {
      text += coefficient < 0 ? " - " : " + ";
      if (coefficient < 0) digits.erase(0, 1);
    }
    if (product.empty()) {
      text += digits;
    } else {
      text += digits == "1" ? product : digits + "*" + product;
    }
  };
  for (const Term& term : value.terms()) append(term.coefficient, join(term.factors, "*", atom_text));
  if (value.constant() != 0 || text.empty()) append(value.constant(), "");
  return text;
}

}  // namespace treadle
