#include "schedule/work.hpp"

#include "graph/primitives.hpp"

namespace treadle::schedule {

using graph::Kind;

Sym flops(const Group& group) {
  if (group.anchors.empty()) return 0;
  const graph::Value node = group.anchors[0];
  if (node->kind == Kind::Contract) return node->count() * product(depth_of(*node)) * 2;
  if (node->kind != Kind::Attention) return 0;
  const graph::Value logits = node->inputs[3];
  return logits->count() * (node->inputs[0]->shape.back() + node->shape.back()) *
         (graph::is_mask(logits) ? 1 : 2);
}

Sym bytes_read(const Group& group, graph::Value operand) {
  for (const graph::Value node : group.nodes) {
    if (node->kind == Kind::Gather && node->inputs[0] == operand) return min(node->bytes(), operand->bytes());
  }
  return operand->bytes();
}

}  // namespace treadle::schedule
