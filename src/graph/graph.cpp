#include "graph/graph.hpp"

#include <algorithm>

#include "base/check.hpp"
#include "graph/fold.hpp"

namespace treadle::graph {

std::strong_ordering operator<=>(Value a, Value b) { return (a ? a->id : -1) <=> (b ? b->id : -1); }

Value Graph::add(Operation operation, Bytes data) {
  constexpr std::size_t kComparedByContent = 64;
  if (!operation.inputs.empty()) {
    operation.weights = operation.kind < Kind::Assign && operation.kind != Kind::Gather &&
                        (operation.kind != Kind::Stored || operation.number <= 0) &&
                        is_static(operation.shape) &&
                        std::ranges::any_of(
                            operation.inputs, [](Value x) { return x->weights; }) &&
                        std::ranges::all_of(operation.inputs, is_steady);
  }
  std::string identity = data.size() <= kComparedByContent
                             ? std::string(reinterpret_cast<const char*>(data.data()), data.size())
                             : format("{}", static_cast<const void*>(data.data()));
  Value& value = known_[{operation, std::move(identity)}];
  if (value) return value;
  // Proofs about indices take every axis to have an element.
  for (const Sym& extent : operation.shape) {
    if (!extent.is_constant()) require(extent - 1);
  }
  const auto id = static_cast<int>(nodes_.size());
  return value = Value(&nodes_.emplace_back(Node{std::move(operation), this, id, std::move(data), source}));
}

Values Graph::order() const {
  Values roots;
  for (const Port& output : outputs) roots.push_back(output.value);
  return reachable(roots, [](Value) { return false; });
}

void Graph::require(const Sym& condition) {
  if (!proves_nonnegative(condition)) requirements.insert(condition);
}

void Graph::require_equal(const Sym& a, const Sym& b) {
  require(a - b);
  require(b - a);
  const auto named = [](const Sym& value) {
    return value.atom() != nullptr && value.atom()->kind == Atom::Kind::Size;
  };
  const auto& [kept, replaced] = std::minmax(a, b);
  if (kept != replaced && named(replaced) && (named(kept) || kept.is_constant())) {
    equalities.emplace(replaced.atom()->name, kept);
  }
}

Values reachable(const Values& roots, const std::function<bool(Value)>& is_leaf) {
  Values order;
  std::set<Value> seen;
  std::vector<std::pair<Value, std::size_t>> path;  // A deep model would overflow the call stack.
  const auto enter = [&](Value node) {
    if (seen.insert(node).second) path.emplace_back(node, is_leaf(node) ? node->inputs.size() : 0);
  };
  for (const Value root : roots) {
    enter(root);
    while (!path.empty()) {
      auto& [node, next] = path.back();
      if (next < node->inputs.size()) {
        enter(node->inputs[next++]);
      } else {
        order.push_back(node);
        path.pop_back();
      }
    }
  }
  return order;
}

}  // namespace treadle::graph
