#include "schedule/work.hpp"

#include "graph/attention.hpp"
#include "graph/primitives.hpp"

namespace treadle::schedule {

using graph::Kind;

Sym flops(const Group& group) {
  if (group.anchors.empty()) return 0;
  const graph::Value node = group.anchors[0];
  if (node->kind == Kind::Contract) {
    Sym count = 0;
    for (const graph::Value x : group.anchors) count = count + x->count();
    return count * product(depth_of(*node)) * 2;
  }
  if (node->kind != Kind::Attention) return 0;
  const graph::AttentionParts parts = graph::parts_of(node);
  Sym widths = parts.values ? node->shape.back() : 0;
  for (const auto& product : parts.products) widths = widths + product.keys->shape.back();
  return parts.logits->count() * widths * (graph::is_mask(parts.logits) ? 1 : 2);
}

Sym bytes_read(const Group& group, graph::Value operand) {
  for (const graph::Value node : group.nodes) {
    if (node->kind != Kind::Gather) continue;
    const graph::Value table = node->inputs[0];
    const bool holds_it =
        table == operand ||
        (graph::is_quantized(table) &&
         std::ranges::contains(graph::reachable({table}, [](graph::Value) { return false; }), operand));
    if (holds_it) return min(operand->bytes() * node->count() / table->count(), operand->bytes());
  }
  return operand->bytes();
}

}  // namespace treadle::schedule
