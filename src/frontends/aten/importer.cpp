#include "frontends/aten/importer.hpp"

#include <nlohmann/json.hpp>
#include <numeric>

#include "frontends/aten/call.hpp"

namespace treadle::aten {
namespace {

using Json = nlohmann::ordered_json;

const Table& eager_table() {
  static const Table all = [] {
    Table merged;
    for (const auto part : {pointwise_table, activation_table, loss_table, alignment_table, reduction_table,
                            indexing_table, histogram_table, factory_table, product_table, norm_table,
                            cell_table, window_table, optimizer_table, solver_table, fourier_table,
                            complex_factory_table, detection_table, fake_quantization_table})
      merged.merge(part());
    return merged;
  }();
  return all;
}

const Row* find_row(std::string_view op, bool eager = false) {
  static const Table views = [] {
    Table merged = view_table();
    for (const auto part : {complex_view_table, quantized_table, composite_table, custom_table})
      merged.merge(part());
    return merged;
  }();
  if (const auto found = eager_table().find(op); found != eager_table().end()) return &found->second;
  const auto found = views.find(op);
  return eager || found == views.end() ? nullptr : &found->second;
}

/// An op with no row of its own and a trailing underscore writes the result of the plain op to its first
/// argument.
Argument call_row(const std::string& op, Call& call, const Table& more) {
  if (const auto found = more.find(op); found != more.end()) return found->second(call);
  const auto build = [&](std::string_view name, const Row& row) {
    return call.is_complex() ? call_complex(name, call, row) : row(call);
  };
  if (const Row* row = find_row(op)) return build(op, *row);
  const std::string_view name = std::string_view(op).substr(0, op.size() - 1);
  const Row* plain = find_row(name);
  check<UnsupportedError>(op.ends_with('_') && plain != nullptr, "this op is not supported");
  const Argument result = build(name, *plain);
  const Argument& target = call.argument(0);
  check(!result.imaginary == !target.imaginary, "a {} result cannot be written to a {} tensor",
        result.imaginary ? "complex" : "real", target.imaginary ? "complex" : "real");
  // The first write may change what the second part is computed from.
  const Value second = result.imaginary ? graph::packed(result.imaginary->tensor) : Value();
  call.assign(target, result.tensor);
  if (second) call.assign(*target.imaginary, second);
  return Values();
}

Argument decode(const Json& json, const std::vector<Argument>& values) {
  if (json.is_boolean()) return Number(json.get<bool>());
  if (json.is_number_integer()) return Sym(json.get<int64_t>());
  if (json.contains("real")) {
    Argument number = Number(std::strtod(json["real"].get<std::string>().c_str(), nullptr));
    if (json.contains("imaginary"))
      number.imaginary = std::make_shared<Argument>(decode(json["imaginary"], values));
    return number;
  }
  if (json.contains("value")) {
    const Argument& value = values.at(json["value"].get<std::size_t>());
    return json.contains("item") ? value.items.at(json["item"].get<std::size_t>()) : value;
  }
  Argument argument;
  argument.tag = json.is_string() ? Tag::Text : json.is_array() ? Tag::List : Tag::None;
  if (json.is_string()) argument.text = json.get<std::string>();
  for (std::size_t i = 0; json.is_array() && i < json.size(); ++i)
    argument.items.push_back(decode(json[i], values));
  return argument;
}

void add_result(Imported& imported, const Argument& result, Order order) {
  Value value = result.tensor;
  if (!value) return imported.results.push_back({});
  if (std::ssize(order) != value->rank()) {
    order.resize(value->rank());
    std::iota(order.begin(), order.end(), 0);
  }
  imported.results.push_back(
      {imported.graph.outputs.size(), value->dtype, value->shape, order, result.is_complex()});
  value = graph::permute(value, order);
  if (result.imaginary) {
    check<UnsupportedError>(value->dtype != DType::BF16, "there are no complex tensors of bfloat16");
    const Values parts{ops::unsqueeze(value, {-1}),
                       ops::unsqueeze(graph::permute(result.imaginary->tensor, order), {-1})};
    value = ops::concat(parts, -1);
    // Unless the parts lie in pairs already, a choice computes both together.
    if (value->kind == graph::Kind::Concat)
      value = ops::where(ops::equal(ops::places(imported.graph, {2}, 0, DType::I32), 0), parts[0], parts[1]);
  }
  imported.graph.outputs.push_back({format("result {}", imported.results.size() - 1), value});
}

}  // namespace

struct Importer::Definition {
  Json graph;
};

Importer::Importer(const std::string& op, const std::vector<std::string>& names) {
  Json arguments = Json::object();
  for (const std::string& name : names) arguments[name] = {{"value", arguments.size()}};
  Json node{{"op", op}, {"source", op.contains("::") ? op : "aten::" + op}, {"arguments", arguments}};
  definition_ = std::make_shared<Definition>(Definition{Json{{"nodes", Json::array({node})}}});
}

Importer::Importer(const std::string& json)
    : definition_(std::make_shared<Definition>(Definition{Json::parse(json)})) {}

bool Importer::supports(std::string_view op, bool eager) { return find_row(op, eager) != nullptr; }

bool Importer::is_graph() const { return definition_->graph.contains("outputs"); }

Order Importer::add_nodes(graph::Graph& graph, Imported& imported, const std::vector<Number>& numbers,
                          const Table& more, std::vector<Argument>& values) const {
  Order order;
  for (const Json& node : definition_->graph["nodes"]) {
    Call::Arguments arguments;
    for (const auto& [name, json] : node["arguments"].items())
      arguments.emplace_back(name, decode(json, values));
    Call call(graph, imported, numbers, std::move(arguments));
    graph.source = node["source"].get<std::string>();
    values.push_back(with_context([&] { return graph.source; },
                                  [&] { return call_row(node["op"].get<std::string>(), call, more); }));
    order = call.order;
  }
  return order;
}

Values Importer::build(graph::Graph& graph, const Values& inputs, const Table& more) const {
  Imported of_a_call;
  std::vector<Argument> values(inputs.begin(), inputs.end());
  add_nodes(graph, of_a_call, {}, more, values);
  check<UnsupportedError>(of_a_call.random_draws == 0, "the model draws random numbers");
  Values outputs;
  for (const Json& output : definition_->graph["outputs"]) {
    const Argument result = decode(output, values);
    check<UnsupportedError>(!result.imaginary, "an output is complex; return torch.view_as_real of it");
    outputs.push_back(result.tensor);
  }
  return outputs;
}

std::unique_ptr<Imported> Importer::import(const Inputs& inputs, const std::vector<Sym>& pattern) const {
  auto imported = std::make_unique<Imported>();
  graph::Graph& graph = imported->graph;
  const Json& nodes = definition_->graph["nodes"];
  const auto source = [&] { return graph.source; };
  graph.source = is_graph() ? "an input" : nodes[0]["source"].get<std::string>();
  std::vector<Argument> values =
      with_context(source, [&] { return read_inputs(*imported, inputs.tokens, pattern); });
  const Order order = add_nodes(graph, *imported, inputs.numbers, {}, values);
  if (const Argument& result = values.back(); !is_graph()) {
    for (const Argument& item : result.tag == Tag::List ? std::span(result.items) : std::span(&result, 1))
      add_result(*imported, item, order);
  }
  for (const Json& output : definition_->graph.value("outputs", Json::array()))
    add_result(*imported, decode(output, values), output["order"].get<Order>());
  for (const auto& memory : imported->writable) {
    if ((*memory)->overwrites()) graph.outputs.push_back({"written", *memory});
  }
  return imported;
}

}  // namespace treadle::aten
