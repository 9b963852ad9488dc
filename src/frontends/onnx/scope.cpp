#include "frontends/onnx/scope.hpp"

#include "base/check.hpp"
#include "graph/fold.hpp"

namespace treadle::onnx {
namespace {

constexpr int kMostDepth = 32;
constexpr int64_t kMostNodes = 1'000'000;

const Table& table() {
  static const Table all = [] {
    Table merged;
    for (const auto part : {elementwise_table, tensor_table, network_table, language_table, control_table,
                            image_table, quantized_table, recurrent_table, selection_table})
      merged.merge(part());
    return merged;
  }();
  return all;
}

/// Such as "Add '/encoder/Add_1'". A node with no name goes by its first output.
std::string label(const onnx_NodeProto* node) {
  std::string_view name = text(onnx_NodeProto_name(node));
  if (const auto outputs = repeated(onnx_NodeProto_output, node); name.empty() && !outputs.empty())
    name = text(outputs[0]);
  return format("{} '{}'", op_name(node), name);
}

const onnx_FunctionProto* function_for(const ModelFile& file, const onnx_NodeProto* node) {
  return file.function(op_name(node), text(onnx_NodeProto_overload(node)));
}

}  // namespace

std::string op_name(const onnx_NodeProto* node) {
  return qualified(onnx_NodeProto_domain(node), onnx_NodeProto_op_type(node));
}

std::map<std::string, int> unsupported_ops(const ModelFile& file) {
  std::map<std::string, int> counts;
  std::set<const onnx_FunctionProto*> seen;
  std::vector<const onnx_NodeProto*> waiting(std::from_range, repeated(onnx_GraphProto_node, file.graph()));
  while (!waiting.empty()) {
    const onnx_NodeProto* node = waiting.back();
    waiting.pop_back();
    if (!table().contains(op_name(node))) {
      const onnx_FunctionProto* function = function_for(file, node);
      if (function == nullptr) ++counts[op_name(node)];
      if (function != nullptr && seen.insert(function).second)
        waiting.append_range(repeated(onnx_FunctionProto_node, function));
    }
    for (const auto* attribute : repeated(onnx_NodeProto_attribute, node)) {
      if (onnx_AttributeProto_has_g(attribute))
        waiting.append_range(repeated(onnx_GraphProto_node, onnx_AttributeProto_g(attribute)));
    }
  }
  return counts;
}

Scope::Scope(ModelFile& file, graph::Graph& graph, const Oracle& oracle)
    : file(file), graph(graph), opset(file.opset()), oracle_(oracle) {}

Scope Scope::inner() const {
  check<UnsupportedError>(depth_ < kMostDepth, "graphs and functions nest more than {} deep", kMostDepth);
  Scope scope(file, graph, oracle_);
  scope.opset = opset;
  scope.caller_ = caller_;
  scope.depth_ = depth_ + 1;
  scope.nodes_added_ = nodes_added_;
  return scope;
}

Values Scope::run(const onnx_GraphProto* body, const Values& inputs) {
  for (const auto* tensor : repeated(onnx_GraphProto_initializer, body))
    initializers_[text(onnx_TensorProto_name(tensor))] = tensor;
  std::size_t taken = 0;
  for (const auto* info : repeated(onnx_GraphProto_input, body)) {
    const std::string_view name = text(onnx_ValueInfoProto_name(info));
    if (initializers_.contains(name) || values_.contains(name)) continue;
    check(taken < inputs.size(), "its graph takes more than {} inputs", inputs.size());
    values_[name] = inputs[taken++];
  }
  for (const auto* node : repeated(onnx_GraphProto_node, body)) add(node);
  Values outputs;
  for (const auto* info : repeated(onnx_GraphProto_output, body)) {
    const std::string_view name = text(onnx_ValueInfoProto_name(info));
    if (depth_ == 0) graph.source = format("output '{}'", name);
    outputs.push_back(find(name));
  }
  return outputs;
}

Values Scope::run_nested(const onnx_GraphProto* body, const Values& inputs) {
  check<UnsupportedError>(++*nodes_added_ <= kMostNodes, "its loops and functions make more than {} nodes",
                          kMostNodes);
  Scope scope = inner();
  scope.outer_ = this;
  const std::string source = graph.source;
  const Values outputs = scope.run(body, inputs);
  graph.source = source;
  return outputs;
}

Values Scope::call(const onnx_FunctionProto* function, const Call& in) const {
  Scope scope = inner();
  const Call with_defaults = in.with_defaults(repeated(onnx_FunctionProto_attribute_proto, function));
  scope.caller_ = &with_defaults;
  scope.opset = standard_opset(repeated(onnx_FunctionProto_opset_import, function)).value_or(opset);
  std::size_t taken = 0;
  for (const upb_StringView name : repeated(onnx_FunctionProto_input, function))
    scope.values_[text(name)] = in.optional(taken++);
  for (const auto* node : repeated(onnx_FunctionProto_node, function)) scope.add(node);
  Values outputs;
  for (const upb_StringView name : repeated(onnx_FunctionProto_output, function))
    outputs.push_back(scope.find(text(name)));
  return outputs;
}

Value Scope::known(Value x) const {
  if (graph::is_constant(x) || graph::symbols_of(x)) return x;
  check<UnsupportedError>(!proves_less(graph::kSmallTensor, x->count()),
                          "a tensor of shape {} is too large to decide a shape", shape_text(x->shape));
  check<UnsupportedError>(static_cast<bool>(oracle_),
                          "a shape or a branch depends on data, which needs a run with inputs");
  return oracle_(x);
}

Value Scope::find(std::string_view name) {
  if (const auto found = values_.find(name); found != values_.end()) {
    // A function may be called without some of its inputs.
    check<UnsupportedError>(found->second || caller_ != nullptr,
                            "'{}' is an optional output of its op, which is not supported", name);
    return found->second;
  }
  const auto found = initializers_.find(name);
  if (found == initializers_.end() && outer_ != nullptr) return outer_->find(name);
  check(found != initializers_.end(), "'{}' is used before anything defines it", name);
  return values_[name] = with_context([&] { return format("initializer '{}'", name); },
                                      [&] { return file.constant(graph, found->second); });
}

void Scope::add(const onnx_NodeProto* node) {
  const std::string source = label(node);
  if (caller_ == nullptr) graph.source = source;
  with_context([&]() -> const std::string& { return source; },
               [&] {
                 check<UnsupportedError>(++*nodes_added_ <= kMostNodes,
                                         "its loops and functions make more than {} nodes", kMostNodes);
                 Values inputs;
                 for (const upb_StringView name : repeated(onnx_NodeProto_input, node))
                   inputs.push_back(name.size == 0 ? Value() : find(text(name)));
                 const Call in(*this, node, inputs);
                 const auto row = table().find(op_name(node));
                 check<UnsupportedError>(row != table().end() || function_for(file, node) != nullptr,
                                         "this op is not supported");
                 const Values outputs =
                     row != table().end() ? row->second(in) : call(function_for(file, node), in);
                 const auto names = repeated(onnx_NodeProto_output, node);
                 for (std::size_t i = 0; i < names.size(); ++i)
                   values_[text(names[i])] = i < outputs.size() ? outputs[i] : Value();
               });
}

}  // namespace treadle::onnx
