#include "frontends/onnx/importer.hpp"

#include <algorithm>

#include "base/check.hpp"
#include "frontends/onnx/call.hpp"

namespace treadle::onnx {
namespace {

const Table& table() {
  static const Table all = [] {
    Table merged = elementwise_table();
    merged.merge(tensor_table());
    merged.merge(network_table());
    merged.merge(language_table());
    return merged;
  }();
  return all;
}

std::string op_name(const onnx_NodeProto* node) {
  const std::string_view domain = text(onnx_NodeProto_domain(node));
  const std::string_view type = text(onnx_NodeProto_op_type(node));
  return domain.empty() || domain == "ai.onnx" ? std::string(type) : format("{}.{}", domain, type);
}

/// Such as "Add '/encoder/Add_1'". A node with no name goes by its first output.
std::string label(const onnx_NodeProto* node) {
  std::string_view name = text(onnx_NodeProto_name(node));
  if (const auto outputs = repeated(onnx_NodeProto_output, node); name.empty() && !outputs.empty())
    name = text(outputs[0]);
  return format("{} '{}'", op_name(node), name);
}

void list_unsupported(const onnx_GraphProto* graph, std::map<std::string, int>& counts) {
  for (const auto* node : repeated(onnx_GraphProto_node, graph)) {
    if (!table().contains(op_name(node))) ++counts[op_name(node)];
    for (const auto* attribute : repeated(onnx_NodeProto_attribute, node)) {
      if (onnx_AttributeProto_has_g(attribute)) list_unsupported(onnx_AttributeProto_g(attribute), counts);
    }
  }
}

DeclaredInput declared_input(const onnx_ValueInfoProto* info) {
  const std::string name(text(onnx_ValueInfoProto_name(info)));
  const onnx_TypeProto* type = onnx_ValueInfoProto_type(info);
  const onnx_TypeProto_Tensor* tensor = type != nullptr ? onnx_TypeProto_tensor_type(type) : nullptr;
  check<UnsupportedError>(tensor != nullptr && onnx_TypeProto_Tensor_has_shape(tensor),
                          "it is not a tensor of known rank");
  DeclaredInput input{name, dtype_of(onnx_TypeProto_Tensor_elem_type(tensor)), {}};
  for (const auto* dim : repeated(onnx_TensorShapeProto_dim, onnx_TypeProto_Tensor_shape(tensor))) {
    const std::string_view parameter = text(onnx_TensorShapeProto_Dimension_dim_param(dim));
    if (onnx_TensorShapeProto_Dimension_has_dim_value(dim) &&
        onnx_TensorShapeProto_Dimension_dim_value(dim) >= 0) {
      input.shape.emplace_back(onnx_TensorShapeProto_Dimension_dim_value(dim));
    } else {
      // Converters write these for a size that has no name, so two of them need not be equal.
      const bool named = !parameter.empty() && parameter != "?" && parameter != "None" && parameter != "-1" &&
                         parameter[0] != '#';
      input.shape.push_back(
          Sym::size(named ? std::string(parameter) : format("{}[{}]", name, input.shape.size())));
    }
  }
  return input;
}

/// Values by name. An initializer is read when it is first used.
class Scope {
 public:
  Scope(ModelFile& file, graph::Graph& graph) : file_(file), graph_(graph) {
    for (const auto* tensor : repeated(onnx_GraphProto_initializer, file.graph()))
      initializers_[text(onnx_TensorProto_name(tensor))] = tensor;
  }

  void define(std::string_view name, Value value) { values_[name] = value; }

  Value find(std::string_view name) {
    if (const auto found = values_.find(name); found != values_.end()) {
      check<UnsupportedError>(static_cast<bool>(found->second),
                              "'{}' is an optional output of its op, which is not supported", name);
      return found->second;
    }
    const auto found = initializers_.find(name);
    check(found != initializers_.end(), "'{}' is used before anything defines it", name);
    return values_[name] = with_context([&] { return format("initializer '{}'", name); },
                                        [&] { return file_.constant(graph_, found->second); });
  }

  void add(const onnx_NodeProto* node) {
    Values inputs;
    for (const upb_StringView name : repeated(onnx_NodeProto_input, node))
      inputs.push_back(name.size == 0 ? Value() : find(text(name)));
    const Outputs outputs = table().at(op_name(node))(Call(file_, graph_, node, inputs));
    const auto names = repeated(onnx_NodeProto_output, node);
    for (std::size_t i = 0; i < names.size(); ++i)
      define(text(names[i]), i < outputs.size() ? outputs[i] : Value());
  }

 private:
  ModelFile& file_;
  graph::Graph& graph_;
  std::map<std::string_view, const onnx_TensorProto*> initializers_;
  std::map<std::string_view, Value> values_;
};

Sym with_known(const Sym& value, const std::map<std::string, Sym>& known) {
  return substitute(value, [&](const Atom& atom) {
    const auto found = known.find(atom.name);
    return found == known.end() ? std::nullopt : std::optional(with_known(found->second, known));
  });
}

}  // namespace

Importer::Importer(const std::filesystem::path& path) : file_(std::make_shared<ModelFile>(path)) {
  std::map<std::string, int> unsupported;
  list_unsupported(file_->graph(), unsupported);
  check<UnsupportedError>(unsupported.empty(), "'{}' uses ops that are not supported: {}", path.string(),
                          join(unsupported, ", ", [](const auto& op) {
                            return op.second == 1 ? op.first : format("{} ({} times)", op.first, op.second);
                          }));

  std::set<std::string_view> initialized;
  for (const auto* tensor : repeated(onnx_GraphProto_initializer, file_->graph()))
    initialized.insert(text(onnx_TensorProto_name(tensor)));
  for (const auto* info : repeated(onnx_GraphProto_input, file_->graph())) {
    const std::string_view name = text(onnx_ValueInfoProto_name(info));
    if (!initialized.insert(name).second) continue;
    inputs_.push_back(
        with_context([&] { return format("input '{}'", name); }, [&] { return declared_input(info); }));
  }
}

std::unique_ptr<graph::Graph> Importer::import(const Sizes& fixed) {
  std::map<std::string, Sym> known(fixed.begin(), fixed.end());
  // Sizes that turn out to be equal get one name, and the graph is built again, simpler.
  for (;;) {
    auto graph = build(known);
    if (!graph->equalities.empty()) {
      known.merge(graph->equalities);
      continue;
    }
    for (const auto& [name, value] : known) {
      if (!fixed.contains(name)) graph->require_equal(Sym::size(name), value);
    }
    return graph;
  }
}

std::unique_ptr<graph::Graph> Importer::build(const std::map<std::string, Sym>& known) {
  auto graph = std::make_unique<graph::Graph>();
  Values inputs;
  for (const DeclaredInput& input : inputs_) {
    Shape shape;
    for (const Sym& extent : input.shape) shape.push_back(with_known(extent, known));
    graph->source = format("input '{}'", input.name);
    inputs.push_back(graph::input(*graph, input.name, input.dtype, shape));
  }
  build(*graph, inputs);
  return graph;
}

bool Importer::uses(std::string_view op) const {
  return std::ranges::contains(repeated(onnx_GraphProto_node, file_->graph()), op, op_name);
}

void Importer::build(graph::Graph& graph, const Values& inputs) {
  Scope scope(*file_, graph);
  for (std::size_t i = 0; i < inputs.size(); ++i) scope.define(inputs_[i].name, inputs[i]);
  for (const auto* node : repeated(onnx_GraphProto_node, file_->graph())) {
    graph.source = label(node);
    with_context([&] { return graph.source; }, [&] { scope.add(node); });
  }
  for (const auto* info : repeated(onnx_GraphProto_output, file_->graph())) {
    const std::string_view name = text(onnx_ValueInfoProto_name(info));
    graph.source = format("output '{}'", name);
    const Value value = scope.find(name);
    check<UnsupportedError>(!is_short(value->dtype), "{}: the element type {} is not supported", graph.source,
                            value->dtype);
    graph.outputs.push_back({std::string(name), value});
  }
}

}  // namespace treadle::onnx
