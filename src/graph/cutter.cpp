#include "graph/cutter.hpp"

#include <algorithm>
#include <ranges>

#include "graph/primitives.hpp"

namespace treadle::graph {

Values Cutter::worth_keeping(Value x, const Values& live) const {
  const auto is_kept = [&](Value node) { return kept_.contains(node); };
  std::set<Value> costly;
  std::set<Value> computed;
  for (const Value node : reachable({x}, is_kept)) {
    if (is_kept(node) || node->kind == Kind::Input) {
      costly.insert(node);
    } else if (node->is_anchor() || node->kind == Kind::Stored ||
               std::ranges::any_of(node->inputs, [&](Value input) { return costly.contains(input); })) {
      costly.insert(node);
      if (node->kind != Kind::View) computed.insert(node);
    }
  }
  Values wanted = reachable(live, [&](Value node) { return is_kept(node) || computed.contains(node); });
  std::erase_if(wanted, [&](Value node) { return !computed.contains(node); });
  return wanted;
}

void Cutter::keep(const Values& values) {
  for (const Value x : values) kept_.emplace(x, first_slot_ + kept_.size());
}

std::optional<std::size_t> Cutter::slot_of(Value kept) const {
  const auto found = kept_.find(kept);
  return found == kept_.end() ? std::nullopt : std::optional(found->second);
}

Cutter::Part Cutter::cut(const Graph& whole, const std::vector<Port>& outputs) const {
  Part part{std::make_unique<Graph>(), {}};
  Graph& graph = *part.graph;
  graph.requirements = whole.requirements;
  std::map<Value, Value> copies;
  const Values roots(std::from_range, outputs | std::views::transform(&Port::value));
  for (const Value node : reachable(roots, [&](Value x) { return kept_.contains(x); })) {
    graph.source = node->source;
    if (const bool is_input = node->kind == Kind::Input; is_input || kept_.contains(node)) {
      part.slots.push_back(is_input ? node->number : kept_.at(node));
      copies[node] =
          input(graph, is_input ? whole.inputs[node->number].name : node->source, node->dtype, node->shape);
      continue;
    }
    Operation operation = static_cast<const Operation&>(*node);
    for (Value& x : operation.inputs) x = copies[x];
    copies[node] = graph.add(std::move(operation), node->data);
  }
  for (const Port& output : outputs) graph.outputs.push_back({output.name, copies[output.value]});
  return part;
}

}  // namespace treadle::graph
