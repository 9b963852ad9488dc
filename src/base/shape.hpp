#pragma once

#include <map>

#include "base/sym.hpp"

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

/// Whether `position` moves by one element, and no other way, with the Index `axis`.
bool has_unit_stride(const Sym& position, const Sym& axis);

/// Applies `substitute` with `values` to each expression.
Coordinates substitute(const Coordinates& expressions, std::span<const Sym> values);
int64_t evaluate(const Sym& value, const Sizes& sizes);
/// The value with every named size at one typical figure, for choices that affect speed alone.
int64_t estimate(const Sym& value, int64_t typical = 128);

template <class Range>
std::string shape_text(const Range& shape) {
  return "[" + join(shape) + "]";
}

}  // namespace treadle
