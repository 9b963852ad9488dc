#include <cmath>

#include "base/check.hpp"
#include "ops/ops.hpp"

namespace treadle::ops {
namespace {

Value causally(Value x, const AttentionOptions& options) {
  const Coordinates at = axes_of(x->shape);
  return options.causal ? graph::view(x, x->shape, at,
                                      {{at[2] + options.earlier_keys - at[3]}, Scalar::lowest(x->dtype)})
                        : x;
}

Value bias_for(Value logits, Value mask) {
  return mask->dtype == DType::Bool ? where(mask, 0, like(logits, -INFINITY)) : cast(mask, logits->dtype);
}

/// True for the queries that see no key.
Value hidden_rows(Value logits, const AttentionOptions& options) {
  const Value seen =
      graph::unbroadcast(causally(expand(bias_for(logits, options.mask), logits->shape), options));
  return equal(ops::reduce(Reduction::Max, seen, {-1}), -INFINITY);
}

Value dropped(Value x, const AttentionOptions& options) {
  if (options.dropout == 0) return x;
  return x * where(less(random_uniform(options.key, x->shape, DType::F32), options.dropout), 0,
                   like(x, 1 / (1 - options.dropout)));
}

}  // namespace

Value for_each_head(Value x, Value queries) {
  check(queries->rank() == 4 && x->rank() == 4 && x->shape[1] != 0 &&
            proves_multiple(queries->shape[1], x->shape[1]),
        "keys or values {} do not fit the queries {}", shape_text(x->shape), shape_text(queries->shape));
  Shape shape = x->shape;
  shape[1] = queries->shape[1];
  Coordinates index = axes_of(shape);
  index[1] = index[1] / (shape[1] / x->shape[1]);
  return graph::view(x, shape, index);
}

Value split_heads(Value x, const Sym& heads) {
  if (x->rank() == 4) return x;
  check(x->rank() == 3 && heads != 0, "shape {} cannot be split into {} heads", shape_text(x->shape), heads);
  return transpose(ops::reshape(x, {x->shape[0], x->shape[1], heads, x->shape[2] / heads}), {0, 2, 1, 3});
}

Value join_heads(Value x) {
  return ops::reshape(transpose(x, {0, 2, 1, 3}), {x->shape[0], x->shape[2], x->shape[1] * x->shape[3]});
}

Value attention_logits(Value queries, Value keys, const AttentionOptions& options) {
  Value logits = widen(matmul(queries, swap_last_axes(for_each_head(keys, queries)))) * options.scale;
  if (options.softcap > 0) logits = tanh(logits / options.softcap) * options.softcap;
  if (options.mask) logits = logits + bias_for(logits, options.mask);
  return causally(options.seen ? where(options.seen, logits, -INFINITY) : logits, options);
}

Value attention(Value queries, Value keys, Value values, const AttentionOptions& options) {
  const Value logits = attention_logits(queries, keys, options);
  const Value weights = narrow(dropped(softmax(logits, {-1}), options), values->dtype);
  const Value result = matmul(weights, for_each_head(values, queries));
  return options.mask ? where(hidden_rows(logits, options), 0, result) : result;
}

Values attention_gradients(Value gradient, Value queries, Value keys, Value values, Value result,
                           AttentionOptions options) {
  const DType dtype = queries->dtype;
  if (options.mask) {
    // A query that sees no key gets finite weights, and passes no gradient through them.
    const Value logits = attention_logits(queries, keys, options);
    const Value hidden = hidden_rows(logits, options);
    gradient = where(hidden, 0, gradient);
    options.mask = where(hidden, 0, bias_for(logits, options.mask));
  }
  const Value weights = softmax(attention_logits(queries, keys, options), {-1});
  const Value of_weights =
      dropped(widen(matmul(gradient, swap_last_axes(for_each_head(values, queries)))), options);
  const Value expected = ops::reduce(Reduction::Sum, widen(gradient) * widen(result), {-1});
  const Value of_logits = narrow(weights * (of_weights - expected), dtype);
  const auto scaled = [&](Value x) { return narrow(widen(x) * options.scale, dtype); };
  const auto shared = [&](Value all, Value x) {
    const Value grouped = ops::reshape(
        all, {all->shape[0], x->shape[1], all->shape[1] / x->shape[1], all->shape[2], all->shape[3]});
    return squeeze(ops::reduce(Reduction::Sum, grouped, {2}), {2});
  };
  const Value used = narrow(dropped(weights, options), dtype);
  return {scaled(matmul(of_logits, for_each_head(keys, queries))),
          shared(scaled(matmul(swap_last_axes(of_logits), queries)), keys),
          shared(matmul(swap_last_axes(used), gradient), values), of_logits};
}

}  // namespace treadle::ops
