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

void build_pass(graph::Graph& graph, Decoder& decoder, WeightStore& weights, Value tokens,
                const Context& context, bool with_logits) {
  Values caches;
  const Value logits = decoder.logits({graph, tokens, context, Sym::size("capacity") * kCacheStep, &caches});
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
  if (with_logits) overwrite(graph::input(graph, "logits", DType::F32, prepared->shape), prepared);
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
  const Value positions = graph::positions(graph, DType::I32, shape, floor_size() + axes_of(shape)[1]);
  build_pass(graph, decoder, weights, tokens, {positions, floor_size() + shape[1], floor_size(), true},
             with_logits);
}

void build_step(graph::Graph& graph, Decoder& decoder, WeightStore& weights, int64_t rows) {
  const Value tokens = graph::input(graph, "tokens", DType::I32, {row_count(rows), 1});
  const Value positions = graph::input(graph, "positions", DType::I32, tokens->shape);
  build_pass(graph, decoder, weights, tokens, {positions, Sym::size("span"), floor_size()}, true);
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
