#include "ops/decoding.hpp"

#include <cmath>

#include "base/check.hpp"

namespace treadle::ops {

Value rotate(Value x, Value cosines, Value sines, bool interleaved) {
  check(x->rank() == 4 && cosines->rank() == 3 && sines->shape == cosines->shape &&
            !proves_less(x->shape[3], cosines->shape[2] * 2),
        "angles of shape {} do not fit heads of shape {}", shape_text(cosines->shape), shape_text(x->shape));
  const Sym& pairs = cosines->shape[2];
  const auto half = [&](int i) {
    return widen(interleaved ? graph::slice(x, 3, i, pairs, 2) : graph::slice(x, 3, pairs * i, pairs));
  };
  const Value c = widen(unsqueeze(cosines, {1}));
  const Value s = widen(unsqueeze(sines, {1}));
  Values pieces{narrow(half(0) * c - half(1) * s, x->dtype), narrow(half(1) * c + half(0) * s, x->dtype)};
  if (interleaved) {
    pieces = {ops::reshape(ops::concat({unsqueeze(pieces[0], {4}), unsqueeze(pieces[1], {4})}, 4),
                           {x->shape[0], x->shape[1], x->shape[2], pairs * 2})};
  }
  pieces.push_back(graph::slice(x, 3, pairs * 2, x->shape[3] - pairs * 2));
  return ops::concat(pieces, 3);
}

Value write_cache(Value cache, Value x, Value positions) {
  check(cache->rank() == 4 && cache->dtype == x->dtype, "{}{} is not a cache for {}{}", cache->dtype,
        shape_text(cache->shape), x->dtype, shape_text(x->shape));
  for (const int axis : {0, 1, 3})
    same_size(*x->graph, cache->shape[axis], x->shape[axis], "the sizes of a cache and its new lines");
  const Value at = expand(unsqueeze(positions, {1, 3}), x->shape);
  for (const int axis : {0, 2})
    same_size(*x->graph, at->shape[axis], x->shape[axis], "the sizes of new lines and their positions");
  return graph::scatter(cache, x, {graph::broadcast(at, x->shape)}, {2}, axes_of(x->shape));
}

Value attend_to_cache(Value queries, Value keys, Value values, const Context& context, int64_t window,
                      AttentionOptions options) {
  const Sym first = window > 0 ? max(context.floor - window + 1, 0) : 0;
  const Sym length = context.span - first;
  if (options.mask) options.mask = graph::slice(options.mask, options.mask->rank() - 1, first, length);
  options.causal = true;
  options.earlier_keys = length - queries->shape[2];
  if (window > 0 || !context.ends_at_span) {
    const Value key = graph::positions(*keys->graph, DType::I32, {length}, first + axes_of({length})[0]);
    const Value age = unsqueeze(cast(context.positions, DType::I32), {1, 3}) - key;
    options.seen = window > 0 ? less(-1, age) & less(age, static_cast<double>(window)) : less(-1, age);
  }
  return attention(queries, graph::slice(keys, 2, first, length), graph::slice(values, 2, first, length),
                   options);
}

}  // namespace treadle::ops
