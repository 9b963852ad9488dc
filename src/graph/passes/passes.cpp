#include "graph/passes/passes.hpp"

#include "graph/primitives.hpp"

namespace treadle::graph {

void optimize(Graph& graph, const AttentionFits& fits, bool merges) {
  recover_attention(graph, fits);
  multiply_as_floats(graph);
  expand_thin_products(graph);
  sink_views(graph);
  if (merges) merge_siblings(graph);
  drop_copies(graph);
  align_products(graph);
  pack_weights(graph);
}

void rewrite(Graph& graph, const std::function<Value(Value, Value)>& replace) {
  verify(graph);
  Values replaced(graph.size());
  for (const Value node : graph.order()) {
    Values inputs;
    for (const Value input : node->inputs) inputs.push_back(replaced[input->id]);
    graph.source = node->source;
    replaced[node->id] = replace(node, rebuild(node, inputs));
  }
  for (Port& output : graph.outputs) output.value = replaced[output.value->id];
  verify(graph);
}

}  // namespace treadle::graph
