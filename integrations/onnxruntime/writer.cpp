#include "writer.hpp"

#include <algorithm>
#include <upb/mem/arena.hpp>

#include "onnx.upb.h"

namespace treadle::ort {
namespace {

class Writer {
 public:
  std::string finish() const {
    std::size_t size = 0;
    const char* bytes = onnx_ModelProto_serialize(model_, arena(), &size);
    if (bytes == nullptr) throw OutOfMemoryError("out of memory: the graph cannot be written");
    return {bytes, size};
  }

  void add_body(Ort::ConstGraph graph) {
    for (const auto& [domain, version] : graph.GetOperatorSets()) {
      onnx_OperatorSetIdProto* set = onnx_ModelProto_add_opset_import(model_, arena());
      onnx_OperatorSetIdProto_set_domain(set, copy(domain));
      onnx_OperatorSetIdProto_set_version(set, version);
    }
    fill(graph_, graph);
  }

  void add_input(const Input& input) {
    onnx_ValueInfoProto* info = onnx_GraphProto_add_input(graph_, arena());
    onnx_ValueInfoProto_set_name(info, copy(input.name));
    auto* tensor =
        onnx_TypeProto_mutable_tensor_type(onnx_ValueInfoProto_mutable_type(info, arena()), arena());
    onnx_TypeProto_Tensor_set_elem_type(tensor, input.type);
    onnx_TensorShapeProto* shape = onnx_TypeProto_Tensor_mutable_shape(tensor, arena());
    for (const auto& [size, name] : input.shape) {
      auto* dimension = onnx_TensorShapeProto_add_dim(shape, arena());
      if (size < 0) onnx_TensorShapeProto_Dimension_set_dim_param(dimension, copy(name));
      if (size >= 0) onnx_TensorShapeProto_Dimension_set_dim_value(dimension, size);
    }
  }

  Tensors external_data;

 private:
  upb_Arena* arena() const { return arena_.ptr(); }

  upb_StringView copy(std::string_view text) const {
    auto* kept = static_cast<char*>(upb_Arena_Malloc(arena(), text.size()));
    std::ranges::copy(text, kept);
    return {kept, text.size()};
  }

  /// An input or output that is left out has no name.
  upb_StringView name_of(Ort::ConstValueInfo value) const {
    return copy(value == nullptr ? "" : value.GetName());
  }

  void fill(onnx_GraphProto* into, Ort::ConstGraph graph) {
    for (const Ort::ConstValueInfo& value : graph.GetInitializers()) {
      // One that a caller may replace arrives as an input.
      if (into == graph_ && !value.IsConstantInitializer()) continue;
      Ort::ConstValue content;
      Ort::ThrowOnError(value.GetInitializer(content));
      onnx_TensorProto* tensor = onnx_GraphProto_add_initializer(into, arena());
      onnx_TensorProto_set_name(tensor, name_of(value));
      fill(tensor, content);
    }
    for (const Ort::ConstNode& node : graph.GetNodes()) fill(onnx_GraphProto_add_node(into, arena()), node);
    for (const Ort::ConstValueInfo& value : graph.GetOutputs())
      onnx_ValueInfoProto_set_name(onnx_GraphProto_add_output(into, arena()), name_of(value));
  }

  void fill(onnx_NodeProto* into, Ort::ConstNode node) {
    onnx_NodeProto_set_name(into, copy(node.GetName()));
    onnx_NodeProto_set_domain(into, copy(node.GetDomain()));
    onnx_NodeProto_set_op_type(into, copy(node.GetOperatorType()));
    for (const Ort::ConstValueInfo& value : node.GetInputs())
      onnx_NodeProto_add_input(into, name_of(value), arena());
    for (const Ort::ConstValueInfo& value : node.GetOutputs())
      onnx_NodeProto_add_output(into, name_of(value), arena());
    const auto add_attribute = [&](const std::string& name) {
      onnx_AttributeProto* attribute = onnx_NodeProto_add_attribute(into, arena());
      onnx_AttributeProto_set_name(attribute, copy(name));
      return attribute;
    };
    for (const Ort::ConstOpAttr& attribute : node.GetAttributes()) {
      if (attribute.GetType() != ORT_OP_ATTR_GRAPH) fill(add_attribute(attribute.GetName()), attribute);
    }
    for (const auto& [name, graph] : node.GetSubgraphs()) {
      onnx_GraphProto* body = onnx_AttributeProto_mutable_g(add_attribute(name), arena());
      for (const Ort::ConstValueInfo& value : graph.GetInputs())
        onnx_ValueInfoProto_set_name(onnx_GraphProto_add_input(body, arena()), name_of(value));
      fill(body, graph);
    }
  }

  template <class T>
  static T one(Ort::ConstOpAttr attribute) {
    T value{};
    Ort::ThrowOnError(attribute.GetValue(value));
    return value;
  }

  template <class T>
  static std::vector<T> all(Ort::ConstOpAttr attribute) {
    std::vector<T> values;
    Ort::ThrowOnError(attribute.GetValueArray(values));
    return values;
  }

  void fill(onnx_AttributeProto* into, Ort::ConstOpAttr attribute) {
    switch (attribute.GetType()) {
      case ORT_OP_ATTR_INT: onnx_AttributeProto_set_i(into, one<std::int64_t>(attribute)); break;
      case ORT_OP_ATTR_FLOAT: onnx_AttributeProto_set_f(into, one<float>(attribute)); break;
      case ORT_OP_ATTR_STRING: onnx_AttributeProto_set_s(into, copy(one<std::string>(attribute))); break;
      case ORT_OP_ATTR_INTS:
        for (const std::int64_t x : all<std::int64_t>(attribute))
          onnx_AttributeProto_add_ints(into, x, arena());
        break;
      case ORT_OP_ATTR_FLOATS:
        for (const float x : all<float>(attribute)) onnx_AttributeProto_add_floats(into, x, arena());
        break;
      case ORT_OP_ATTR_STRINGS:
        for (const std::string& x : all<std::string>(attribute))
          onnx_AttributeProto_add_strings(into, copy(x), arena());
        break;
      case ORT_OP_ATTR_TENSOR: {
        Ort::Value value;
        Ort::ThrowOnError(attribute.GetTensorAttributeAsOrtValue(value));
        fill(onnx_AttributeProto_mutable_t(into, arena()), value.GetConst());
        break;
      }
      default: break;
    }
  }

  void fill(onnx_TensorProto* into, Ort::ConstValue value) {
    const auto info = value.GetTensorTypeAndShapeInfo();
    onnx_TensorProto_set_data_type(into, info.GetElementType());
    for (const std::int64_t extent : info.GetShape()) onnx_TensorProto_add_dims(into, extent, arena());
    if (info.GetElementType() == ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING) return;
    const Tensor bytes(DType::U8, {static_cast<std::int64_t>(value.GetTensorSizeInBytes())});
    std::copy_n(static_cast<const std::byte*>(value.GetTensorRawData()), bytes.bytes().size(),
                bytes.bytes().data());
    const std::string location = std::to_string(external_data.size());
    external_data.emplace(location, bytes);
    onnx_TensorProto_set_data_location(into, onnx_TensorProto_EXTERNAL);
    onnx_StringStringEntryProto* entry = onnx_TensorProto_add_external_data(into, arena());
    onnx_StringStringEntryProto_set_key(entry, copy("location"));
    onnx_StringStringEntryProto_set_value(entry, copy(location));
  }

  upb::Arena arena_;
  onnx_ModelProto* model_ = onnx_ModelProto_new(arena());
  onnx_GraphProto* graph_ = onnx_ModelProto_mutable_graph(model_, arena());
};

}  // namespace

std::string write_body(Ort::ConstGraph graph, Tensors& external_data) {
  Writer writer;
  writer.add_body(graph);
  external_data = std::move(writer.external_data);
  return writer.finish();
}

std::string write_inputs(const std::vector<Input>& inputs) {
  Writer writer;
  for (const Input& input : inputs) writer.add_input(input);
  return writer.finish();
}

}  // namespace treadle::ort
