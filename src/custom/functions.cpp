// The op library builds a graph of scalars, whose nodes then become instructions.
#include "custom/functions.hpp"

#include "base/check.hpp"
#include "ops/functions.hpp"

namespace treadle::kernel {

std::optional<Value> real_function(std::string_view name, const Values& arguments) {
  using X = graph::Value;
  static const std::map<std::string_view, X (*)(X)> kUnary{
      {"acos", ops::acos},   {"acosh", ops::acosh},      {"asin", ops::asin}, {"asinh", ops::asinh},
      {"atan", ops::atan},   {"atanh", ops::atanh},      {"cosh", ops::cosh}, {"erfc", ops::erfc},
      {"expm1", ops::expm1}, {"lgamma", ops::log_gamma}, {"sinh", ops::sinh}, {"sinpi", ops::sin_pi},
      {"trunc", ops::trunc}};
  static const std::map<std::string_view, X (*)(X, X)> kBinary{{"atan2", ops::atan2},
                                                               {"copysign", ops::copy_sign},
                                                               {"hypot", ops::hypot},
                                                               {"nextafter", ops::next_after}};
  if (arguments.size() == 1 ? !kUnary.contains(name) : arguments.size() != 2 || !kBinary.contains(name))
    return {};

  graph::Graph graph;
  std::map<X, Value> values;
  graph::Values inputs;
  for (const Value argument : arguments)
    values[inputs.emplace_back(graph::input(graph, "", argument.dtype(), {}))] = argument;
  const X result = inputs.size() == 1 ? kUnary.at(name)(inputs[0]) : kBinary.at(name)(inputs[0], inputs[1]);
  Builder& b = *arguments[0].builder;
  for (const X node : graph::reachable({result}, [](X) { return false; })) {
    if (node->kind == graph::Kind::Constant)
      values[node] = b.constant(Scalar::load(node->dtype, node->data.data()));
    if (values.contains(node)) continue;
    ensure(node->kind == graph::Kind::Map, "a function of scalars is maps and constants");
    Values operands;
    for (const X input : node->inputs) operands.push_back(values.at(input));
    values[node] = b.apply(node->fn, node->dtype, operands);
  }
  return values.at(result);
}

}  // namespace treadle::kernel
