#include "base/check.hpp"
#include "frontends/onnx/call.hpp"

namespace treadle::onnx {
namespace {

using namespace ops;

auto unary(Fn fn) {
  return [fn](const Call& in) { return apply(fn, {in[0]}); };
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

Outputs dropout(const Call& in) {
  check<UnsupportedError>(!in.optional(2) || in.number(2) == 0, "training mode is not supported");
  return Values{in[0], graph::full(in.graph, in[0]->shape,
                                   Scalar::of_int(in.opset() < 10 ? in[0]->dtype : DType::Bool, 1))};
}

}  // namespace

Table elementwise_table() {
  return {
      {"Abs", unary(Fn::Abs)},
      {"Add", binary(Fn::Add)},
      {"And", binary(Fn::And)},
      {"BitwiseAnd", binary(Fn::And)},
      {"BitwiseNot", unary(Fn::Not)},
      {"BitwiseOr", binary(Fn::Or)},
      {"BitwiseXor", binary(Fn::Xor)},
      {"Cast", [](const Call& in) { return cast(in[0], dtype_of(in.integer("to"))); }},
      {"CastLike", [](const Call& in) { return cast(in[0], in[1]->dtype); }},
      {"Ceil", unary(Fn::Ceil)},
      {"Clip", clip_op},
      {"Cos", unary(Fn::Cos)},
      {"Div", binary(Fn::Div)},
      {"Dropout", dropout},
      {"Elu", [](const Call& in) { return elu(in[0], in.real("alpha", 1)); }},
      {"Equal", binary(Fn::Eq)},
      {"Erf", unary(Fn::Erf)},
      {"Exp", unary(Fn::Exp)},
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
      {"Softplus", [](const Call& in) { return softplus(in[0]); }},
      {"Sqrt", unary(Fn::Sqrt)},
      {"Sub", binary(Fn::Sub)},
      {"Sum", variadic(Fn::Add)},
      {"Tanh", unary(Fn::Tanh)},
      {"Where", [](const Call& in) { return where(in[0], in[1], in[2]); }},
      {"Xor", binary(Fn::Xor)},
  };
}

}  // namespace treadle::onnx
