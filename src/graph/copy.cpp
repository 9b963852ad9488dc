#include "graph/copy.hpp"

#include <ranges>

namespace treadle::graph {

Sym with_sizes(const Sym& value, const Sizes& fixed) {
  if (fixed.empty()) return value;
  return substitute(value, [&](const Atom& atom) -> std::optional<Sym> {
    if (atom.kind == Atom::Kind::Index) return Sym::index(atom.id, with_sizes(atom.left, fixed));
    const auto found = fixed.find(atom.name);
    return found == fixed.end() ? std::nullopt : std::optional<Sym>(found->second);
  });
}

Values inputs_and_live_nodes(const Graph& graph) {
  Values roots(std::from_range, graph.inputs | std::views::transform(&Port::value));
  roots.append_range(graph.outputs | std::views::transform(&Port::value));
  return reachable(roots, [](Value) { return false; });
}

std::unique_ptr<Graph> copy(const Graph& graph, const Sizes& fixed) {
  auto result = std::make_unique<Graph>();
  const auto fix = [&](std::vector<Sym>& values) {
    for (Sym& value : values) value = with_sizes(value, fixed);
  };
  Values copies(graph.size());
  for (const Value node : inputs_and_live_nodes(graph)) {
    Operation operation = static_cast<const Operation&>(*node);
    for (Value& x : operation.inputs) x = copies[x->id];
    for (auto* values : {&operation.shape, &operation.index, &operation.conditions}) fix(*values);
    if (operation.inverse) fix(*operation.inverse);
    result->source = node->source;
    copies[node->id] = result->add(std::move(operation), node->data);
  }
  for (const auto& [name, x] : graph.inputs) result->inputs.push_back({name, copies[x->id]});
  for (const auto& [name, x] : graph.outputs) result->outputs.push_back({name, copies[x->id]});
  for (const Sym& requirement : graph.requirements) result->require(with_sizes(requirement, fixed));
  return result;
}

}  // namespace treadle::graph
