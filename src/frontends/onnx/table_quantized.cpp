// Quantised ops. Products of integers are summed exactly, in int32.
#include "base/check.hpp"
#include "frontends/onnx/call.hpp"
#include "ops/functions.hpp"
#include "ops/windows.hpp"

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
  const DType dtype = in.optional(2) ? in[2]->dtype : in.dtype("output_dtype", DType::U8);
  const DType precision = in.dtype("precision", in[1]->dtype);
  const Value ratio =
      cast(quotient(cast(in[0], DType::F32), cast(spread(in, in[1], in[0]), DType::F32)), precision);
  return saturated(widen(ratio), in.optional(2) ? spread(in, in[2], in[0]) : like(ratio, 0), dtype);
}

Value less_zero(Value x, Value zero, DType dtype) {
  return zero ? cast(x, dtype) - cast(zero, dtype) : cast(x, dtype);
}

Value dequantize(const Call& in) {
  const Value centred = less_zero(in[0], in.optional(2) ? spread(in, in[2], in[0]) : Value(), DType::F32);
  return narrow(centred * widen(spread(in, in[1], in[0])), in.dtype("output_dtype", in[1]->dtype));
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

// ONNX Runtime's own ops give each tensor as three inputs: its codes, its scale and its zero point.

Value real_input(const Call& in, std::size_t i) {
  return in.as("DequantizeLinear", {in[i], in[i + 1], in.optional(i + 2)})[0];
}

Value coded(const Call& in, Value x, std::size_t scale, DType dtype) {
  return saturated(quotient(widen(x), widen(in[scale])), in.optional(scale + 1) ? in[scale + 1] : like(x, 0),
                   dtype);
}

/// `op` on `count` inputs, between their codes and those of its result.
auto on_codes(const char* op, std::size_t count) {
  return [op, count](const Call& in) {
    const bool moves = in.flag("channels_last") && in[0]->rank() > 2;
    Values inputs;
    for (std::size_t i = 0; i < count; ++i)
      inputs.push_back(moves ? channels_first(real_input(in, 3 * i)) : real_input(in, 3 * i));
    const Value result = in.as(op, inputs)[0];
    return coded(in, moves ? channels_last(result) : result, 3 * count, in[0]->dtype);
  };
}

Value concat_codes(const Call& in) {
  Values parts{real_input(in, 2)};
  for (std::size_t i = 5; i < in.inputs.size(); i += 3) parts.push_back(real_input(in, i));
  return coded(in, in.as("Concat", parts)[0], 0, in[2]->dtype);
}

Value matmul_to_float(const Call& in) {
  const Value sums = cast(integer_matmul(in[0], in.optional(4), in[1], in.optional(5)), DType::F32);
  const Value result = sums * (widen(by_rows(in[2])) * widen(in[3]));
  return narrow(in.optional(6) ? result + widen(in[6]) : result, in[2]->dtype);
}

Value dynamic_matmul(const Call& in) {
  const Values a = in.as("DynamicQuantizeLinear", {in[0]});
  return in.as("com.microsoft.MatMulIntegerToFloat",
               {a[0], in[1], a[1], in[2], a[2], in.optional(3), in.optional(4)})[0];
}

Value integer_gemm(const Call& in) {
  const auto side = [&](std::size_t i, std::string_view flag) {
    return in.flag(flag) ? swap_last_axes(in[i]) : in[i];
  };
  const Value sums = integer_matmul(side(0, "transA"), in.optional(2), side(3, "transB"), in.optional(5));
  const Value result =
      cast(in.optional(6) ? sums + in[6] : sums, DType::F32) * (in[1] * in[4] * in.real("alpha", 1));
  return in.optional(7) ? coded(in, result, 7, in[8]->dtype) : result;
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
      {"com.microsoft.DequantizeLinear", dequantize},
      {"com.microsoft.DynamicQuantizeMatMul", dynamic_matmul},
      {"com.microsoft.MatMulIntegerToFloat", matmul_to_float},
      {"com.microsoft.QGemm", integer_gemm},
      {"com.microsoft.QLinearAdd", on_codes("Add", 2)},
      {"com.microsoft.QLinearAveragePool", on_codes("AveragePool", 1)},
      {"com.microsoft.QLinearConcat", concat_codes},
      {"com.microsoft.QLinearGlobalAveragePool", on_codes("GlobalAveragePool", 1)},
      {"com.microsoft.QLinearLeakyRelu", on_codes("LeakyRelu", 1)},
      {"com.microsoft.QLinearMul", on_codes("Mul", 2)},
      {"com.microsoft.QLinearSigmoid", on_codes("Sigmoid", 1)},
      {"com.microsoft.QLinearSoftmax", on_codes("Softmax", 1)},
      {"com.microsoft.QLinearWhere",
       [](const Call& in) {
         return coded(in, where(in[0], real_input(in, 1), real_input(in, 4)), 7, in[1]->dtype);
       }},
      {"com.microsoft.QuantizeLinear", quantize},
  };
}

}  // namespace treadle::onnx
