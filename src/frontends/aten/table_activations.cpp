// Activations and dropout, with their gradients.
#include <numbers>

#include "frontends/aten/pointwise.hpp"

namespace treadle::aten {
namespace {

using namespace ops;
using enum Gives;
using V = Value;

V at_most(V a, V b) { return apply(Fn::Le, {a, b}); }
V outside(V x, V bound) { return ~at_most(abs(x), bound); }
V gate(V x) { return clip(x + 3, like(x, 0), like(x, 6)) * (1.0 / 6); }

V gelu_slope(V x, bool with_tanh) {
  constexpr double kDensity = std::numbers::inv_sqrtpi / std::numbers::sqrt2;
  if (!with_tanh)
    return 0.5 + 0.5 * apply(Fn::Erf, {x * (std::numbers::sqrt2 / 2)}) + x * exp(x * x * -0.5) * kDensity;
  const V s = sigmoid(x * (4 * kDensity + x * x * (4 * kDensity * 0.044715)));
  return s + s * (1 - s) * x * (4 * kDensity + x * x * (12 * kDensity * 0.044715));
}

Argument gelu_forward(Call& in) {
  return map_pointwise(in, Same, 1, 1,
                       [&](const Values& x) { return gelu(x[0], in.text("approximate") == "tanh"); });
}

Argument gelu_backward(Call& in) {
  return map_pointwise(in, Same, 2, 2, [&](const Values& x) {
    return x[0] * gelu_slope(x[1], in.text("approximate") == "tanh");
  });
}

V elu_backward(V g, V alpha, V scale, V input_scale, V is_result, V x) {
  const V negative = where(equal(is_result, 1), x + alpha * scale, alpha * scale * exp(x * input_scale));
  return g * where(less(0, x), scale, negative * input_scale);
}

Argument dropout(Call& in) {
  const V x = in[0];
  in.follow(in.argument(0));
  if (in.has("train") && !in.flag("train")) return Values{x, in.full(x->shape, DType::Bool, 1)};
  const V p = in.as("p", computed_as(x->dtype));
  const V kept = at_most(p, random_uniform(in.random_key(), x->shape, p->dtype));
  return Values{narrow(widen(x) * where(kept, 1 / (1 - p), 0), x->dtype), kept};
}

/// The two halves of an axis.
std::pair<V, V> halves(const Call& in) {
  const V x = widen(in["self"]);
  const int axis = normalize_axis(in.integer("dim"), x->rank());
  const Sym half = x->shape[axis] / 2;
  same_size(in.graph, x->shape[axis], half * 2, "the size of the halved axis and an even number");
  return {graph::slice(x, axis, 0, half), graph::slice(x, axis, half, half)};
}

Argument glu(Call& in) {
  const auto [x, opening] = halves(in);
  return narrow(x * sigmoid(opening), in[0]->dtype);
}

Argument glu_backward(Call& in) {
  const auto [x, opening] = halves(in);
  const V s = sigmoid(opening);
  const V passed = widen(in[0]) * s;
  return ops::concat({narrow(passed, in[0]->dtype), narrow(passed * x * (1 - s), in[0]->dtype)},
                     in.integer("dim"));
}

}  // namespace

Table activation_table() {
  const Row shrink_backward =
      pointwise(Same, 2, +[](V g, V x, V bound) { return where(outside(x, bound), g, 0); });
  // clang-format off
  return {
      {"_prelu_kernel", pointwise(Same, 2, leaky_relu)},
      {"elu", pointwise(Same, 1, +[](V x, V alpha, V scale, V inner) { return where(less(0, x), x, expm1(x * inner) * alpha) * scale; })},
      {"elu_backward", pointwise(Same, 1, elu_backward)},
      {"gelu", gelu_forward},
      {"gelu_backward", gelu_backward},
      {"glu", glu},
      {"glu_backward", glu_backward},
      {"hardshrink", pointwise(Same, 1, +[](V x, V bound) { return where(outside(x, bound), x, 0); })},
      {"hardshrink_backward", shrink_backward},
      {"hardsigmoid", pointwise(Same, 1, gate)},
      {"hardsigmoid_backward", pointwise(Same, 2, +[](V g, V x) { return where(less(abs(x), 3), g * (1.0 / 6), 0); })},
      {"hardswish", pointwise(Same, 1, +[](V x) { return x * gate(x); })},
      {"hardswish_backward", pointwise(Same, 2, +[](V g, V x) { return where(less(-3, x), where(less(x, 3), g * (x * (1.0 / 3) + 0.5), g), 0); })},
      {"hardtanh", pointwise(Same, 1, clip)},
      {"hardtanh_backward", pointwise(Same, 2, +[](V g, V x, V low, V high) { return where(at_most(x, low) | at_most(high, x), 0, g); })},
      {"leaky_relu", pointwise(Same, 1, leaky_relu)},
      {"leaky_relu_backward", pointwise(Same, 2, +[](V g, V x, V slope) { return where(less(0, x), g, g * slope); })},
      {"mish", pointwise(Same, 1, +[](V x) { return x * tanh(softplus(x)); })},
      {"mish_backward", pointwise(Same, 2, +[](V g, V x) { const V t = tanh(softplus(x)); return g * (t + x * sigmoid(x) * (1 - t * t)); })},
      {"native_dropout", dropout},
      {"native_dropout_backward", pointwise(Float, 1, +[](V g, V kept, V scale) { return g * kept * scale; })},
      {"relu", pointwise(Same, 1, relu)},
      {"sigmoid", real(sigmoid)},
      {"sigmoid_backward", pointwise(Same, 2, +[](V g, V y) { return g * (1 - y) * y; })},
      {"silu", pointwise(Same, 1, +[](V x) { return x * sigmoid(x); })},
      {"silu_backward", pointwise(Same, 2, +[](V g, V x) { return g * sigmoid(x) * (1 + x * (1 - sigmoid(x))); })},
      {"softplus", pointwise(Same, 1, +[](V x, V beta, V limit) { return where(less(limit, x * beta), x, softplus(x * beta) / beta); })},
      {"softplus_backward", pointwise(Same, 2, +[](V g, V x, V beta, V limit) { return where(less(limit, x * beta), g, g * sigmoid(x * beta)); })},
      {"softshrink", pointwise(Same, 1, +[](V x, V bound) { return x - clip(x, -bound, bound); })},
      {"softshrink_backward", shrink_backward},
      {"tanh_backward", pointwise(Same, 2, +[](V g, V y) { return g * (1 - y * y); })},
      {"threshold", pointwise(Same, 1, +[](V x, V limit, V value) { return where(at_most(x, limit), value, x); })},
      {"threshold_backward", pointwise(Same, 2, +[](V g, V x, V limit) { return where(at_most(x, limit), 0, g); })},
  };
  // clang-format on
}

}  // namespace treadle::aten
