// Layer, RMS, group and batch norms, with their gradients.
#include "frontends/aten/call.hpp"

namespace treadle::aten {
namespace {

using namespace ops;

Value sum(Value x, const Integers& axes) { return ops::reduce(Reduction::Sum, x, axes); }

/// Drops the gradients that "output_mask" does not ask for.
Values wanted(const Call& in, Values gradients) {
  const Shape mask = in.sizes("output_mask");
  for (std::size_t i = 0; i < gradients.size(); ++i) gradients[i] = mask[i] == 0 ? Value() : gradients[i];
  return gradients;
}

/// Of a norm's input, from that of the normalised values.
Value input_gradient(Value gradient, Value normalized, Value inverse_deviation, const Integers& axes) {
  return (gradient - mean(gradient, axes) - normalized * mean(gradient * normalized, axes)) *
         inverse_deviation;
}

DType parameter_dtype(const Call& in) { return in[in.has("weight") ? "weight" : "input"]->dtype; }

Integers layer_axes(const Call& in) {
  const Value x = in["input"];
  const Shape shape = in.sizes("normalized_shape");
  check(!shape.empty() && shape.size() <= x->shape.size(), "shape {} does not end in {}",
        shape_text(x->shape), shape_text(shape));
  const Integers axes = axes_between(x->rank() - std::ssize(shape), x->rank());
  for (std::size_t i = 0; i < axes.size(); ++i)
    same_size(in.graph, x->shape[axes[i]], shape[i], "the sizes of the input and of normalized_shape");
  return axes;
}

Argument layer_norm(Call& in) {
  const Normalized norm =
      normalize(in[0], layer_axes(in), in.real("eps"), true, in.optional("weight"), in.optional("bias"));
  return Values{norm.result, norm.mean, norm.inverse_deviation};
}

Argument layer_norm_backward(Call& in) {
  const Integers axes = layer_axes(in);
  const Integers rows = axes_between(0, axes[0]);
  const Value g = widen(in[0]);
  const Value inverse = in.as("rstd", g->dtype);
  const Value normalized = (widen(in["input"]) - in.as("mean", g->dtype)) * inverse;
  const auto per_column = [&](Value x) { return narrow(squeeze(sum(x, rows), rows), parameter_dtype(in)); };
  return wanted(
      in, {narrow(input_gradient(in.has("weight") ? g * widen(in["weight"]) : g, normalized, inverse, axes),
                  in["input"]->dtype),
           per_column(g * normalized), per_column(g)});
}

Argument rms_norm(Call& in) {
  const double epsilon = in.real("eps", in[0]->dtype == DType::F64 ? 0x1p-52 : 0x1p-23);
  const Normalized norm = normalize(in[0], layer_axes(in), epsilon, false, in.optional("weight"), {});
  return Values{norm.result, norm.inverse_deviation};
}

Argument rms_norm_backward(Call& in) {
  const Integers axes = layer_axes(in);
  const Integers rows = axes_between(0, axes[0]);
  const Value g = widen(in[0]);
  const Value inverse = in.as("rstd", g->dtype);
  const Value normalized = widen(in["input"]) * inverse;
  const Value scaled = in.has("weight") ? g * widen(in["weight"]) : g;
  return wanted(
      in, {narrow((scaled - normalized * mean(scaled * normalized, axes)) * inverse, in["input"]->dtype),
           narrow(squeeze(sum(g * normalized, rows), rows), parameter_dtype(in))});
}

/// [batch, groups, channels of a group, space], or for a vector of channels the part of that which it has.
Value in_groups(const Call& in, Key key) {
  if (!in.has(key)) return {};
  const Sym groups = in.size("group");
  const Value x = in[key];
  return ops::reshape(widen(x), x->rank() == 1
                                    ? Shape{groups, in.size("C") / groups, 1}
                                    : Shape{in.size("N"), groups, in.size("C") / groups, in.size("HxW")});
}

Argument group_norm(Call& in) {
  const Normalized norm = normalize(in_groups(in, "input"), {2, 3}, in.real("eps"), true,
                                    in_groups(in, "weight"), in_groups(in, "bias"));
  const auto statistic = [&](Value x) { return narrow(squeeze(x, {2, 3}), parameter_dtype(in)); };
  return Values{ops::reshape(narrow(norm.result, in[0]->dtype), in[0]->shape), statistic(norm.mean),
                statistic(norm.inverse_deviation)};
}

Argument group_norm_backward(Call& in) {
  const Value g = in_groups(in, "grad_out");
  const Value inverse = unsqueeze(in.as("rstd", g->dtype), {2, 3});
  const Value normalized = (in_groups(in, "input") - unsqueeze(in.as("mean", g->dtype), {2, 3})) * inverse;
  const Value of_input =
      input_gradient(in.has("weight") ? g * in_groups(in, "weight") : g, normalized, inverse, {2, 3});
  const auto per_channel = [&](Value x) {
    return narrow(ops::reshape(sum(x, {0, 3}), {in.size("C")}), parameter_dtype(in));
  };
  return wanted(in, {ops::reshape(narrow(of_input, in["input"]->dtype), in["input"]->shape),
                     per_channel(g * normalized), per_channel(g)});
}

Integers all_but_channels(Value x) {
  Integers axes = axes_between(1, x->rank());
  axes.at(0) = 0;
  return axes;
}

Value channels(const Call& in, Key key) {
  return in.has(key) ? per_channel(in.as(key, computed_as(in["input"]->dtype)), in["input"]) : Value();
}

/// The result, the batch's mean and inverse deviation, and the running mean and variance as they become.
Values batch_norm_values(Call& in) {
  const Value x = in[0];
  in.follow(in.argument(0));
  const DType wide = computed_as(x->dtype);
  if (!in.flag("training")) {
    const auto or_else = [&](Key key, double value) {
      return in.has(key) ? in[key] : in.full({x->shape[1]}, wide, value);
    };
    const Value nothing = in.full({0}, wide, 0);
    return {batch_norm(x, or_else("weight", 1), or_else("bias", 0), in["running_mean"], in["running_var"],
                       in.real("eps")),
            nothing, nothing, in["running_mean"], in["running_var"]};
  }
  const Integers axes = all_but_channels(x);
  const Normalized norm =
      normalize(x, axes, in.real("eps"), true, channels(in, "weight"), channels(in, "bias"));
  const Value deviation = widen(x) - norm.mean;
  const Value variance =
      mean(deviation * deviation, axes) * (count_along(x, axes) / (count_along(x, axes) - 1));
  const auto running = [&](Key key, Value now) {
    const Value momentum = in.as("momentum", wide);
    return in.has(key)
               ? narrow(in.as(key, wide) * (1 - momentum) + squeeze(now, axes) * momentum, in[key]->dtype)
               : Value();
  };
  return {norm.result, squeeze(norm.mean, axes), squeeze(norm.inverse_deviation, axes),
          running("running_mean", norm.mean), running("running_var", variance)};
}

Argument batch_norm_in_place(Call& in) {
  Values values = batch_norm_values(in);
  if (in.flag("training") && in.has("running_mean")) in.assign(in.argument("running_mean"), values[3]);
  if (in.flag("training") && in.has("running_var")) in.assign(in.argument("running_var"), values[4]);
  values.resize(3);
  return values;
}

Argument batch_norm_backward(Call& in) {
  const Integers axes = all_but_channels(in["input"]);
  const bool training = in.flag("train");
  const Value g = widen(in[0]);
  const Value inverse =
      training ? channels(in, "save_invstd") : 1 / sqrt(channels(in, "running_var") + in.real("eps"));
  const Value normalized =
      (widen(in["input"]) - channels(in, training ? "save_mean" : "running_mean")) * inverse;
  const Value factor = in.has("weight") ? inverse * channels(in, "weight") : inverse;
  const auto per_channel = [&](Value x) { return narrow(squeeze(sum(x, axes), axes), parameter_dtype(in)); };
  in.follow(in.argument("input"));
  return wanted(
      in, {narrow(training ? input_gradient(g, normalized, factor, axes) : g * factor, in["input"]->dtype),
           per_channel(g * normalized), per_channel(g)});
}

// SyncBatchNorm's steps, between which the ranks exchange their sums.

Argument batch_statistics(Call& in) {
  const Integers axes = all_but_channels(in[0]);
  const Normalized norm = normalize(in[0], axes, in.real("eps"), true, {}, {});
  return Values{squeeze(norm.mean, axes), squeeze(norm.inverse_deviation, axes)};
}

Value centred(const Call& in) { return widen(in["input"]) - channels(in, "mean"); }
Value factor_of(const Call& in) {
  return in.has("weight") ? channels(in, "invstd") * channels(in, "weight") : channels(in, "invstd");
}

Argument apply_statistics(Call& in) {
  in.follow(in.argument(0));
  const Value scaled = centred(in) * factor_of(in);
  return narrow(in.has("bias") ? scaled + channels(in, "bias") : scaled, in[0]->dtype);
}

Argument gradient_sums(Call& in) {
  const Integers axes = all_but_channels(in["input"]);
  const Value plain = squeeze(sum(widen(in[0]), axes), axes);
  const Value weighted = squeeze(sum(widen(in[0]) * centred(in), axes), axes);
  return Values{plain, weighted, narrow(weighted * in.as("invstd", plain->dtype), parameter_dtype(in)),
                narrow(plain, parameter_dtype(in))};
}

Argument gradient_from_sums(Call& in) {
  in.follow(in.argument("input"));
  const Value g = widen(in[0]);
  const Value count = sum(cast(ops::reshape(in["count"], {-1}), g->dtype), {0});
  const Value slope = channels(in, "sum_dy_xmu") / count * channels(in, "invstd") * channels(in, "invstd");
  return narrow((g - channels(in, "sum_dy") / count - centred(in) * slope) * factor_of(in),
                in["input"]->dtype);
}

}  // namespace

Table norm_table() {
  return {
      {"_fused_rms_norm", rms_norm},
      {"_fused_rms_norm_backward", rms_norm_backward},
      {"_native_batch_norm_legit", batch_norm_in_place},
      {"_native_batch_norm_legit_functional", batch_norm_values},
      {"_native_batch_norm_legit_no_training", batch_norm_in_place},
      {"batch_norm_backward_elemt", gradient_from_sums},
      {"batch_norm_backward_reduce", gradient_sums},
      {"batch_norm_elemt", apply_statistics},
      {"batch_norm_stats", batch_statistics},
      {"native_batch_norm", batch_norm_in_place},
      {"native_batch_norm_backward", batch_norm_backward},
      {"native_group_norm", group_norm},
      {"native_group_norm_backward", group_norm_backward},
      {"native_layer_norm", layer_norm},
      {"native_layer_norm_backward", layer_norm_backward},
  };
}

}  // namespace treadle::aten
