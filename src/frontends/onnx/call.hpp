#pragma once

#include "frontends/onnx/model_file.hpp"
#include "ops/ops.hpp"

namespace treadle::onnx {

using ops::Integers;
using ops::Value;
using ops::Values;

class Scope;

/// One node of the file: its inputs, which are already in the graph, and its attributes.
class Call {
 public:
  Call(Scope& scope, const onnx_NodeProto* node, Values inputs);

  graph::Graph& graph;
  const Values inputs;

  int64_t opset() const;
  std::size_t output_count() const { return repeated(onnx_NodeProto_output, node_).size(); }

  /// A required input.
  Value operator[](std::size_t i) const;
  /// No value if the input is left out.
  Value optional(std::size_t i) const { return i < inputs.size() ? inputs[i] : Value(); }
  /// All from input `i` on, of which none may be left out.
  Values inputs_from(std::size_t i) const;

  // These need a value now. If it depends on data, the plan serves only runs in which it is the same.
  Shape sizes(std::size_t i) const { return sizes_of((*this)[i]); }
  Shape sizes_of(Value x) const;
  int64_t settled(const Sym& size) const;
  bool holds(Value condition) const;
  int64_t one_constant(std::size_t i) const;
  std::vector<double> numbers(std::size_t i) const;
  Integers constants(std::size_t i) const;
  double number(std::size_t i) const;

  bool has(std::string_view name) const { return attribute(name) != nullptr; }
  int64_t integer(std::string_view name) const;
  int64_t integer(std::string_view name, int64_t otherwise) const {
    return has(name) ? integer(name) : otherwise;
  }
  bool flag(std::string_view name, bool otherwise = false) const {
    return has(name) ? integer(name) != 0 : otherwise;
  }
  double real(std::string_view name, double otherwise) const;
  Integers integers(std::string_view name, const Integers& otherwise = {}) const;
  std::span<const float> reals(std::string_view name) const;
  /// Empty if there is none.
  std::string_view text(std::string_view name) const;
  std::vector<std::string_view> texts(std::string_view name) const;
  /// Adds the nodes of the graph in an attribute, and gives its outputs.
  Values run(std::string_view name, const Values& given) const;
  Call with_defaults(std::span<const onnx_AttributeProto* const> defaults) const;
  Value tensor(std::string_view name) const;
  /// The position in `choices` of a string attribute, whose default is the first.
  std::size_t choice(std::string_view name, std::initializer_list<std::string_view> choices) const;
  /// A list that older opsets give as an attribute, and newer ones as input `i`. Empty if it is neither.
  Integers attribute_or_input(std::string_view name, std::size_t i) const;

 private:
  const onnx_AttributeProto* attribute(std::string_view name) const;
  const onnx_AttributeProto* required(std::string_view name) const;

  Scope& scope_;
  const onnx_NodeProto* node_;
  std::span<const onnx_AttributeProto* const> defaults_;
};

/// The outputs of a node. Most have one.
struct Outputs : Values {
  Outputs(Value one) : Values{one} {}                      // NOLINT(google-explicit-constructor)
  Outputs(Values several) : Values(std::move(several)) {}  // NOLINT(google-explicit-constructor)
};

/// From an op's name to how it is built.
using Table = std::map<std::string_view, std::function<Outputs(const Call&)>>;

Table elementwise_table();
Table tensor_table();
Table network_table();
Table language_table();
Table control_table();
Table image_table();
Table quantized_table();
Table recurrent_table();
Table selection_table();

/// The window of a convolution with these weights.
ops::Window filter_window(const Call& in, Value weights);

}  // namespace treadle::onnx
