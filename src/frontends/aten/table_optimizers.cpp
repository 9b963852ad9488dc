// Fused optimisers and loss scaling. Each updates lists of tensors in place.
#include <cmath>

#include "frontends/aten/call.hpp"

namespace treadle::aten {
namespace {

using namespace ops;

/// The step for one parameter.
class Update {
 public:
  Update(const Call& in, std::size_t index)
      : in_(in), index_(index), dtype_(computed_as(item("self").tensor->dtype)) {}

  Value operator[](Key key) const {
    return in_.argument(key).tag == Tag::List ? in_.convert(item(key), dtype_) : in_.as(key, dtype_);
  }

  /// Leaves the tensor as it is if the loss scaler found an overflow.
  Value set(Key key, Value value) const {
    if (in_.has("found_inf"))
      value = where(equal(ops::reshape((*this)["found_inf"], {}), 0), value, (*this)[key]);
    return widen(in_.assign(item(key), value));
  }

  /// Unscaled, in the direction of descent.
  Value gradient() const {
    const Value unscaled = in_.has("grad_scale")
                               ? set("grads", (*this)["grads"] / ops::reshape((*this)["grad_scale"], {}))
                               : (*this)["grads"];
    return in_.flag("maximize") ? -unscaled : unscaled;
  }

  Value decayed_gradient() const {
    return in_.is("weight_decay", 0) ? gradient() : gradient() + (*this)["self"] * (*this)["weight_decay"];
  }
  Value rate() const { return ops::reshape((*this)["lr"], {}); }

 private:
  const Argument& item(Key key) const { return in_.argument(key).items.at(index_); }

  const Call& in_;
  std::size_t index_;
  DType dtype_;
};

Row for_each_parameter(const std::function<void(const Call&, const Update&)>& body) {
  return [=](Call& in) {
    for (std::size_t i = 0; i < in.argument(0).items.size(); ++i) body(in, Update(in, i));
    return Values();
  };
}

Row adam(bool decoupled) {
  return for_each_parameter([=](const Call& in, const Update& u) {
    const double beta1 = in.real("beta1");
    const double beta2 = in.real("beta2");
    const Value g = decoupled ? u.gradient() : u.decayed_gradient();
    const Value first = u.set("exp_avgs", u["exp_avgs"] * beta1 + g * (1 - beta1));
    Value second = u.set("exp_avg_sqs", u["exp_avg_sqs"] * beta2 + g * g * (1 - beta2));
    if (in.flag("amsgrad")) second = u.set("max_exp_avg_sqs", maximum(u["max_exp_avg_sqs"], second));
    const auto correction = [&](double beta) {
      return -expm1(ops::reshape(u["state_steps"], {}) * std::log(beta));
    };
    const Value kept = decoupled ? u["self"] * (1 - u.rate() * u["weight_decay"]) : u["self"];
    u.set("self",
          kept - u.rate() / correction(beta1) * first / (sqrt(second) / sqrt(correction(beta2)) + u["eps"]));
  });
}

void sgd(const Call& in, const Update& u) {
  Value g = u.decayed_gradient();
  if (!in.is("momentum", 0)) {
    const Value velocity = u.set(
        "momentum_buffer_list",
        in.flag("is_first_step") ? g : u["momentum_buffer_list"] * u["momentum"] + g * (1 - u["dampening"]));
    g = in.flag("nesterov") ? g + velocity * u["momentum"] : velocity;
  }
  u.set("self", u["self"] - g * u.rate());
}

void adagrad(const Call&, const Update& u) {
  const Value g = u.decayed_gradient();
  const Value total = u.set("state_sums", u["state_sums"] + g * g);
  u.set("self", u["self"] - u.rate() / (1 + (ops::reshape(u["state_steps"], {}) - 1) * u["lr_decay"]) * g /
                                (sqrt(total) + u["eps"]));
}

Argument unscale(Call& in) {
  Value found = in["found_inf"];
  for (const Argument& gradient : in.argument(0).items) {
    const Value x = widen(gradient.tensor);
    const Value overflowed = ops::reduce(Reduction::Max, is_nan(x) | is_inf(x), axes_between(0, x->rank()));
    found = where(ops::reshape(overflowed, {}), 1, found);
    in.assign(gradient, x * ops::reshape(in.as("inv_scale", x->dtype), {}));
  }
  in.assign(in.argument("found_inf"), found);
  return Values();
}

Argument update_scale(Call& in) {
  const Value scale = in[0];
  const Value clean = equal(ops::reshape(in["found_inf"], {}), 0);
  const Value streak = in["growth_tracker"] + 1;
  const Value grows = ops::reshape(equal(streak, in.as("growth_interval", streak->dtype)), {});
  const Value grown = scale * in.as("scale_growth_factor", scale->dtype);
  in.assign(in.argument(0), where(clean, where(grows & ~is_inf(grown), grown, scale),
                                  scale * in.as("scale_backoff_factor", scale->dtype)));
  in.assign(in.argument("growth_tracker"), where(clean & ~grows, streak, 0));
  return Values();
}

}  // namespace

Table optimizer_table() {
  return {
      {"_amp_foreach_non_finite_check_and_unscale_", unscale},
      {"_amp_update_scale_", update_scale},
      {"_fused_adagrad_", for_each_parameter(adagrad)},
      {"_fused_adam_", adam(false)},
      {"_fused_adamw_", adam(true)},
      {"_fused_sgd_", for_each_parameter(sgd)},
  };
}

}  // namespace treadle::aten
