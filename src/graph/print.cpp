#include "graph/graph.hpp"

namespace treadle::graph {
namespace {

template <class Enum>
std::string_view nth(Enum value, std::initializer_list<std::string_view> names) {
  return names.begin()[static_cast<std::size_t>(value)];
}

std::string attributes(const Node& node) {
  switch (node.kind) {
    case Kind::Constant:
      return node.count() == 1 ? format(" {}", Scalar::load(node.dtype, node.data.data())) : "";
    case Kind::Argument:
    case Kind::Symbols: return " " + shape_text(node.index);
    case Kind::View:
      if (node.conditions.empty()) return " at " + shape_text(node.index);
      return format(" at {} if {} >= 0 else {}", shape_text(node.index), shape_text(node.conditions),
                    node.fill);
    case Kind::Unpack: return format(" of {} bits less {}", node.number, node.fill);
    case Kind::Assign:
      if (node.axes.empty()) return " at " + shape_text(node.index);
      [[fallthrough]];
    case Kind::Gather:
    case Kind::Scatter:
      return format(" at {} indexed on {}{}", shape_text(node.index), shape_text(node.axes),
                    node.in_place ? " in place" : "");
    case Kind::Concat:
    case Kind::Scan:
    case Kind::Sort:
    case Kind::Reduce: return " over " + shape_text(node.axes);
    case Kind::Fourier:
      return format(" over {}{}", shape_text(node.axes), node.number != 0 ? ", inverse" : "");
    case Kind::Contract: return " as " + join(node.roles, ", ", [](Role role) { return name_of(role); });
    case Kind::Custom:
      return format(" {} #{} with {}", digest(node.data.span()), node.number, shape_text(node.index));
    case Kind::Written: return format(" to input {}", node.number);
    case Kind::Scores: return format(" of product {}", node.number);
    case Kind::Attention:
      return !node.normalizes           ? " with no softmax"
             : node.zero_undefined_rows ? " with undefined rows as zero"
                                        : "";
    default: return "";
  }
}

std::string operation_name(const Node& node) {
  if (node.kind == Kind::Map) return std::string(name_of(node.fn));
  const bool reduces =
      node.kind == Kind::Reduce || node.kind == Kind::Scan || node.kind == Kind::Segments || node.combines;
  return reduces ? format("{}_{}", name_of(node.kind), name_of(node.reduction))
                 : std::string(name_of(node.kind));
}

}  // namespace

std::string_view name_of(Kind kind) {
  return nth(kind, {"input", "constant", "symbols", "iota",     "argument", "scores", "view",     "unpack",
                    "map",   "concat",   "gather",  "stored",   "assign",   "reduce", "contract", "attention",
                    "scan",  "sort",     "fourier", "segments", "scatter",  "custom", "written"});
}

std::string_view name_of(Reduction reduction) {
  return nth(reduction, {"sum", "product", "min", "max", "log_sum_exp", "arg_min", "arg_max", "last_arg_min",
                         "last_arg_max"});
}

std::string_view name_of(Role role) { return nth(role, {"batch", "row", "column"}); }

std::string describe(Value node, const std::function<std::string(Value)>& name) {
  return format("{}: {}{} = {}({}){}", name(node), node->dtype, shape_text(node->shape),
                operation_name(*node), join(node->inputs, ", ", name), attributes(*node));
}

std::string to_string(const Graph& graph) {
  const auto name = [](Value node) { return format("%{}", node->id); };
  std::string text;
  for (const Value node : graph.order()) {
    text += describe(node, name) + (node->source.empty() ? "" : "  # " + node->source) + "\n";
  }
  for (const Port& output : graph.outputs)
    text += format("output {} = {}\n", output.name, name(output.value));
  return text;
}

}  // namespace treadle::graph
