#include <algorithm>

#include "base/check.hpp"
#include "ops/decoding.hpp"

namespace treadle::ops {

Value unpack(graph::Graph& graph, const Bytes& packed, const Shape& shape, int bits, int zero) {
  check<UnsupportedError>(bits == 2 || bits == 4 || bits == 8,
                          "weights of {} bits are not supported; they may have 2, 4 or 8", bits);
  const auto size = static_cast<int64_t>(packed.size());
  check(size > 0 && size == ceil_div(fixed(product(shape)) * bits, 8),
        "{} bytes do not hold {} codes of {} bits", size, shape_text(shape), bits);
  Bytes words = packed;
  if (size % 4 != 0) {
    words = Bytes::allocate(round_up(size, 4));
    std::fill(std::ranges::copy(packed.span(), words.data()).out, words.data() + words.size(), std::byte{});
  }
  return graph.add({.kind = graph::Kind::Unpack,
                    .dtype = DType::F32,
                    .shape = shape,
                    .inputs = {graph::constant(graph, DType::U32, {ceil_div(size, 4)}, words)},
                    .fill = Scalar::of_int(DType::I32, zero),
                    .number = bits});
}

Value dequantize(Value codes, Value scales, Value zeros, int axis, int64_t block, DType dtype) {
  check(block > 0, "a block cannot have {} elements", block);
  Shape blocks = codes->shape;
  blocks[axis] = ceil_div(blocks[axis], block);
  const auto spread = [&](Value x) {
    check(is_float(x->dtype), "scales and zero points must be floats here, not {}", x->dtype);
    x = ops::reshape(x, blocks);
    // Added as it is, because folding the cast would store the scales at twice their size.
    if (x->dtype != DType::F32) x = x->graph->add({graph::Kind::Map, DType::F32, blocks, {x}, Fn::Cast});
    Coordinates at = axes_of(codes->shape);
    at[axis] = at[axis] / block;
    return graph::view(x, codes->shape, at);
  };
  return narrow((zeros ? codes - spread(zeros) : codes) * spread(scales), dtype);
}

}  // namespace treadle::ops
