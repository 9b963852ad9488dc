// Ops that count or mark elements by their places, running reductions, and losses.
#include <algorithm>

#include "base/check.hpp"
#include "frontends/onnx/call.hpp"

namespace treadle::onnx {
namespace {

using namespace ops;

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

/// Counts each n-gram of the pool by comparing it with every place.
Value count_ngrams(const Call& in) {
  check<UnsupportedError>(!in.has("pool_strings"), "strings are not supported");
  const Value text = cast(in[0]->rank() == 1 ? unsqueeze(in[0], {0}) : in.ranked(0, 2), DType::I64);
  const Integers pool = in.wide_integers("pool_int64s");
  const Integers targets = in.integers("ngram_indexes");
  Integers starts = in.integers("ngram_counts");
  starts.push_back(std::ssize(pool));
  check(!targets.empty() && std::ranges::is_sorted(starts) && starts[0] >= 0,
        "its n-grams do not fit its pool");
  const auto vector = [&](std::span<const int64_t> values) {
    return graph::constant(in.graph, DType::I64, {std::ssize(values)}, Bytes::copy_of(std::as_bytes(values)));
  };
  const int64_t length = fixed(text->shape[1]);
  Values counts;
  for (int64_t n = 1; n < std::ssize(starts); ++n) {
    const Value grams =
        ops::reshape(vector(std::span(pool).subspan(starts[n - 1], starts[n] - starts[n - 1])),
                     {(starts[n] - starts[n - 1]) / n, 1, n});
    Value count = graph::full(in.graph, {text->shape[0], grams->shape[0]}, Scalar::of_int(DType::I32, 0));
    const bool wanted = n >= in.integer("min_gram_length") && n <= in.integer("max_gram_length");
    const int64_t most_skipped = n == 1 ? 0 : in.integer("max_skip_count");
    check<UnsupportedError>(most_skipped <= 256, "max_skip_count may be at most 256, not {}", most_skipped);
    for (int64_t step = 1; wanted && step - 1 <= most_skipped && (n - 1) * step < length; ++step) {
      const Shape shape{text->shape[0], 1, length - (n - 1) * step, n};
      const Coordinates at = axes_of(shape);
      const Value same = equal(graph::view(text, shape, {at[0], at[2] + at[3] * step}), grams);
      const Value whole = cast(ops::reduce(Reduction::Min, same, {3}), DType::I32);
      count = count + squeeze(ops::reduce(Reduction::Sum, whole, {2}), {2, 3});
    }
    counts.push_back(count);
  }
  check(!counts.empty(), "it has no n-grams");
  const Value found = cast(ops::concat(counts, 1), DType::F32);
  Value result = put(expand(like(found, 0), {text->shape[0], Sym(std::ranges::max(targets)) + 1}),
                     {Value(), vector(targets)}, found, Reduction::Sum);
  const std::size_t mode = in.choice("mode", {"TF", "IDF", "TFIDF"});
  if (mode == 1) result = minimum(result, like(result, 1));
  if (mode != 0 && in.has("weights")) {
    const std::vector<double> weights(std::from_range, in.reals("weights"));
    result = result * table_of(in.graph, DType::F32, {std::ssize(weights)}, weights);
  }
  return in[0]->rank() == 1 ? squeeze(result, {0}) : result;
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
              in.dtype("dtype", in[0]->dtype));
}

Value tensor_scatter(const Call& in) {
  const int axis = normalize_axis(in.integer("axis", -2), in[1]->rank());
  Value at = places(in[1], axis);
  if (in.optional(2)) at = at + unsqueeze(in[2], axes_between(1, at->rank()));
  if (in.choice("mode", {"linear", "circular"}) == 1)
    at = modulo(at, in.scalar(in[0]->shape.at(normalize_axis(axis, in[0]->rank()))));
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
      {"CumProd", running(Reduction::Product)},
      {"CumSum", running(Reduction::Sum)},
      {"EyeLike", eye_like},
      {"Hardmax", hardmax},
      {"LogCumSumExp", running(Reduction::LogSumExp)},
      {"NegativeLogLikelihoodLoss", [](const Call& in) { return likelihood_loss(in, widen(in[0])); }},
      {"OneHot", one_hot},
      {"ReverseSequence", reverse_sequence},
      {"SoftmaxCrossEntropyLoss",
       [](const Call& in) {
         const Value logs = exact_log_softmax(widen(in[0]), {1});
         return Values{likelihood_loss(in, logs), narrow(logs, in[0]->dtype)};
       }},
      {"TensorScatter", tensor_scatter},
      {"TfIdfVectorizer", count_ngrams},
  };
}

}  // namespace treadle::onnx
