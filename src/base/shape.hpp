#pragma once

#include <map>

#include "base/sym.hpp"

#pragma GCC visibility push(default)
namespace treadle {

using Shape = std::vector<Sym>;
/// One index expression for each axis.
using Coordinates = std::vector<Sym>;
/// The run-time value of each named size.
using Sizes = std::map<std::string, int64_t>;

Sym product(std::span<const Sym> dimensions);
bool is_static(std::span<const Sym> values);
std::vector<int64_t> constants_of(std::span<const Sym> values);

/// The coordinates of an arbitrary element: axis i has the Index whose id is i.
Coordinates axes_of(const Shape& shape);
/// The row-major position of an element, and its inverse.
Sym flatten(std::span<const Sym> at, std::span<const Sym> shape);
Coordinates unflatten(Sym position, std::span<const Sym> shape);

/// How far `position` moves for a step along `axis`, if that is always the same.
std::optional<Sym> stride_along(const Sym& position, const Sym& axis);
/// Whether `position` moves by one element, and no other way, with the Index `axis`.
bool has_unit_stride(const Sym& position, const Sym& axis);

/// Whether index expressions have grown too long to build on. Unchecked, a chain of views can double them at
/// each step.
bool is_unwieldy(const Coordinates& at);

/// Applies `substitute` with `values` to each expression.
Coordinates substitute(const Coordinates& expressions, std::span<const Sym> values);
int64_t evaluate(const Sym& value, const Sizes& sizes);
std::vector<int64_t> evaluate(const std::vector<Sym>& values, const Sizes& sizes);
constexpr int64_t kTypicalSize = 128;
/// The value with every named size at one typical figure, for choices that affect speed alone.
int64_t estimate(const Sym& value, int64_t typical = kTypicalSize);

template <class Range>
std::string shape_text(const Range& shape) {
  return "[" + join(shape) + "]";
}

}  // namespace treadle
#pragma GCC visibility pop
