#include "language/graphs.hpp"

#include "base/check.hpp"
#include "graph/passes/passes.hpp"

namespace treadle::language {
namespace {

using namespace ops;

Sym row_count(int64_t rows) { return rows == 0 ? Sym::size("rows") : rows; }
/// A named size is at least 1, so this one counts positions from there.
Sym floor_size() { return Sym::size("first") - 1; }

void overwrite(Value target, Value value) {
  target->graph->outputs.push_back({"written", graph::assign(target, value, axes_of(target->shape))});
}

/// Gives the logits. The graph's outputs are the writes to the caches.
Value build_pass(graph::Graph& graph, Decoder& decoder, WeightStore& weights, Value tokens,
                 const Context& context, const Sym& capacity = Sym::size("capacity") * kCacheStep) {
  Values caches;
  const Value logits = decoder.logits({graph, tokens, context, capacity, &caches});
  check<UnsupportedError>(!caches.empty(), "the model has no attention whose keys and values can be cached");
  graph.outputs = {{"logits", logits}};
  for (const Value cache : caches) graph.outputs.push_back({"cache", cache});
  weights.prepare(graph);
  // Models cast to their own dtype to save memory, so a value that stays in registers need not be rounded.
  graph::rewrite(graph, [](Value, Value node) {
    const bool narrows =
        node->is_map(Fn::Cast) && is_half(node->dtype) && node->inputs[0]->dtype == DType::F32;
    return narrows ? narrow(node->inputs[0], node->dtype) : node;
  });

  const Value prepared = cast(graph.outputs[0].value, DType::F32);
  graph.outputs.erase(graph.outputs.begin());
  graph.source = "the logits";
  return prepared;
}

void write_logits(Value logits) {
  overwrite(graph::input(*logits->graph, "logits", DType::F32, logits->shape), logits);
}

Context consecutive(graph::Graph& graph, const Shape& shape, const Sym& earlier) {
  return {graph::positions(graph, DType::I32, shape, earlier + axes_of(shape)[1]), earlier + shape[1],
          earlier, true};
}

/// The last of the rows along axis 1 of `x`. What works on each row alone is done for that one only.
Value last_row(Value x) {
  const auto take = [](Value y, int axis) { return graph::slice(y, axis, y->shape[axis] - 1, 1); };
  const std::function<Value(Value, int)> last = [&](Value y, int axis) {
    if (y->shape[axis] == 1) return y;
    Shape shape = y->shape;
    shape[axis] = 1;
    if (y->kind == graph::Kind::Map) {
      Values inputs;
      for (const Value input : y->inputs) inputs.push_back(last(input, axis));
      return graph::map(y->fn, y->dtype, inputs);
    }
    // Axes of extent 1 may come and go around [count, vocabulary].
    const auto is_table = [&](Value z) {
      return z->rank() >= 2 && z->shape.back() == x->shape[2] && z->shape[z->rank() - 2] == x->shape[1] &&
             z->count() == x->count();
    };
    if (graph::only_reshapes(y) && is_table(y) && is_table(y->inputs[0]))
      return graph::reshape(last(y->inputs[0], y->inputs[0]->rank() - 2), shape);
    if (!graph::is_matmul(y) || !is_table(y) || y->inputs[0]->rank() != y->rank()) return take(y, axis);
    return graph::contract(take(y->inputs[0], axis), y->inputs[1], shape, y->roles);
  };
  return last(x, 1);
}

}  // namespace

Sizes Extents::sizes() const {
  return {{"rows", rows},
          {"count", count},
          {"first", floor + 1},
          {"span", span},
          {"capacity", capacity / kCacheStep}};
}

void build_prompt(graph::Graph& graph, Decoder& decoder, WeightStore& weights, bool with_logits) {
  const Shape shape{1, Sym::size("count")};
  const Value tokens = graph::input(graph, "tokens", DType::I32, shape);
  graph::input(graph, "positions", DType::I32, {1, 1});
  const Value logits = build_pass(graph, decoder, weights, tokens, consecutive(graph, shape, floor_size()));
  if (with_logits) write_logits(logits);
}

void build_continuation(graph::Graph& graph, Decoder& decoder, WeightStore& weights, const Sym& count,
                        const Sym& earlier, int64_t context) {
  const Value tokens = graph::input(graph, "tokens", DType::I32, {1, count});
  const Value logits = build_pass(graph, decoder, weights, tokens, consecutive(graph, tokens->shape, earlier),
                                  round_up(context, kCacheStep));
  graph.outputs.insert(graph.outputs.begin(),
                       {"logits", graph::reshape(last_row(logits), {1, logits->shape[2]})});
}

void build_step(graph::Graph& graph, Decoder& decoder, WeightStore& weights, int64_t rows) {
  const Value tokens = graph::input(graph, "tokens", DType::I32, {row_count(rows), 1});
  const Value positions = graph::input(graph, "positions", DType::I32, tokens->shape);
  write_logits(build_pass(graph, decoder, weights, tokens, {positions, Sym::size("span"), floor_size()}));
}

void build_sampler(graph::Graph& graph, SamplerKind kind, int64_t rows, int64_t vocabulary) {
  graph.source = "sampling";
  const Value tokens = graph::input(graph, "tokens", DType::I32, {row_count(rows), 1});
  const Value positions = graph::input(graph, "positions", DType::I32, tokens->shape);
  const Value settings = graph::input(graph, "settings", DType::I32, {sizeof(SamplerSettings) / 4});
  Value logits = graph::input(graph, "logits", DType::F32, {row_count(rows), vocabulary});
  const auto word = [&](std::size_t offset) {
    return graph::slice(settings, 0, static_cast<int64_t>(offset / 4), 1);
  };
  const auto real = [&](std::size_t offset) { return graph::map(Fn::Bitcast, DType::F32, {word(offset)}); };

  if (kind.draws) logits = logits / real(offsetof(SamplerSettings, temperature));
  if (kind.top_k) logits = keep_top_k(logits, real(offsetof(SamplerSettings, top_k)));
  if (kind.top_p) logits = keep_top_p(logits, real(offsetof(SamplerSettings, top_p)));
  const Value high = cast(word(offsetof(SamplerSettings, seed) + 4) + positions, DType::I64);
  const Value key = high * 0x1p32 + cast(word(offsetof(SamplerSettings, seed)), DType::I64);
  overwrite(tokens,
            cast(kind.draws ? draw(logits, key) : ops::reduce(Reduction::ArgMax, logits, {1}), DType::I32));
  overwrite(positions, minimum(positions + 1, word(offsetof(SamplerSettings, last_position))));
}

void build_eraser(graph::Graph& graph) {
  graph.source = "clearing a cache";
  const Value cache = graph::input(graph, "cache", DType::I32, {Sym::size("count") * 4});
  overwrite(cache, expand(like(cache, 0), cache->shape));
}

}  // namespace treadle::language
