#include "graph/passes/passes.hpp"
#include "graph/primitives.hpp"

namespace treadle::graph {

void separate_outputs(Graph& graph) {
  std::set<Value> taken;
  for (Port& output : graph.outputs) {
    Value& x = output.value;
    if (x->overwrites() || x->count() == 0) continue;
    if (only_reshapes(x) && !x->inputs[0]->overwrites()) x = x->inputs[0];
    if (x->kind <= Kind::Constant || taken.contains(x)) x = own_copy(x);
    taken.insert(x);
  }
}

}  // namespace treadle::graph
