#include "eager/pattern.hpp"

#include <algorithm>

namespace treadle::aten {
namespace {

constexpr int64_t kVector = 8;

int64_t multiple_of(int64_t value) { return value % kVector == 0 ? kVector : 1; }

std::string size_name(std::size_t number) { return format("s{}", number); }

}  // namespace

Pattern::Pattern(const Tokens& tokens, const std::vector<bool>& varying) : Pattern(tokens) {
  // Tokens that are equal now are taken to stay so.
  std::map<int64_t, Sym> by_value;
  const auto variable = [&](std::size_t at, int64_t shift) {
    variables_.push_back({at, multiple_of(tokens[at]), shift});
    return (Sym::size(size_name(variables_.size() - 1)) - shift) * multiple_of(tokens[at]);
  };
  const auto vary = [&](std::size_t at) {
    if (!varying[at]) return;
    if (!by_value.contains(tokens[at])) by_value[tokens[at]] = variable(at, 0);
    tokens_[at] = by_value[tokens[at]];
  };
  for (std::size_t at = 1; at < tokens.size(); at += token_count(tokens, at)) {
    if (static_cast<Tag>(tokens[at]) == Tag::Integer) vary(at + 1);
    if (static_cast<Tag>(tokens[at]) != Tag::Tensor) continue;
    if (varying[at + kOffset]) tokens_[at + kOffset] = variable(at + kOffset, 1);
    const auto rank = static_cast<std::size_t>(tokens[at + kRank]);
    std::vector<std::size_t> strides;
    for (std::size_t size = at + kSizes; size < at + kSizes + rank; ++size) {
      vary(size);
      strides.push_back(size + rank);
    }
    // A stride that spans an inner axis stays that product.
    std::ranges::sort(strides, {}, [&](std::size_t stride) { return tokens[stride]; });
    for (const std::size_t stride : strides) {
      const auto inner = std::ranges::find_if(strides, [&](std::size_t other) {
        return tokens[other] < tokens[stride] && tokens[other] * tokens[other - rank] == tokens[stride];
      });
      if (varying[stride] && inner != strides.end()) {
        tokens_[stride] = tokens_[*inner] * tokens_[*inner - rank];
      } else {
        vary(stride);
      }
    }
  }
}

std::optional<Sizes> Pattern::match(const Tokens& tokens) const {
  Sizes sizes;
  for (const Variable& variable : variables_) {
    if (multiple_of(tokens[variable.token]) != variable.multiple) return std::nullopt;
    sizes.emplace(size_name(sizes.size()), tokens[variable.token] / variable.multiple + variable.shift);
  }
  const auto fits = [&](const Sym& expected, int64_t token) {
    return (expected.is_constant() ? expected.constant() : evaluate(expected, sizes)) == token;
  };
  return std::ranges::equal(tokens_, tokens, fits) ? std::optional(sizes) : std::nullopt;
}

Tokens layout_class(Tokens tokens, int64_t kept) {
  const auto forget = [&](std::size_t at) { tokens[at] = std::min(tokens[at], kept + 1); };
  for (std::size_t at = 1; at < tokens.size(); at += token_count(tokens, at)) {
    if (static_cast<Tag>(tokens[at]) == Tag::Integer) forget(at + 1);
    if (static_cast<Tag>(tokens[at]) != Tag::Tensor) continue;
    tokens[at + kOffset] = 0;
    for (std::size_t field = kSizes; field < token_count(tokens, at); ++field) forget(at + field);
  }
  return tokens;
}

std::optional<std::vector<bool>> changing_tokens(const Tokens& tokens, const std::deque<Tokens>& earlier,
                                                 int patience) {
  std::map<std::vector<bool>, int> counts;
  for (const Tokens& other : earlier) {
    std::vector<bool> differs(tokens.size());
    for (std::size_t i = 0; i < tokens.size(); ++i) differs[i] = tokens[i] != other[i];
    if (other != tokens && ++counts[differs] == patience) return differs;
  }
  return std::nullopt;
}

}  // namespace treadle::aten
