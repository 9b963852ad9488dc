#pragma once

#include <deque>

#include "base/shape.hpp"
#include "frontends/aten/tokens.hpp"

namespace treadle::aten {

/// A family of calls: tokens, some of which are expressions of named sizes.
class Pattern {
 public:
  /// Just this call.
  explicit Pattern(const Tokens& tokens) : tokens_(tokens.begin(), tokens.end()) {}
  /// Also those that differ from it in the tokens that `varying` marks.
  Pattern(const Tokens& tokens, const std::vector<bool>& varying);

  const std::vector<Sym>& tokens() const { return tokens_; }
  bool is_fixed() const { return variables_.empty(); }
  /// The sizes at which this is `tokens`.
  std::optional<Sizes> match(const Tokens& tokens) const;

 private:
  /// A token is `(size - shift) * multiple`. Vectors need the multiple to be known.
  struct Variable {
    std::size_t token;
    int64_t multiple;
    int64_t shift;
  };

  std::vector<Sym> tokens_;
  std::vector<Variable> variables_;
};

/// The tokens without the sizes, strides, offsets and integers that a pattern can let vary.
/// Values up to `kept` stay, and that is at least 1: 0, 1 and negative integers mean something of their own.
Tokens layout_class(Tokens tokens, int64_t kept);

/// The tokens in which a call differs from each of at least `patience` earlier ones of its class, if there
/// are such.
std::optional<std::vector<bool>> changing_tokens(const Tokens& tokens, const std::deque<Tokens>& earlier,
                                                 int patience);

}  // namespace treadle::aten
