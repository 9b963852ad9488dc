#include <map>

#include "base/bytes.hpp"
#include "graph/fold.hpp"
#include "schedule/fusion.hpp"
#include "schedule/sort.hpp"

namespace treadle::schedule {

using graph::Kind;
using graph::Value;

bool is_fallible(Value node) {
  const bool divides = (node->is_map(Fn::Div) || node->is_map(Fn::Rem)) && !is_float(node->dtype);
  const auto divisor = divides ? graph::uniform_value(node->inputs[1]) : std::nullopt;
  return (divides && (!divisor || divisor->is(0))) || node->kind == Kind::Gather ||
         (node->kind == Kind::Custom && node->number != 0) || node->kind == Kind::Scatter ||
         node->kind == Kind::Segments || (node->kind == Kind::Assign && !node->axes.empty());
}

Value body_of(Value result) {
  if (result->kind == Kind::Assign) return result->inputs[1];
  return result->kind == Kind::View && result->inverse ? result->inputs[0] : result;
}

void settle(Group& group) {
  const std::set<Value> inside(group.nodes.begin(), group.nodes.end());
  group.nodes = group.operands = group.anchors = group.statistics = {};
  const bool multiplies = std::ranges::any_of(inside, graph::is_matvec);
  for (const Value node : graph::reachable(group.results(), [&](Value x) { return !inside.contains(x); })) {
    (inside.contains(node) ? group.nodes : group.operands).push_back(node);
    if (inside.contains(node) && node->is_anchor())
      (multiplies && node->kind == Kind::Reduce ? group.statistics : group.anchors).push_back(node);
  }
}

namespace {

int64_t bindings_for(const Sym& bytes, const kernel::Capabilities& capabilities) {
  return bytes.is_constant() ? ceil_div(bytes.constant(), capabilities.max_binding_bytes) : 1;
}

}  // namespace

int64_t bindings_for(const std::set<Value>& tensors, const kernel::Capabilities& capabilities) {
  int64_t count = 0;
  for (const Value x : tensors) count += bindings_for(x->bytes(), capabilities);
  return count;
}

int64_t scratch_bindings(const Group& group, const kernel::Capabilities& capabilities) {
  if (group.anchors.empty()) return 0;
  const Value node = group.anchors[0];
  if (node->kind == Kind::Sort) return bindings_for(sort_scratch_bytes(node), capabilities);
  return node->kind == Kind::Reduce || node->kind == Kind::Scan ? 1 : 0;
}

std::string to_string(const Group& group) {
  std::map<Value, std::string> names;
  std::string text;
  for (const Value operand : group.operands) {
    const std::string name = format("in{}", names.size());
    text += format("{}: {}{}{}\n", name, operand->dtype, shape_text(operand->shape),
                   group.is_matvec() && operand->kind == Kind::Constant ? ", a constant" : "");
    names[operand] = name;
  }
  for (const Value node : group.nodes) {
    names.emplace(node, format("%{}", names.size() - group.operands.size()));
    text += describe(node, [&](Value x) { return names.at(x); }) + "\n";
  }
  for (const Value extra : group.extras) text += format("also stored: {}\n", names.at(extra));
  for (const Value sibling : group.siblings) text += format("a further result: {}\n", names.at(sibling));
  return text;
}

}  // namespace treadle::schedule
