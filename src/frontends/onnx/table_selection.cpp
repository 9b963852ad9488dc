// Ops that rank, count or choose elements, running reductions, and losses.
#include "base/check.hpp"
#include "frontends/onnx/call.hpp"

namespace treadle::onnx {
namespace {

using namespace ops;

Value places(Value x, int axis) {
  return graph::positions(*x->graph, DType::I64, x->shape, axes_of(x->shape)[axis]);
}

Value flipped(Value x, int axis) { return graph::slice(x, axis, x->shape[axis] - 1, x->shape[axis], -1); }

auto running(Reduction reduction) {
  return [reduction](const Call& in) {
    const int axis =
        normalize_axis(in.optional(1) ? in.one_constant(1) : in.integer("axis", -1), in[0]->rank());
    Value x = in.flag("reverse") ? flipped(in[0], axis) : in[0];
    if (in.flag("exclusive")) {
      Shape before(x->rank());
      Shape after(x->rank());
      before[axis] = 1;
      after[axis] = -1;
      x = pad(x, before, after, Padding::Constant,
              graph::full(in.graph, {}, graph::identity_of(reduction, x->dtype)));
    }
    x = ops::scan(reduction, x, axis);
    return in.flag("reverse") ? flipped(x, axis) : x;
  };
}

Outputs top_k(const Call& in) {
  const int axis = normalize_axis(in.integer("axis", -1), in[0]->rank());
  const int64_t k = in.has("k") ? in.integer("k") : in.one_constant(1);
  const int64_t length = in.settled(in[0]->shape[axis]);
  check(k >= 0 && k <= length, "k = {} is out of range for an axis of length {}", k, length);
  const Value order = graph::slice(arg_sort(in[0], axis, in.flag("largest", true)), axis, 0, k);
  return Values{gather_elements(in[0], order, axis), order};
}

Value hardmax(const Call& in) {
  int axis = normalize_axis(in.integer("axis", in.opset() < 13 ? 1 : -1), in[0]->rank());
  const std::span shape(in[0]->shape);
  const Value x = in.opset() < 13
                      ? ops::reshape(in[0], {product(shape.first(axis)), product(shape.subspan(axis))})
                      : in[0];
  if (in.opset() < 13) axis = 1;
  return ops::reshape(cast(equal(places(x, axis), ops::reduce(Reduction::ArgMax, x, {axis})), x->dtype),
                      in[0]->shape);
}

Value one_hot(const Call& in) {
  const int axis = normalize_axis(in.integer("axis", -1), in[0]->rank() + 1);
  const auto depth = static_cast<int64_t>(in.number(1));
  check(depth > 0, "the depth must be positive, not {}", depth);
  const Value given = unsqueeze(cast(in[0], DType::I64), {axis});
  const Value index =
      in.opset() < 11 ? given : where(less(given, 0), given + static_cast<double>(depth), given);
  Shape shape = index->shape;
  shape[axis] = depth;
  return where(equal(places(expand(index, shape), axis), index), ops::slice(in[2], 0, 1, 2, 1),
               ops::slice(in[2], 0, 0, 1, 1));
}

/// The positions, as I32, at which a vector is true.
Value where_true(const Call& in, Value flags) {
  const Value ones = cast(flags, DType::I32);
  const Sym count = in.sizes_of(ops::reduce(Reduction::Sum, ones, {0})).at(0);
  const Value none = graph::full(in.graph, {count + 1}, Scalar::of_int(DType::I32, 0));
  if (count == 0) return graph::slice(none, 0, 0, 0);
  // All the others go to a first place, which is then dropped.
  const Value targets = ops::scan(Reduction::Sum, ones, 0) * ones;
  return graph::slice(scatter_elements(none, targets, graph::iota(in.graph, DType::I32, flags->shape[0]), 0),
                      0, 1, count);
}

Value non_zero(const Call& in) {
  const Value x = in[0]->rank() == 0 ? unsqueeze(in[0], {0}) : in[0];
  const Value flat = where_true(in, ops::reshape(cast(x, DType::Bool), {x->count()}));
  Values rows;
  for (int axis = 0; axis < x->rank(); ++axis)
    rows.push_back(unsqueeze(take(ops::reshape(places(x, axis), {x->count()}), flat, 0), {0}));
  return ops::concat(rows, 0);
}

Value compress(const Call& in) {
  const Value x = in.has("axis") ? in[0] : ops::reshape(in[0], {in[0]->count()});
  return take(x, where_true(in, ops::reshape(in[1], {in[1]->count()})), in.integer("axis", 0));
}

Value reverse_sequence(const Call& in) {
  const int time = normalize_axis(in.integer("time_axis", 0), in[0]->rank());
  const int batch = normalize_axis(in.integer("batch_axis", 1), in[0]->rank());
  const Value lengths = unsqueeze(cast(in[1], DType::I64), axes_between(1, in[0]->rank() - batch));
  const Value t = places(in[0], time);
  return gather_elements(in[0], where(less(t, lengths), lengths - 1 - t, t), time);
}

Value eye_like(const Call& in) {
  check(in[0]->rank() == 2, "expected a matrix, not shape {}", shape_text(in[0]->shape));
  return cast(equal(places(in[0], 1) - places(in[0], 0), static_cast<double>(in.integer("k", 0))),
              in.has("dtype") ? dtype_of(in.integer("dtype")) : in[0]->dtype);
}

Value tensor_scatter(const Call& in) {
  const int axis = normalize_axis(in.integer("axis", -2), in[1]->rank());
  Value at = places(in[1], axis);
  if (in.optional(2)) at = at + unsqueeze(in[2], axes_between(1, at->rank()));
  if (in.choice("mode", {"linear", "circular"}) == 1)
    at = modulo(
        at, graph::symbols(in.graph, DType::I64, {}, {in[0]->shape.at(normalize_axis(axis, in[0]->rank()))}));
  return scatter_elements(in[0], at, in[1], axis);
}

Value likelihood_loss(const Call& in, Value logs) {
  const Value ignored = in.has("ignore_index")
                            ? equal(in[1], static_cast<double>(in.integer("ignore_index")))
                            : graph::full(in.graph, in[1]->shape, Scalar::of_int(DType::Bool, 0));
  const Value labels = where(ignored, 0, in[1]);
  const Value weights = where(ignored, 0, in.optional(2) ? widen(take(in[2], labels, 0)) : like(logs, 1));
  const Value losses =
      where(ignored, 0, -squeeze(gather_elements(logs, unsqueeze(labels, {1}), 1), {1}) * weights);
  const auto total = [](Value x) {
    return ops::reshape(ops::reduce(Reduction::Sum, x, axes_between(0, x->rank())), {});
  };
  const std::size_t reduction = in.choice("reduction", {"mean", "sum", "none"});
  return narrow(reduction == 2   ? losses
                : reduction == 1 ? total(losses)
                                 : total(losses) / total(weights),
                in[0]->dtype);
}

}  // namespace

Table selection_table() {
  return {
      {"Compress", compress},
      {"CumProd", running(Reduction::Product)},
      {"CumSum", running(Reduction::Sum)},
      {"EyeLike", eye_like},
      {"Hardmax", hardmax},
      {"LogCumSumExp", running(Reduction::LogSumExp)},
      {"NegativeLogLikelihoodLoss", [](const Call& in) { return likelihood_loss(in, widen(in[0])); }},
      {"NonZero", non_zero},
      {"OneHot", one_hot},
      {"ReverseSequence", reverse_sequence},
      {"SoftmaxCrossEntropyLoss",
       [](const Call& in) {
         const Value logs = exact_log_softmax(widen(in[0]), {1});
         return Values{likelihood_loss(in, logs), narrow(logs, in[0]->dtype)};
       }},
      {"TensorScatter", tensor_scatter},
      {"TopK", top_k},
  };
}

}  // namespace treadle::onnx
