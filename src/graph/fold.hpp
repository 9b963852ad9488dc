// Evaluation on the host, of weights that are repacked once and of a model's arithmetic on shapes.
#pragma once

#include "graph/graph.hpp"

namespace treadle::graph {

/// Up to this many elements, a tensor is folded even if that takes more memory than its inputs.
constexpr int64_t kSmallTensor = 4096;

/// The result of `operation` as a Constant or Symbols, or no value if it is left to run time.
Value fold(const Operation& operation);

/// Whether `x` is a Constant, or a view of one that no run-time size affects.
bool is_constant(Value x);
/// Whether `x` is worth repacking once: a constant, or weights.
inline bool is_steady(Value x) { return x->weights || is_constant(x); }
/// A Constant with the elements of an `x` that `is_constant`.
Value materialize(Value x);

/// The value of every element, if `x` repeats one constant.
std::optional<Scalar> uniform_value(Value x);
/// The elements of a small integer tensor that depends on nothing but sizes.
std::optional<std::vector<Sym>> symbols_of(Value x);

}  // namespace treadle::graph
