#include <cstring>

#include "graph/fold.hpp"
#include "graph/passes/passes.hpp"
#include "graph/primitives.hpp"

namespace treadle::graph {
namespace {

constexpr int kVector = 8;
constexpr int kMaxGrowth = 4;  // Padding may grow weights; a broadcast would grow them without bound.

bool needs_packing(const Node& product, int side) {
  const Value x = product.inputs[side];
  if (x->kind != Kind::View || !is_steady(x) || proves_less(x->inputs[0]->count() * kMaxGrowth, x->count()))
    return false;
  const auto reads_vectors_along = [&](std::size_t axis) {
    return has_unit_stride(position_in_source(*x), axes_of(x->shape)[axis]) &&
           proves_multiple(x->shape[axis], kVector);
  };
  const std::size_t last = x->shape.size() - 1;
  return !x->conditions.empty() ||
         !(reads_vectors_along(last) || reads_vectors_along(last - depth_of(product, side).size()));
}

/// A table of embeddings that a product shares may be the start of its padded copy, which then serves both.
void share_with_padded_copies(Graph& graph, const std::map<Value, Value>& copies) {
  std::map<Value, Value> shared;
  for (const auto& [viewed, copy] : copies) {
    const Value source = viewed->inputs[0];
    if (source->kind == Kind::Constant && copy->kind == Kind::Constant &&
        source->data.size() < copy->data.size() &&
        std::memcmp(source->data.data(), copy->data.data(), source->data.size()) == 0)
      shared[source] =
          view(copy, source->shape, unflatten(flatten(axes_of(source->shape), source->shape), copy->shape));
  }
  if (shared.empty()) return;
  rewrite(graph,
          [&](Value original, Value node) { return shared.contains(original) ? shared[original] : node; });
}

}  // namespace

void pack_weights(Graph& graph) {
  std::map<Value, Value> done;
  rewrite(graph, [&](Value, Value node) {
    if (node->kind != Kind::Contract) return node;
    Values inputs = node->inputs;
    for (int side = 0; side < 2; ++side) {
      if (!needs_packing(*node, side)) continue;
      Value& weights = done[inputs[side]];
      if (!weights) weights = packed(inputs[side]);
      inputs[side] = weights;
    }
    return rebuild(node, inputs);
  });
  share_with_padded_copies(graph, done);
}

}  // namespace treadle::graph
