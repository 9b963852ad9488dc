// Activations, dropout and losses, with their gradients.
#include <numbers>

#include "frontends/aten/pointwise.hpp"

namespace treadle::aten {
namespace {

using namespace ops;
using enum Gives;
using V = Value;

constexpr int64_t kMean = 1;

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

Argument reduced_loss(Call& in, V losses, DType dtype) {
  const int64_t reduction = in.integer("reduction");
  const Integers all = axes_between(0, losses->rank());
  if (reduction != 0)
    losses = squeeze(reduction == kMean ? mean(losses, all) : ops::reduce(Reduction::Sum, losses, all), all);
  return narrow(losses, dtype);
}

Argument mse_loss(Call& in) {
  const DType dtype = in.promoted({0, 1});
  const V error = widen(in.as(0, dtype)) - widen(in.as(1, dtype));
  return reduced_loss(in, error * error, dtype);
}

/// The classes lie along axis 1, or along the only one.
struct Classes {
  explicit Classes(const Call& in) : scores(in["self"]), axis(std::min(scores->rank() - 1, 1)) {
    const V target = scores->rank() == 1 ? ops::reshape(in["target"], {1}) : unsqueeze(in["target"], {axis});
    check(target->rank() == scores->rank(), "targets of shape {} do not fit shape {}",
          shape_text(in["target"]->shape), shape_text(scores->shape));
    for (int i = 0; i < scores->rank(); ++i) {
      if (i != axis)
        same_size(in.graph, scores->shape[i], target->shape[i], "the sizes of the input and the targets");
    }
    counts = ~equal(cast(target, DType::I64), in.as("ignore_index", DType::I64));
    indices = from_start(where(counts, cast(target, DType::I64), 0));
    weights = in.has("weight") ? take(widen(in["weight"]), indices, 0)
                               : in.full(indices->shape, computed_as(scores->dtype), 1);
  }

  V scores;
  int axis;
  V counts;
  V indices;
  V weights;
};

Argument nll_loss(Call& in) {
  const Classes classes(in);
  const DType dtype = classes.scores->dtype;
  const V losses =
      where(classes.counts,
            -widen(gather_elements(classes.scores, classes.indices, classes.axis)) * classes.weights, 0);
  const auto total = [](V x) {
    return ops::reshape(ops::reduce(Reduction::Sum, x, axes_between(0, x->rank())), {});
  };
  const V weight = total(where(classes.counts, classes.weights, 0));
  const int64_t reduction = in.integer("reduction");
  if (reduction == 0 && losses->rank() > 1)
    return Values{narrow(squeeze(losses, {classes.axis}), dtype), in.full({}, dtype, 0)};
  return Values{narrow(reduction == kMean ? total(losses) / weight : total(losses), dtype),
                narrow(weight, dtype)};
}

Argument nll_loss_backward(Call& in) {
  const Classes classes(in);
  V gradient = widen(in[0]);
  if (gradient->rank() > 0 && classes.scores->rank() > 1) gradient = unsqueeze(gradient, {classes.axis});
  if (in.integer("reduction") == kMean) gradient = gradient / widen(in["total_weight"]);
  const V hit =
      equal(in.iota(classes.scores->shape, classes.axis, DType::I32), cast(classes.indices, DType::I32));
  return narrow(where(hit, where(classes.counts, -gradient * classes.weights, 0), 0), classes.scores->dtype);
}

}  // namespace

Table activation_table() {
  const Row shrink_backward =
      pointwise(Same, 2, +[](V g, V x, V bound) { return where(outside(x, bound), g, 0); });
  // clang-format off
  return {
      {"elu", pointwise(Same, 1, +[](V x, V alpha, V scale, V inner) { return where(less(0, x), x, expm1(x * inner) * alpha) * scale; })},
      {"elu_backward", pointwise(Same, 1, elu_backward)},
      {"gelu", gelu_forward},
      {"gelu_backward", gelu_backward},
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
      {"mse_loss", mse_loss},
      {"native_dropout", dropout},
      {"native_dropout_backward", pointwise(Float, 1, +[](V g, V kept, V scale) { return g * kept * scale; })},
      {"nll_loss2d_backward", nll_loss_backward},
      {"nll_loss2d_forward", nll_loss},
      {"nll_loss_backward", nll_loss_backward},
      {"nll_loss_forward", nll_loss},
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
