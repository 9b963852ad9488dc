#include "base/shape.hpp"

#include <algorithm>
#include <numeric>

namespace treadle {

Sym product(std::span<const Sym> dimensions) {
  return std::accumulate(dimensions.begin(), dimensions.end(), Sym(1), std::multiplies());
}

bool is_static(std::span<const Sym> values) { return std::ranges::all_of(values, &Sym::is_constant); }

std::vector<int64_t> constants_of(std::span<const Sym> values) {
  std::vector<int64_t> constants(values.size());
  std::ranges::transform(values, constants.begin(), &Sym::constant);
  return constants;
}

Coordinates axes_of(const Shape& shape) {
  Coordinates axes;
  for (const Sym& extent : shape) axes.push_back(Sym::index(static_cast<int>(axes.size()), extent));
  return axes;
}

Sym flatten(std::span<const Sym> at, std::span<const Sym> shape) {
  Sym position = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) position = position * shape[axis] + at[axis];
  return recombine(position);
}

Coordinates unflatten(Sym position, std::span<const Sym> shape) {
  Coordinates at(shape.size());
  const auto outermost =
      std::ranges::find_if(shape, [](const Sym& extent) { return extent != 1; }) - shape.begin();
  for (auto axis = std::ssize(shape) - 1; axis >= outermost; --axis) {
    at[axis] = axis == outermost ? position : position % shape[axis];
    position = position / shape[axis];
  }
  return at;
}

std::optional<Sym> stride_along(const Sym& position, const Sym& axis) {
  Sym stride = 0;
  for (Term term : position.terms()) {
    if (std::erase_if(term.factors, [&](const AtomPtr& atom) { return Sym(atom) == axis; }) == 1)
      stride = stride + Sym(0, {term});
  }
  const bool only_sizes = std::ranges::all_of(
      stride.terms(), [](const Term& term) { return std::ranges::none_of(term.factors, &Atom::has_index); });
  return only_sizes && !depends_on(position - stride * axis, axis) ? std::optional(stride) : std::nullopt;
}

bool has_unit_stride(const Sym& position, const Sym& axis) {
  const Atom* variable = axis.atom();
  if (variable == nullptr) return false;
  // Looks at one aligned pair of neighbours, which sees through the remainders that a reshape leaves.
  const auto at = [&](int parity) {
    return substitute(position, [&](const Atom& atom) {
      const bool same = atom.kind == Atom::Kind::Index && atom.id == variable->id;
      return same ? std::optional(Sym::index(atom.id, ceil_div(atom.left, 2)) * 2 + parity) : std::nullopt;
    });
  };
  return at(1) - at(0) == 1;
}

bool is_unwieldy(const Coordinates& at) {
  constexpr int kMostAtoms = 100;
  return std::ranges::any_of(at, [](const Sym& index) { return complexity(index) > kMostAtoms; });
}

Coordinates substitute(const Coordinates& expressions, std::span<const Sym> values) {
  Coordinates result;
  for (const Sym& expression : expressions) result.push_back(substitute(expression, values));
  return result;
}

int64_t evaluate(const Sym& value, const Sizes& sizes) {
  return substitute(value, [&](const Atom& atom) { return Sym(sizes.at(atom.name)); }).constant();
}

std::vector<int64_t> evaluate(const std::vector<Sym>& values, const Sizes& sizes) {
  std::vector<int64_t> numbers;
  for (const Sym& value : values) numbers.push_back(evaluate(value, sizes));
  return numbers;
}

int64_t estimate(const Sym& value, int64_t typical) {
  if (value.is_constant()) return value.constant();
  return substitute(value, [&](const Atom&) { return Sym(typical); }).constant();
}

}  // namespace treadle
