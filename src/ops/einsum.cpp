#include <algorithm>

#include "base/check.hpp"
#include "ops/ops.hpp"

namespace treadle::ops {
namespace {

/// A tensor with a letter for each axis. The axes of an ellipsis have the numbers from 1, counted from its
/// end.
struct Term {
  Value value;
  std::string letters;
};

std::string spelled_out(std::string text, int64_t spanned) {
  const std::size_t at = text.find("...");
  std::string numbers;
  for (int64_t i = spanned; i > 0; --i) numbers += static_cast<char>(i);
  return at == std::string::npos ? text : text.replace(at, 3, numbers);
}

/// With the axes of `letters`: those that it lacks have extent 1, and repeated ones give their diagonal.
Value arranged(const Term& term, const std::string& letters) {
  Shape shape(letters.size(), 1);
  for (std::size_t axis = 0; axis < term.letters.size(); ++axis) {
    Sym& extent = shape[letters.find(term.letters[axis])];
    extent = term.letters.find(term.letters[axis]) == axis
                 ? term.value->shape[axis]
                 : same_size(*term.value->graph, extent, term.value->shape[axis], "the sizes of a diagonal");
  }
  const Coordinates at = axes_of(shape);
  Coordinates index;
  for (const char letter : term.letters) index.push_back(at[letters.find(letter)]);
  return graph::view(term.value, shape, index);
}

std::string those(std::string letters, const std::function<bool(char)>& keeps) {
  std::ranges::sort(letters);
  letters.erase(std::ranges::unique(letters).begin(), letters.end());
  std::erase_if(letters, std::not_fn(keeps));
  return letters;
}

/// Sums over the letters that are not `wanted`.
Term only(const Term& term, const std::string& wanted) {
  const std::string kept = those(term.letters, [&](char c) { return wanted.contains(c); });
  const std::string all = kept + those(term.letters, [&](char c) { return !wanted.contains(c); });
  const Integers summed = axes_between(std::ssize(kept), std::ssize(all));
  return {squeeze(ops::reduce(Reduction::Sum, arranged(term, all), summed), summed), kept};
}

Term multiplied(Term a, Term b, const std::string& wanted) {
  a = only(a, wanted + b.letters);
  b = only(b, wanted + a.letters);
  const std::string depth = those(a.letters, [&](char c) { return !wanted.contains(c); });
  const std::string kept = those(a.letters + b.letters, [&](char c) { return wanted.contains(c); });
  std::array sides{arranged(a, kept + depth), arranged(b, kept + depth)};
  if (depth.empty()) return {sides[0] * sides[1], kept};
  const Shape whole = broadcast_shapes(*a.value->graph, sides[0]->shape, sides[1]->shape);
  const Shape shape(whole.begin(), whole.begin() + std::ssize(kept));
  std::vector<graph::Role> roles;
  for (std::size_t i = 0; i < kept.size(); ++i) {
    using enum graph::Role;
    roles.push_back(sides[1]->shape[i] == 1 ? Row : sides[0]->shape[i] == 1 ? Column : Batch);
  }
  for (int side = 0; side < 2; ++side) {
    Shape own(sides[side]->shape.begin(), sides[side]->shape.begin() + std::ssize(kept));
    own.append_range(std::span(whole).last(depth.size()));
    Shape lines = graph::share_of(roles, side, shape);
    lines.push_back(product(std::span(whole).last(depth.size())));
    sides[side] = graph::reshape(expand(sides[side], own), lines);
  }
  check(sides[0]->dtype == sides[1]->dtype, "cannot multiply {} by {}", sides[0]->dtype, sides[1]->dtype);
  return {graph::contract(sides[0], sides[1], shape, roles), kept};
}

}  // namespace

Value einsum(std::string equation, const Values& inputs) {
  check(!inputs.empty(), "input 0 is missing");
  std::erase(equation, ' ');
  const std::size_t arrow = equation.find("->");
  std::string rest = equation.substr(0, arrow) + ",";
  std::vector<Term> terms;
  std::string all;
  int64_t widest = 0;
  for (const Value x : inputs) {
    const std::size_t comma = rest.find(',');
    const std::string text = rest.substr(0, comma);
    const int64_t spanned = text.contains("...") ? x->rank() - std::ssize(text) + 3 : 0;
    terms.push_back({x, spelled_out(text, spanned)});
    check(comma != std::string::npos && std::ssize(terms.back().letters) == x->rank(),
          "'{}' does not fit an input of shape {}", equation, shape_text(x->shape));
    rest.erase(0, comma + 1);
    all += terms.back().letters;
    widest = std::max(widest, spanned);
  }
  const std::string implied =
      "..." + those(all, [&](char c) { return c > widest && std::ranges::count(all, c) == 1; });
  const std::string result =
      spelled_out(arrow == std::string::npos ? implied : equation.substr(arrow + 2), widest);
  check(rest.empty() && those(result, [&](char c) { return all.contains(c); }).size() == result.size(),
        "'{}' does not fit {} inputs", equation, inputs.size());

  Term term = terms.at(0);
  for (std::size_t i = 1; i < terms.size(); ++i) {
    std::string wanted = result;
    for (const Term& later : std::span(terms).subspan(i + 1)) wanted += later.letters;
    term = multiplied(term, terms[i], wanted);
  }
  return arranged(only(term, result), result);
}

}  // namespace treadle::ops
