// Losses, with their gradients.
#include "frontends/aten/call.hpp"

namespace treadle::aten {
namespace {

using namespace ops;
using V = Value;

constexpr int64_t kMean = 1;

Argument reduced_loss(Call& in, V losses, DType dtype) {
  const int64_t reduction = in.integer("reduction");
  const Integers all = axes_between(0, losses->rank());
  if (reduction != 0)
    losses = squeeze(reduction == kMean ? mean(losses, all) : ops::reduce(Reduction::Sum, losses, all), all);
  return narrow(losses, dtype);
}

/// A function of the difference between a result and its target, and of the number that `parameter` names.
using OfError = V (*)(V error, V parameter);

V of_error(const Call& in, OfError function, const char* parameter, DType dtype) {
  const V error = widen(in.as("self", dtype)) - widen(in.as("target", dtype));
  return function(error, in.has(parameter) ? in.as(parameter, error->dtype) : V());
}

Row error_loss(OfError loss, const char* parameter) {
  return [=](Call& in) {
    const DType dtype = in.floating(in.promoted({"self", "target"}));
    return reduced_loss(in, of_error(in, loss, parameter, dtype), dtype);
  };
}

Row error_loss_backward(OfError slope, const char* parameter) {
  return [=](Call& in) {
    const DType dtype = in.promoted({"self", "target"});
    const V gradient = of_error(in, slope, parameter, dtype) * widen(in.as(0, dtype));
    return narrow(in.integer("reduction") == kMean
                      ? gradient / in.scalar(in["self"]->count(), gradient->dtype)
                      : gradient,
                  dtype);
  };
}

V smooth_l1(V e, V beta) { return where(less(abs(e), beta), 0.5 * e * e / beta, abs(e) - 0.5 * beta); }
V smooth_l1_slope(V e, V beta) { return where(less(abs(e), beta), e / beta, where(is_nan(e), e, sign(e))); }
V huber(V e, V delta) { return where(less(abs(e), delta), 0.5 * e * e, delta * (abs(e) - 0.5 * delta)); }

Argument logistic_loss(Call& in) {
  const DType dtype = in["target"]->dtype;
  const auto wide = [&](Key key) { return in.as(key, computed_as(in.promoted({"self", "target"}))); };
  const V x = wide("self");
  const V target = wide("target");
  const V surprise = softplus(-x);
  const V losses = (1 - target) * x +
                   (in.has("pos_weight") ? surprise * ((wide("pos_weight") - 1) * target + 1) : surprise);
  return reduced_loss(in, in.has("weight") ? losses * wide("weight") : losses, dtype);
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

Table loss_table() {
  // clang-format off
  return {
      {"binary_cross_entropy_with_logits", logistic_loss},
      {"huber_loss", error_loss(huber, "delta")},
      {"huber_loss_backward", error_loss_backward([](V e, V delta) { return clip(e, -delta, delta); }, "delta")},
      {"mse_loss", error_loss([](V e, V) { return e * e; }, "")},
      {"mse_loss_backward", error_loss_backward([](V e, V) { return e * 2; }, "")},
      {"nll_loss2d_backward", nll_loss_backward},
      {"nll_loss2d_forward", nll_loss},
      {"nll_loss_backward", nll_loss_backward},
      {"nll_loss_forward", nll_loss},
      {"smooth_l1_loss", error_loss(smooth_l1, "beta")},
      {"smooth_l1_loss_backward", error_loss_backward(smooth_l1_slope, "beta")},
  };
  // clang-format on
}

}  // namespace treadle::aten
