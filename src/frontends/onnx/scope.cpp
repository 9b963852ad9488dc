#include "frontends/onnx/scope.hpp"

#include <algorithm>
#include <bit>

#include "base/check.hpp"
#include "graph/fold.hpp"

namespace treadle::onnx {
namespace {

constexpr int kMostDepth = 32;
constexpr int64_t kMostNodes = 1'000'000;

const Table& table() {
  static const Table all = [] {
    Table merged;
    for (const auto part :
         {elementwise_table, tensor_table, network_table, language_table, control_table, image_table,
          quantized_table, recurrent_table, selection_table, attention_table, filtering_table, fused_table,
          packing_table, random_table, sampling_table, sequence_table, signal_table})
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

/// Whether it only moves or combines integers, so that it gives sizes if its inputs do.
bool passes_sizes_on(Value x) {
  const auto is_small = [](Value v) {
    return !is_float(v->dtype) && is_static(v->shape) &&
           std::cmp_less_equal(v->count().constant(), 2 * kMostAxes);
  };
  return std::ranges::all_of(x->inputs, is_small) &&
         (x->kind == graph::Kind::Map || x->kind == graph::Kind::Concat ||
          (x->kind == graph::Kind::View && !proves_less(x->count(), x->inputs[0]->count())));
}

void collect_reads(std::span<const onnx_NodeProto* const> nodes, std::vector<std::string_view>& names) {
  for (const auto* node : nodes) {
    for (const upb_StringView name : repeated(onnx_NodeProto_input, node)) names.push_back(text(name));
    for (const auto* attribute : repeated(onnx_NodeProto_attribute, node)) {
      if (onnx_AttributeProto_has_g(attribute))
        collect_reads(repeated(onnx_GraphProto_node, onnx_AttributeProto_g(attribute)), names);
    }
  }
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

Scope::Scope(ModelFile& file, graph::Graph& graph, Oracle* oracle)
    : file(file), graph(graph), opset(file.opset()), shared_(std::make_shared<Shared>(oracle)) {}

Scope Scope::inner() const {
  check<UnsupportedError>(depth_ < kMostDepth, "graphs and functions nest more than {} deep", kMostDepth);
  Scope scope(file, graph, nullptr);
  scope.opset = opset;
  scope.shared_ = shared_;
  scope.parent_ = this;
  scope.caller_ = caller_;
  scope.depth_ = depth_ + 1;
  return scope;
}

void Scope::count_node() const {
  check<UnsupportedError>(++shared_->nodes_added <= kMostNodes,
                          "its loops and functions make more than {} nodes", kMostNodes);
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
  for (const auto* info : repeated(onnx_GraphProto_output, body))
    results_.push_back(text(onnx_ValueInfoProto_name(info)));
  add_all(repeated(onnx_GraphProto_node, body));
  Values outputs;
  for (const std::string_view name : results_) {
    if (depth_ == 0) graph.source = format("output '{}'", name);
    outputs.push_back(find(name));
  }
  return outputs;
}

Values Scope::run_nested(const onnx_GraphProto* body, const Values& inputs) {
  count_node();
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
  for (const upb_StringView name : repeated(onnx_FunctionProto_output, function))
    scope.results_.push_back(text(name));
  scope.add_all(repeated(onnx_FunctionProto_node, function));
  Values outputs;
  for (const std::string_view name : scope.results_) outputs.push_back(scope.find(name));
  return outputs;
}

Values Scope::live() const {
  std::vector<std::string_view> names = results_;
  collect_reads(remaining_, names);
  Values values = parent_ != nullptr ? parent_->live() : Values();
  for (const std::string_view name : names) {
    if (const auto found = values_.find(name); found != values_.end() && found->second)
      values.push_back(found->second);
  }
  return values;
}

Value Scope::known(Question question, int depth) const {
  constexpr int kMostSteps = 8;
  Value& x = question.x;
  const bool as_sizes = question.as_sizes;
  check(is_tensor(x), "expected a tensor");
  auto& answers = shared_->answers;
  for (const bool sizes : {true, as_sizes}) {
    if (const auto found = answers.find({x, sizes}); found != answers.end()) x = found->second;
  }
  if (graph::is_constant(x) || (as_sizes && graph::symbols_of(x))) return x;
  check<UnsupportedError>(ops::fixed(x->count()) <= graph::kSmallTensor,
                          "a tensor of shape {} is too large to decide a shape", shape_text(x->shape));
  check<UnsupportedError>(shared_->oracle != nullptr,
                          "a shape or a branch depends on data, which needs a run with inputs");
  // Only the parts of a shape that come from data become new sizes.
  if (as_sizes && depth < kMostSteps && passes_sizes_on(x)) {
    Values inputs;
    for (const Value input : x->inputs) inputs.push_back(known({input, true, question.live}, depth + 1));
    if (const Value joined = graph::rebuild(x, inputs); graph::symbols_of(joined))
      return answers[{x, true}] = joined;
  }
  question.live.append_range(live());
  return answers[{x, as_sizes}] = shared_->oracle->answer(question);
}

Value Scope::random_key(std::optional<double> seed) const {
  using namespace ops;
  if (!shared_->entropy) shared_->entropy = graph::input(graph, "entropy", DType::I64, {2});
  const auto part = [&](int i) { return graph::view(shared_->entropy, {}, {i}); };
  const auto number = [&](std::uint64_t bits) {
    return graph::full(graph, {}, Scalar::of_int(DType::I64, static_cast<int64_t>(bits)));
  };
  // Odd multipliers keep keys far apart, since the draws of one key count on from it.
  return (seed ? number(std::bit_cast<std::uint64_t>(*seed)) : part(0)) +
         part(1) * number(0x9e3779b97f4a7c15) + number(++shared_->keys * 0xd1b54a32d192ed03);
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

Values Scope::build(const std::string& op, std::string_view overload, const Call& in) const {
  const auto row = table().find(op);
  if (row == table().end()) {
    const onnx_FunctionProto* function = file.function(op, overload);
    check<UnsupportedError>(function != nullptr, "this op is not supported");
    return call(function, in);
  }
  check(takes_containers(op) || std::ranges::all_of(in.inputs, [](Value x) { return !x || is_tensor(x); }),
        "its inputs must be tensors");
  try {
    return row->second(in);
  } catch (const ops::Unfixed& unfixed) {
    if (shared_->oracle != nullptr) shared_->oracle->fix(unfixed.size);
    throw;
  }
}

void Scope::add_all(std::span<const onnx_NodeProto* const> nodes) {
  for (remaining_ = nodes; !remaining_.empty(); remaining_ = remaining_.subspan(1)) {
    const std::string source = label(remaining_[0]);
    if (caller_ == nullptr) graph.source = source;
    with_context([&]() -> const std::string& { return source; }, [&] { add(remaining_[0]); });
  }
}

void Scope::add(const onnx_NodeProto* node) {
  count_node();
  Values inputs;
  for (const upb_StringView name : repeated(onnx_NodeProto_input, node))
    inputs.push_back(name.size == 0 ? Value() : find(text(name)));
  const Values outputs = build(op_name(node), text(onnx_NodeProto_overload(node)), Call(*this, node, inputs));
  const auto names = repeated(onnx_NodeProto_output, node);
  for (std::size_t i = 0; i < names.size(); ++i) {
    const Value x = values_[text(names[i])] = i < outputs.size() ? outputs[i] : Value();
    if (x) check_limits(x->shape);
  }
}

}  // namespace treadle::onnx
