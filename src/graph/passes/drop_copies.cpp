#include "graph/passes/passes.hpp"
#include "graph/primitives.hpp"

namespace treadle::graph {

void drop_copies(Graph& graph) {
  rewrite(graph, [](Value, Value node) {
    if (node->kind != Kind::Stored) return node;
    const Value x = node->inputs[0];
    if (node->number > 0) return node;
    if (node->number != 0) return only_reshapes(x) ? rebuild(x, {packed(x->inputs[0])}) : node;
    if (x->kind != Kind::View) return x;
    const bool adjacent =
        x->shape.back() == 1 || has_unit_stride(position_in_source(*x), axes_of(x->shape).back());
    return adjacent && x->conditions.empty() ? x : node;
  });
}

}  // namespace treadle::graph
