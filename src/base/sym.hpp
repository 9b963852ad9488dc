#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/text.hpp"

#pragma GCC visibility push(default)
namespace treadle {

using std::int64_t;

struct Atom;
using AtomPtr = std::shared_ptr<const Atom>;

/// A coefficient times a sorted product of atoms.
struct Term {
  int64_t coefficient;
  std::vector<AtomPtr> factors;
};

/// A symbolic integer: a polynomial over atoms, kept in a canonical form so that equal forms compare equal.
/// It serves both as the size of a dimension and as an index expression.
class Sym {
 public:
  Sym() = default;
  Sym(int64_t value) : constant_(value) {}  // NOLINT(google-explicit-constructor)
  explicit Sym(AtomPtr atom);
  /// Sorts and merges `terms`.
  Sym(int64_t constant, std::vector<Term> terms);

  /// A size that is known at run time, and is at least 1.
  static Sym size(std::string name);
  /// A variable in [0, extent). It is the constant 0 where the extent is 1.
  static Sym index(int id, const Sym& extent);

  bool is_constant() const { return terms_ == nullptr; }
  /// The constant term, which is the value if `is_constant()`.
  int64_t constant() const { return constant_; }
  std::span<const Term> terms() const { return terms_ ? std::span(*terms_) : std::span<const Term>(); }
  /// The atom, if this is exactly one.
  const Atom* atom() const;

  friend bool operator==(const Sym& a, const Sym& b) { return std::is_eq(a <=> b); }
  friend std::strong_ordering operator<=>(const Sym& a, const Sym& b);

 private:
  int64_t constant_ = 0;
  std::shared_ptr<const std::vector<Term>> terms_;
};

/// Constant bounds, both included. The limits of int64_t stand for "unbounded".
struct Interval {
  int64_t low;
  int64_t high;
};

struct Atom {
  enum class Kind : std::uint8_t { Size, Index, Div, Mod, Min, Max };
  Kind kind;
  std::string name{};  // Size
  int id = 0;          // Index
  Sym left{};          // An Index keeps its extent here.
  Sym right{};
  Interval interval{};
  bool has_index = false;
  int complexity = 1;
};

AtomPtr make_atom(Atom atom);
std::strong_ordering compare(const AtomPtr& a, const AtomPtr& b);

Sym operator+(const Sym& a, const Sym& b);
Sym operator-(const Sym& a, const Sym& b);
Sym operator-(const Sym& a);
Sym operator*(const Sym& a, const Sym& b);
/// Division rounds down. A divisor that is not a constant must be positive.
Sym operator/(const Sym& a, const Sym& b);
Sym operator%(const Sym& a, const Sym& b);
Sym ceil_div(const Sym& a, const Sym& b);
Sym min(const Sym& a, const Sym& b);
Sym max(const Sym& a, const Sym& b);

/// Joins quotients with their remainders: `x / n * n + x % n` becomes `x`.
Sym recombine(const Sym& value);

/// Replaces each Size or Index for which `replacement` has a value, and simplifies.
Sym substitute(const Sym& value, const std::function<std::optional<Sym>(const Atom&)>& replacement);
/// Replaces the Index whose id is i by `values[i]`.
Sym substitute(const Sym& value, std::span<const Sym> values);
/// The value of an expression of indices alone, where the Index whose id is i is `indices[i]`.
int64_t evaluate_at(const Sym& value, std::span<const int64_t> indices);
/// Whether the variable, a Size or an Index, occurs in `value`.
bool depends_on(const Sym& value, const Sym& variable);

/// How many atoms it has, written out in full.
int complexity(const Sym& value);

Interval interval_of(const Sym& value);
/// True only where it holds for all values of the variables. False means "not known".
bool proves_nonnegative(const Sym& value);
inline bool proves_less(const Sym& a, const Sym& b) { return proves_nonnegative(b - a - 1); }
inline bool proves_multiple(const Sym& value, const Sym& of) { return value % of == 0; }

std::string to_string(const Sym& value);

}  // namespace treadle
#pragma GCC visibility pop

template <>
struct fmt::formatter<treadle::Sym>
    : treadle::TextFormatter<treadle::Sym,
                             static_cast<std::string (*)(const treadle::Sym&)>(treadle::to_string)> {};
