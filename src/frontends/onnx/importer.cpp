#include "frontends/onnx/importer.hpp"

#include <algorithm>

#include "base/check.hpp"
#include "frontends/onnx/scope.hpp"

namespace treadle::onnx {
namespace {

Declared declared_input(const onnx_ValueInfoProto* info) {
  const std::string name(text(onnx_ValueInfoProto_name(info)));
  const onnx_TypeProto* type = onnx_ValueInfoProto_type(info);
  const onnx_TypeProto_Tensor* tensor = type != nullptr ? onnx_TypeProto_tensor_type(type) : nullptr;
  check<UnsupportedError>(tensor != nullptr && onnx_TypeProto_Tensor_has_shape(tensor),
                          "it is not a tensor of known rank");
  Declared input{name, dtype_of(onnx_TypeProto_Tensor_elem_type(tensor)), {}};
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
  check_limits(input.shape);
  return input;
}

Sym with_known(const Sym& value, const std::map<std::string, Sym>& known) {
  return substitute(value, [&](const Atom& atom) {
    const auto found = known.find(atom.name);
    return found == known.end() ? std::nullopt : std::optional(with_known(found->second, known));
  });
}

}  // namespace

Importer::Importer(const std::filesystem::path& path) : Importer(std::make_shared<ModelFile>(path)) {}

Importer::Importer(Bytes model, std::map<std::string, Bytes> external_data)
    : Importer(std::make_shared<ModelFile>(std::move(model), std::move(external_data))) {}

Importer::Importer(std::shared_ptr<ModelFile> file) : file_(std::move(file)) {
  const std::map<std::string, int> unsupported = unsupported_ops(*file_);
  check<UnsupportedError>(unsupported.empty(), "{} uses ops that are not supported: {}", file_->name(),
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

std::unique_ptr<graph::Graph> Importer::import(const Sizes& fixed, Oracle* oracle) {
  file_->check_unchanged();
  std::map<std::string, Sym> known(fixed.begin(), fixed.end());
  // Sizes that turn out to be equal get one name, and the graph is built again, simpler.
  for (;;) {
    auto graph = std::make_unique<graph::Graph>();
    for (const auto& [name, value] : known) {
      if (fixed.contains(name)) continue;
      graph->require(Sym::size(name) - value);
      graph->require(value - Sym::size(name));
    }
    Values inputs;
    for (const Declared& input : inputs_) {
      Shape shape;
      for (const Sym& extent : input.shape) shape.push_back(with_known(extent, known));
      graph->source = format("input '{}'", input.name);
      inputs.push_back(graph::input(*graph, input.name, input.dtype, shape));
    }
    add_nodes(*graph, inputs, oracle);
    if (graph->equalities.empty() || (oracle != nullptr && oracle->has_answered())) return graph;
    known.merge(graph->equalities);
  }
}

bool Importer::uses(std::string_view op) const {
  return std::ranges::contains(repeated(onnx_GraphProto_node, file_->graph()), op, op_name);
}

Bytes Importer::bytes() const { return file_->bytes(); }
std::map<std::string, Bytes> Importer::external_data() { return file_->all_external_data(); }

void Importer::build(graph::Graph& graph, const Values& inputs) {
  file_->check_unchanged();
  const std::size_t count = graph.inputs.size();
  add_nodes(graph, inputs, nullptr);
  check<UnsupportedError>(graph.inputs.size() == count, "random ops are not supported here");
}

void Importer::add_nodes(graph::Graph& graph, const Values& inputs, Oracle* oracle) {
  const Values results = Scope(*file_, graph, oracle).run(file_->graph(), inputs);
  for (const auto* info : repeated(onnx_GraphProto_output, file_->graph()))
    graph.outputs.push_back(
        {std::string(text(onnx_ValueInfoProto_name(info))), results[graph.outputs.size()]});
  check(!std::ranges::contains(results, Value()), "an output is never given a value");
  for (const auto& [name, x] : graph.outputs)
    check<UnsupportedError>(is_tensor(x), "output '{}' is not a tensor", name);
}

std::vector<Declared> Importer::outputs() const {
  std::vector<Declared> all;
  for (const auto* info : repeated(onnx_GraphProto_output, file_->graph())) {
    try {
      all.push_back(declared_input(info));
    } catch (const UnsupportedError&) {
      all.push_back({std::string(text(onnx_ValueInfoProto_name(info))), DType::F32, {}});
    }
  }
  return all;
}

}  // namespace treadle::onnx
