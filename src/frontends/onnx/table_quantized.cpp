// Quantised ops. Products of integers are summed exactly, in int32.
#include "base/check.hpp"
#include "frontends/onnx/call.hpp"
#include "ops/functions.hpp"

namespace treadle::onnx {
namespace {

using namespace ops;

/// A scale or zero point, which serves the whole of `x`, each place on an axis, or each block along one.
Value spread(const Call& in, Value parameter, Value x) {
  if (parameter->count() == 1 && in.integer("block_size", 0) == 0) return ops::reshape(parameter, {});
  const int axis = normalize_axis(in.integer("axis", 1), x->rank());
  const int64_t block = in.integer("block_size", 0);
  if (block == 0) return unsqueeze(ops::reshape(parameter, {-1}), axes_between(1, x->rank() - axis));
  Shape blocks = x->shape;
  blocks[axis] = ceil_div(blocks[axis], std::max<int64_t>(block, 1));
  check(block > 0 && parameter->shape == blocks, "shape {} does not have blocks of {} in shape {}",
        shape_text(parameter->shape), block, shape_text(x->shape));
  Coordinates at = axes_of(x->shape);
  at[axis] = at[axis] / block;
  return graph::view(parameter, x->shape, at);
}

Value saturated(Value x, Value zero, DType dtype) {
  check<UnsupportedError>(is_short(dtype), "quantising to {} is not supported", dtype);
  const Value shifted = apply(Fn::Round, {x}) + cast(zero, x->dtype);
  return cast(
      clip(shifted, like(x, Scalar::lowest(dtype).as_float()), like(x, Scalar::highest(dtype).as_float())),
      dtype);
}

Value quantize(const Call& in) {
  const DType dtype = in.optional(2)            ? in[2]->dtype
                      : in.flag("output_dtype") ? dtype_of(in.integer("output_dtype"))
                                                : DType::U8;
  const DType precision = in.flag("precision") ? dtype_of(in.integer("precision")) : in[1]->dtype;
  const Value ratio =
      cast(quotient(cast(in[0], DType::F32), cast(spread(in, in[1], in[0]), DType::F32)), precision);
  return saturated(widen(ratio), in.optional(2) ? spread(in, in[2], in[0]) : like(ratio, 0), dtype);
}

Value less_zero(Value x, Value zero, DType dtype) {
  return zero ? cast(x, dtype) - cast(zero, dtype) : cast(x, dtype);
}

Value dequantize(const Call& in) {
  const Value centred = less_zero(in[0], in.optional(2) ? spread(in, in[2], in[0]) : Value(), DType::F32);
  return narrow(centred * widen(spread(in, in[1], in[0])),
                in.flag("output_dtype") ? dtype_of(in.integer("output_dtype")) : in[1]->dtype);
}

/// A vector has an element for each row.
Value by_rows(Value parameter) {
  return parameter && parameter->rank() == 1 ? unsqueeze(parameter, {1}) : parameter;
}

Value integer_matmul(Value a, Value a_zero, Value b, Value b_zero) {
  return matmul(less_zero(a, by_rows(a_zero), DType::I32), less_zero(b, b_zero, DType::I32));
}

Value integer_conv(const Call& in, Value x_zero, Value weights, Value zeros, Value bias) {
  if (zeros) zeros = unsqueeze(ops::reshape(zeros, {-1}), axes_between(1, weights->rank()));
  return conv(less_zero(in[0], x_zero, DType::I32), less_zero(weights, zeros, DType::I32), bias,
              filter_window(in, weights), in.integer("group", 1));
}

Value requantized(const Call& in, Value sums, Value left_scale, Value right_scale) {
  return saturated(cast(sums, DType::F32) * quotient(widen(left_scale) * widen(right_scale), widen(in[6])),
                   in[7], in[7]->dtype);
}

}  // namespace

Table quantized_table() {
  return {
      {"ConvInteger",
       [](const Call& in) { return integer_conv(in, in.optional(2), in[1], in.optional(3), {}); }},
      {"DequantizeLinear", dequantize},
      {"MatMulInteger",
       [](const Call& in) { return integer_matmul(in[0], in.optional(2), in[1], in.optional(3)); }},
      {"QLinearConv",
       [](const Call& in) {
         const Value scales = unsqueeze(ops::reshape(in[4], {-1}), axes_between(1, in[0]->rank() - 1));
         return requantized(in, integer_conv(in, in[2], in[3], in[5], in.optional(8)), in[1], scales);
       }},
      {"QLinearMatMul",
       [](const Call& in) {
         return requantized(in, integer_matmul(in[0], in[2], in[3], in[5]), by_rows(in[1]), in[4]);
       }},
      {"QuantizeLinear", quantize},
  };
}

}  // namespace treadle::onnx
