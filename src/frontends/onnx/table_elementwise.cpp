#include "base/check.hpp"
#include "frontends/onnx/call.hpp"
#include "ops/functions.hpp"

namespace treadle::onnx {
namespace {

using namespace ops;

auto unary(Fn fn) {
  return [fn](const Call& in) { return apply(fn, {in[0]}); };
}

auto real(Value (*function)(Value)) {
  return [function](const Call& in) {
    check(is_float(in[0]->dtype), "the input must be floating-point, not {}", in[0]->dtype);
    return narrow(function(widen(in[0])), in[0]->dtype);
  };
}

Value bit_cast(const Call& in) {
  const DType to = dtype_of(in.integer("to"));
  check(size_of(to) == size_of(in[0]->dtype), "{} and {} differ in size", in[0]->dtype, to);
  return graph::map(Fn::Bitcast, to, {in[0]});
}

auto binary(Fn fn) {
  return [fn](const Call& in) { return apply(fn, {in[0], in[1]}); };
}

auto swapped(Fn fn) {
  return [fn](const Call& in) { return apply(fn, {in[1], in[0]}); };
}

Value fold_inputs(const Call& in, Fn fn) {
  Value result = widen(in[0]);
  for (std::size_t i = 1; i < in.inputs.size(); ++i) result = apply(fn, {result, widen(in[i])});
  return result;
}

auto variadic(Fn fn) {
  return [fn](const Call& in) { return narrow(fold_inputs(in, fn), in[0]->dtype); };
}

Value clip_op(const Call& in) {
  const auto bound = [&](std::string_view name, std::size_t i) {
    return in.has(name) ? like(in[0], in.real(name, 0)) : in.optional(i);
  };
  return clip(in[0], bound("min", 1), bound("max", 2));
}

}  // namespace

Value named_activation(std::string_view name, Value x, const std::function<double(double)>& parameter) {
  if (name == "Relu") return relu(x);
  if (name == "Sigmoid") return sigmoid(x);
  if (name == "Tanh") return tanh(x);
  if (name == "Softplus") return softplus(x);
  if (name == "Softsign") return x / (1 + abs(x));
  if (name == "Elu") return elu(x, parameter(1));
  if (name == "LeakyRelu") return leaky_relu(x, like(widen(x), parameter(0.01)));
  if (name == "ThresholdedRelu") return where(less(parameter(1), x), x, 0);
  const double alpha = parameter(name == "HardSigmoid" ? 0.2 : 1);
  const double beta = parameter(name == "HardSigmoid" ? 0.5 : name == "Affine" ? 0 : 1);
  if (name == "HardSigmoid") return hard_sigmoid(x, alpha, beta);
  if (name == "Affine") return x * alpha + beta;
  if (name == "ScaledTanh") return tanh(x * beta) * alpha;
  check<UnsupportedError>(name == "Clip", "the activation {} is not supported", name);
  return clip(x, like(x, alpha), like(x, beta));
}

Table elementwise_table() {
  return {
      {"Abs", unary(Fn::Abs)},
      {"Acos", real(ops::acos)},
      {"Acosh", real(ops::acosh)},
      {"Add", binary(Fn::Add)},
      {"And", binary(Fn::And)},
      {"Asin", real(ops::asin)},
      {"Asinh", real(ops::asinh)},
      {"Atan", real(ops::atan)},
      {"Atanh", real(ops::atanh)},
      {"BitCast", bit_cast},
      {"BitShift",
       [](const Call& in) {
         return shift(in.choice("direction", {"LEFT", "RIGHT"}) == 0 ? Fn::Shl : Fn::Shr, in[0], in[1]);
       }},
      {"BitwiseAnd", binary(Fn::And)},
      {"BitwiseNot", unary(Fn::Not)},
      {"BitwiseOr", binary(Fn::Or)},
      {"BitwiseXor", binary(Fn::Xor)},
      {"Cast", [](const Call& in) { return cast(in[0], dtype_of(in.integer("to"))); }},
      {"CastLike", [](const Call& in) { return cast(in[0], in[1]->dtype); }},
      {"Ceil", unary(Fn::Ceil)},
      {"Clip", clip_op},
      {"Cos", unary(Fn::Cos)},
      {"Cosh", real(ops::cosh)},
      {"Div", binary(Fn::Div)},
      {"Elu", [](const Call& in) { return elu(in[0], in.real("alpha", 1)); }},
      {"Equal", binary(Fn::Eq)},
      {"Erf", unary(Fn::Erf)},
      {"Exp", unary(Fn::Exp)},
      {"Expm1", real(ops::expm1)},
      {"Floor", unary(Fn::Floor)},
      {"Gelu", [](const Call& in) { return gelu(in[0], in.choice("approximate", {"none", "tanh"}) == 1); }},
      {"Greater", swapped(Fn::Lt)},
      {"GreaterOrEqual", swapped(Fn::Le)},
      {"HardSigmoid",
       [](const Call& in) { return hard_sigmoid(in[0], in.real("alpha", 0.2), in.real("beta", 0.5)); }},
      {"HardSwish", [](const Call& in) { return in[0] * hard_sigmoid(in[0], 1.0 / 6, 0.5); }},
      {"Identity", [](const Call& in) { return in[0]; }},
      {"IsInf",
       [](const Call& in) {
         return is_inf(in[0], in.flag("detect_negative", true), in.flag("detect_positive", true));
       }},
      {"IsNaN", unary(Fn::IsNan)},
      {"LeakyRelu",
       [](const Call& in) { return leaky_relu(in[0], like(widen(in[0]), in.real("alpha", 0.01))); }},
      {"Less", binary(Fn::Lt)},
      {"LessOrEqual", binary(Fn::Le)},
      {"Log", unary(Fn::Log)},
      {"Log1p", unary(Fn::Log1p)},
      {"Max", variadic(Fn::Max)},
      {"Mean",
       [](const Call& in) {
         return narrow(fold_inputs(in, Fn::Add) / static_cast<double>(in.inputs.size()), in[0]->dtype);
       }},
      {"Min", variadic(Fn::Min)},
      {"Mod",
       [](const Call& in) {
         return in.flag("fmod") ? apply(Fn::Rem, {in[0], in[1]}) : modulo(in[0], in[1]);
       }},
      {"Mul", binary(Fn::Mul)},
      {"Neg", unary(Fn::Neg)},
      {"Not", unary(Fn::Not)},
      {"Or", binary(Fn::Or)},
      {"PRelu", [](const Call& in) { return leaky_relu(in[0], in[1]); }},
      {"Pow", [](const Call& in) { return pow(in[0], in[1]); }},
      {"Reciprocal", [](const Call& in) { return 1 / in[0]; }},
      {"Relu", [](const Call& in) { return relu(in[0]); }},
      {"Round", unary(Fn::Round)},
      {"Sigmoid", [](const Call& in) { return sigmoid(in[0]); }},
      {"Sign", [](const Call& in) { return sign(in[0]); }},
      {"Sin", unary(Fn::Sin)},
      {"Sinh", real(ops::sinh)},
      {"Softplus", [](const Call& in) { return softplus(in[0]); }},
      {"Sqrt", unary(Fn::Sqrt)},
      {"Sub", binary(Fn::Sub)},
      {"Sum", variadic(Fn::Add)},
      {"Tan", real([](Value x) { return apply(Fn::Sin, {x}) / apply(Fn::Cos, {x}); })},
      {"Tanh", unary(Fn::Tanh)},
      {"Where", [](const Call& in) { return where(in[0], in[1], in[2]); }},
      {"Xor", binary(Fn::Xor)},
  };
}

}  // namespace treadle::onnx
