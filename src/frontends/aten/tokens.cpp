#include "frontends/aten/tokens.hpp"

#include <algorithm>
#include <bit>
#include <utility>

namespace treadle::aten {
namespace {

using std::int64_t;

constexpr std::array<std::pair<int, DType>, 12> kScalarTypes{{{6, DType::F32},
                                                              {5, DType::F16},
                                                              {15, DType::BF16},
                                                              {4, DType::I64},
                                                              {11, DType::Bool},
                                                              {3, DType::I32},
                                                              {7, DType::F64},
                                                              {0, DType::U8},
                                                              {1, DType::I8},
                                                              {2, DType::I16},
                                                              {27, DType::U16},
                                                              {28, DType::U32}}};

int64_t token(Tag tag) { return static_cast<int64_t>(tag); }

}  // namespace

std::optional<DType> dtype_of(int64_t scalar_type) {
  const auto* found = std::ranges::find(kScalarTypes, scalar_type, &std::pair<int, DType>::first);
  return found == kScalarTypes.end() ? std::nullopt : std::optional(found->second);
}

int scalar_type_of(DType dtype) {
  return std::ranges::find(kScalarTypes, dtype, &std::pair<int, DType>::second)->first;
}

void Inputs::begin(int default_type) {
  tokens.assign(1, default_type);
  tensors.clear();
  numbers.clear();
}

void Inputs::none() { tokens.push_back(token(Tag::None)); }

void Inputs::integer(int64_t value) { tokens.insert(tokens.end(), {token(Tag::Integer), value}); }

void Inputs::number(Number value, int scalar_type) {
  const auto bits = [](double real) { return std::bit_cast<int64_t>(real); };
  const auto* literal = std::ranges::find(
      kLiterals, std::visit([&](auto x) { return bits(static_cast<double>(x)); }, value), bits);
  tokens.insert(tokens.end(), {token(Tag::Number), static_cast<int64_t>(value.index()), scalar_type,
                               literal == kLiterals.end() ? -1 : literal - kLiterals.begin()});
  numbers.push_back(value);
}

void Inputs::text(std::string_view value) {
  tokens.insert(tokens.end(), {token(Tag::Text), std::ssize(value)});
  tokens.insert(tokens.end(), value.begin(), value.end());
}

void Inputs::complex() { tokens.push_back(token(Tag::Complex)); }

void Inputs::list(std::size_t count) {
  tokens.insert(tokens.end(), {token(Tag::List), static_cast<int64_t>(count)});
}

void Inputs::tensor(Block* block, int scalar_type, int64_t offset, Extents sizes, Extents strides,
                    bool written, bool weights) {
  const bool empty = std::ranges::contains(sizes, 0);
  tensors.push_back({empty ? nullptr : block, empty ? 0 : offset, tokens.size(), written});
  tokens.insert(tokens.end(), {token(Tag::Tensor), scalar_type, weights ? 1 : 0,
                               written ? std::ssize(tensors) - 1 : -1, 0, std::ssize(sizes)});
  tokens.insert(tokens.end(), sizes.begin(), sizes.end());
  for (std::size_t axis = 0; axis < sizes.size(); ++axis)
    tokens.push_back(empty || sizes[axis] == 1 ? 0 : strides[axis]);
}

std::size_t token_count(const Tokens& tokens, std::size_t at) {
  switch (static_cast<Tag>(tokens[at])) {
    case Tag::None:
    case Tag::Complex: return 1;
    case Tag::Number: return 4;
    case Tag::Text: return 2 + tokens[at + 1];
    case Tag::Tensor: return kSizes + 2 * tokens[at + kRank];
    default: return 2;
  }
}

void place_tensors(Inputs& inputs) {
  const auto field = [&](const Inputs::Tensor& tensor, TensorField which) -> int64_t& {
    return inputs.tokens[tensor.token + which];
  };
  const auto element_bytes = [&](const Inputs::Tensor& tensor) {
    return size_of(dtype_of(field(tensor, kScalarType)).value_or(DType::U8));
  };
  for (Inputs::Tensor& tensor : inputs.tensors) {
    if (tensor.offset == 0) continue;
    const int64_t bytes = tensor.offset * element_bytes(tensor);
    field(tensor, kOffset) = bytes % Block::kAlignment / element_bytes(tensor);
    tensor.offset = bytes - bytes % Block::kAlignment;
  }
  for (const Inputs::Tensor& written : inputs.tensors) {
    if (!written.written || written.block == nullptr) continue;
    const auto shares = [&](const Inputs::Tensor& other) {
      return other.block != nullptr && other.block->address == written.block->address;
    };
    const auto first = std::ranges::find_if(inputs.tensors, shares);
    int64_t start = written.offset;
    for (const Inputs::Tensor& other : inputs.tensors)
      start = shares(other) ? std::min(start, other.offset) : start;
    for (Inputs::Tensor& other : inputs.tensors) {
      if (!shares(other)) continue;
      field(other, kAlias) = first - inputs.tensors.begin();
      if (other.offset != start)
        field(other, kOffset) += (std::exchange(other.offset, start) - start) / element_bytes(other);
    }
  }
}

}  // namespace treadle::aten
