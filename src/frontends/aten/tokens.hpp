// The layout of `Inputs::tokens`: the default float type, and then each input as a tag and its fields.
#pragma once

#include <array>
#include <limits>
#include <treadle/aten.hpp>

namespace treadle::aten {

using Tokens = std::vector<std::int64_t>;

enum class Tag : std::uint8_t {
  None,
  Integer,  // Its value.
  Number,   // Its alternative in Number; its scalar type; and its place in kLiterals, or -1.
  Text,     // Its length, and its characters.
  List,     // Its length.
  Tensor,   // The fields below, its sizes and its strides.
  Complex,  // The next two inputs are its parts.
};

/// From a tensor's tag.
enum TensorField : std::uint8_t {
  kScalarType = 1,
  kWeights,
  kAlias,   // The first tensor of those that share its block, if one of them is written; else -1.
  kOffset,  // In elements, from the aligned place at which it is bound.
  kRank,
  kSizes,
};

/// Numbers that are compiled in, since ops have simpler forms for them. Others are passed at each launch.
inline constexpr std::array kLiterals{0.0,
                                      1.0,
                                      -1.0,
                                      2.0,
                                      3.0,
                                      0.5,
                                      -0.5,
                                      -2.0,
                                      std::numeric_limits<double>::infinity(),
                                      -std::numeric_limits<double>::infinity()};

/// How many tokens the input that starts at `at` has, apart from a list's items.
std::size_t token_count(const Tokens& tokens, std::size_t at);

/// Fills in each tensor's alias and offset, and leaves in `Inputs::Tensor::offset` the bytes at which it is
/// bound.
void place_tensors(Inputs& inputs);

}  // namespace treadle::aten
