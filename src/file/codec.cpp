// An expression is a number, or `[i]` for entry i of its document's table, which refers to earlier entries.
#include "file/codec.hpp"

namespace treadle::file {
namespace {

// By Atom::Kind.
constexpr std::array<std::string_view, 6> kAtoms{"size", "index", "div", "mod", "min", "max"};
constexpr int kMostDepth = 256;
constexpr int64_t kMostSize = 1 << 16;

}  // namespace

Json Encoder::expression(const Sym& value) {
  if (value.is_constant()) return value.constant();
  if (const auto found = places_.find(value); found != places_.end()) return Json::array({found->second});
  Json entry = Json::array();
  if (const Atom* atom = value.atom()) {
    entry.push_back(kAtoms[std::to_underlying(atom->kind)]);
    entry.push_back(atom->kind == Atom::Kind::Size ? Json(atom->name) : expression(atom->left));
    if (atom->kind != Atom::Kind::Size)
      entry.push_back(atom->kind == Atom::Kind::Index ? Json(atom->id) : expression(atom->right));
  } else {
    entry = {"sum", value.constant()};
    for (const Term& term : value.terms()) {
      Json& product = entry.emplace_back(Json::array({term.coefficient}));
      for (const AtomPtr& factor : term.factors) product.push_back(expression(Sym(factor)));
    }
  }
  expressions_.push_back(std::move(entry));
  return Json::array({places_[value] = expressions_.size() - 1});
}

const Bytes& Decoder::blob(const Json& number) const {
  expect(integer<std::size_t>(number) < blobs_->size(), "the number of a blob");
  return (*blobs_)[number.get<std::size_t>()];
}

Decoder::Expression Decoder::expression(const Json& json) const {
  if (!json.is_array()) return {integer<int64_t>(json)};
  expect(integer<std::size_t>(json.at(0)) < expressions_.size(), "an earlier expression");
  return expressions_[json[0].get<std::size_t>()];
}

void Decoder::add_expression(const Json& entry) {
  Expression result{.size = 1};
  const auto operand = [&](const Json& json) {
    const Expression part = expression(json);
    result.depth = std::max(result.depth, part.depth + 1);
    result.size += part.size;
    expect(result.depth <= kMostDepth && result.size <= kMostSize, "a shorter expression");
    return part.value;
  };
  const auto name = entry.at(0).get<std::string>();
  if (name == "sum") {
    const auto constant = integer<int64_t>(entry.at(1));
    std::vector<Term> terms;
    for (const Json& product : std::span(list(entry)).subspan(2)) {
      Term& term = terms.emplace_back(integer<int64_t>(product.at(0)));
      for (const Json& json : std::span(list(product)).subspan(1)) {
        const Sym factor = operand(json);
        expect(factor.atom() != nullptr, "a factor that is not a sum");
        term.factors.push_back(factor.terms()[0].factors[0]);
      }
      std::ranges::sort(term.factors,
                        [](const AtomPtr& a, const AtomPtr& b) { return std::is_lt(compare(a, b)); });
    }
    result.value = Sym(constant, std::move(terms));
  } else if (name == "size") {
    result.value = Sym::size(entry.at(1).get<std::string>());
  } else if (name == "index") {
    result.value = Sym::index(integer<std::uint8_t>(entry.at(2)), operand(entry.at(1)));
  } else {
    expect(std::ranges::contains(kAtoms, name), "a kind of expression");
    const Atom atom{.kind = static_cast<Atom::Kind>(std::ranges::find(kAtoms, name) - kAtoms.begin()),
                    .left = operand(entry.at(1)),
                    .right = operand(entry.at(2))};
    expect(atom.kind >= Atom::Kind::Min || !atom.right.is_constant() || atom.right.constant() > 0,
           "a positive divisor");
    result.value = Sym(make_atom(atom));
  }
  expressions_.push_back(std::move(result));
}

}  // namespace treadle::file
