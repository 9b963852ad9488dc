// torchao's weights, which come as a byte for each code and are kept in as few bits as they need.
#include <algorithm>

#include "frontends/aten/call.hpp"
#include "ops/decoding.hpp"

namespace treadle::aten {
namespace {

using namespace ops;

std::span<const std::int8_t> constant_codes(Value x) {
  if (x->kind != graph::Kind::Constant || x->dtype != DType::I8) return {};
  return {reinterpret_cast<const std::int8_t*>(x->data.data()), x->data.size()};
}

/// As F32.
Value repacked(Value x) {
  const std::span codes = constant_codes(x);
  if (codes.empty()) return cast(x, DType::F32);
  const int bits = std::ranges::all_of(codes, [](int code) { return code >= -8 && code < 8; }) ? 4 : 8;
  const int zero = 1 << (bits - 1);
  const Bytes packed = Bytes::allocate(ceil_div(codes.size() * bits, 8));
  std::ranges::fill(packed.span(), std::byte{});
  for (std::size_t i = 0; i < codes.size(); ++i)
    packed.data()[i * bits / 8] |= static_cast<std::byte>((codes[i] + zero) << (i * bits % 8));
  return unpack(*x->graph, packed, x->shape, bits, zero);
}

Argument dequantize_affine(Call& in) {
  const Value codes = in["input"];
  const Shape block = in.sizes("block_size");
  check(!block.empty() && block.size() == codes->shape.size(), "a block {} does not fit the shape {}",
        shape_text(block), shape_text(codes->shape));
  // Each row of the last axis gets scales of its own.
  const auto for_each_row = [&](Value x) {
    Shape blocks;
    for (int axis = 0; axis < codes->rank(); ++axis)
      blocks.push_back(codes->shape[axis] / fixed(block[axis]));
    Shape rows = codes->shape;
    rows.back() = blocks.back();
    Coordinates at = axes_of(rows);
    for (int axis = 0; axis + 1 < codes->rank(); ++axis) at[axis] = at[axis] / block[axis];
    return graph::view(ops::reshape(x, blocks), rows, at);
  };
  Value zeros = in.optional("zero_point");
  if (zeros) {
    const std::span known = constant_codes(zeros);
    const bool all_zero = !known.empty() && std::ranges::count(known, 0) == std::ssize(known);
    zeros = all_zero ? Value() : for_each_row(cast(zeros, DType::F32));
  }
  return dequantize(repacked(codes), for_each_row(in["scale"]), zeros, codes->rank() - 1, fixed(block.back()),
                    in.has("output_dtype") ? supported_dtype(in.integer("output_dtype")) : DType::F32);
}

}  // namespace

Table quantized_table() { return {{"torchao::dequantize_affine", dequantize_affine}}; }

}  // namespace treadle::aten
