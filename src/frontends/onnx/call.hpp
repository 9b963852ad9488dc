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

  /// A required input with `rank` axes.
  Value ranked(std::size_t i, int rank) const;

  // These need a value now, so one that depends on data ends a stage. `live` are the values of the op's own
  // that it goes on to use. The next stage serves all positive sizes, but only one of any other value.
  Shape sizes(std::size_t i) const { return sizes_of((*this)[i]); }
  Shape sizes_of(Value x, const Values& live = {}) const;
  bool holds(Value condition, const Values& live = {}) const;
  /// Applies `step` to flags until they no longer change. The later stages do not depend on how often that
  /// is.
  Value fixed_point(Value start, const std::function<Value(Value)>& step, Values live) const;
  int64_t one_constant(std::size_t i) const;
  std::vector<double> numbers(std::size_t i) const;
  /// A number past 2^31, which is past any size, counts as that.
  Integers constants(std::size_t i) const;
  double number(std::size_t i) const;

  /// For the op's `seed`, if it has one.
  Value random_key() const;
  /// What another op gives for these inputs, with this one's attributes.
  Values as(const std::string& op, Values given) const;
  /// A size as an I64 with no axes.
  Value scalar(const Sym& size) const { return ops::scalar(graph, size, DType::I64); }
  /// The element type in an attribute.
  DType dtype(std::string_view name, DType otherwise) const {
    return flag(name) ? dtype_of(integer(name)) : otherwise;
  }

  bool has(std::string_view name) const { return attribute(name) != nullptr; }
  /// This and `integers` refuse a number past 2^31, so that arithmetic on two cannot overflow.
  int64_t integer(std::string_view name) const;
  /// One integer or a list, of any size. Empty if there is none.
  Integers wide_integers(std::string_view name) const;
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
  Integers exactly(Value x, const Values& live) const;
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
Table attention_table();
Table filtering_table();
Table fused_table();
Table packing_table();
Table random_table();
Table sampling_table();
Table sequence_table();
Table signal_table();

/// False for a sequence or an empty optional, which exist only while a graph is built.
bool is_tensor(Value x);
bool takes_containers(std::string_view op);

/// An activation that another op names. `parameter` gives its next one, or else the default that it is
/// passed.
Value named_activation(std::string_view name, Value x, const std::function<double(double)>& parameter);
/// Throws if any of these inputs is given.
void refuse(const Call& in, std::initializer_list<std::pair<std::size_t, std::string_view>> inputs);
/// The attribute `scale`, where 0 stands for that of the queries' width.
double attention_scale(const Call& in, Value queries);
/// A window of this size, with the op's strides, dilations and pads.
ops::Window window_of(const Call& in, const Shape& image, const Integers& size);

/// The window of a convolution with these weights.
ops::Window filter_window(const Call& in, Value weights);

}  // namespace treadle::onnx
