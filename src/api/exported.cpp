// Programs from torch.export, and decoders, as the contents of a file. docs/architecture.md gives the JSON.
#include <nlohmann/json.hpp>
#include <ranges>
#include <treadle/language.hpp>

#include "api/save.hpp"
#include "frontends/aten/importer.hpp"
#include "graph/passes/passes.hpp"
#include "language/graphs.hpp"
#include "ops/decoding.hpp"

namespace treadle {
namespace {

using graph::Value;
using Json = nlohmann::ordered_json;

Declared declared(const Json& entry) {
  Declared result{entry.at("name"), aten::supported_dtype(entry.at("dtype")), {}};
  for (const Json& extent : entry.at("shape"))
    result.shape.push_back(extent.is_string() ? Sym::size(extent) : Sym(extent.get<int64_t>()));
  return result;
}

/// Adds `updated`, one for each of `state`, as writes. What else reads a scatter then reads the state itself.
void write_state(graph::Graph& graph, const graph::Values& state, const graph::Values& updated) {
  const std::size_t results = graph.outputs.size();
  std::map<Value, Value> scattered;
  for (const auto [target, value] : std::views::zip(state, updated)) {
    // Another write may come first, and change an input before it is copied.
    const Value safe = std::ranges::contains(state, value) ? graph::packed(value) : value;
    const Value written = graph::assign(target, safe, axes_of(target->shape));
    if (written->in_place) scattered[value] = written;
    graph.outputs.push_back({"written", written});
  }
  graph::rewrite(graph, [&](Value original, Value node) {
    return scattered.contains(original) ? graph::assign(node->inputs[0], node, axes_of(node->shape)) : node;
  });
  for (graph::Port& output : std::span(graph.outputs).first(results)) {
    if (output.value->overwrites()) output.value = graph::packed(output.value);
  }
}

file::Contents contents_of(const std::string& description, const std::vector<Tensor>& data) {
  using graph::Values;
  const Json json = Json::parse(description);
  const auto bytes_of = [&](const Json& entry) {
    const auto tensor = std::make_shared<Tensor>(data.at(entry.at("data")));
    return Bytes::held_by(tensor, tensor->bytes());
  };
  const auto graph = std::make_shared<graph::Graph>();
  file::Contents contents;
  Values values(json.at("values").size());
  Values state;
  for (const std::string_view role : {"input", "state", "weight"}) {
    for (auto [entry, value] : std::views::zip(json["values"], values)) {
      if (entry.at("role") != role) continue;
      const Declared x = declared(entry);
      graph->source = format("{} '{}'", role, x.name);
      value = role == "weight" ? graph::constant(*graph, x.dtype, x.shape, bytes_of(entry))
                               : graph::input(*graph, x.name, x.dtype, x.shape);
      if (role == "input") contents.inputs.push_back(x);
      if (role != "state") continue;
      const Bytes initial = bytes_of(entry);
      const bool zeros = std::ranges::all_of(initial.span(), [](std::byte b) { return b == std::byte{}; });
      contents.state.push_back({x, zeros ? std::nullopt : std::optional(initial)});
      state.push_back(value);
    }
  }
  for (const auto& [name, bounds] : json.at("sizes").items())
    contents.sizes[name] = {bounds.at(0), bounds.at(1)};

  const Values results = aten::Importer(json.at("graph").dump()).build(*graph, values, {});
  for (const auto& [name, x] : std::views::zip(json.at("outputs"), results)) {
    graph->outputs.push_back({name, x});
    contents.outputs.push_back({name, x->dtype, x->shape});
  }
  write_state(*graph, state, {results.begin() + std::ssize(contents.outputs), results.end()});
  contents.programs.push_back({graph});
  return contents;
}

}  // namespace

std::vector<std::string> aten::save_program(const std::string& description, const std::vector<Tensor>& data,
                                            const std::filesystem::path& path, const SaveOptions& options) {
  return save(contents_of(description, data), path, options);
}

void aten::check_program(const std::string& description) { contents_of(description, {}); }

std::vector<std::string> LanguageModel::compile(const std::filesystem::path& model,
                                                const std::filesystem::path& output,
                                                const LanguageOptions& options, const SaveOptions& saving) {
  const auto decoder = language::open_decoder(model, options);
  language::WeightStore weights(options.weight_bits);
  const Sym count = Sym::size("count");
  const char* const counter = "positions";
  file::Contents contents{.inputs = {{"tokens", DType::I32, {1, count}}},
                          .sizes = {{"count", {1, options.context}}},
                          .counters = {{counter, count, options.context}}};
  // A single token gets a program of its own, with matrix-vector products.
  for (const Sym& tokens : {Sym(1), count}) {
    const auto graph = std::make_shared<graph::Graph>();
    graph->require(tokens - count);
    language::build_continuation(*graph, *decoder, weights, tokens, Sym::size(counter) - 1, options.context);
    contents.programs.push_back({graph});
  }
  const graph::Graph& graph = *contents.programs[0].graph;
  contents.outputs = {{"logits", DType::F32, graph.outputs[0].value->shape}};
  for (const auto& [name, x] : std::span(graph.inputs).subspan(1))
    contents.state.push_back({{format("cache {}", contents.state.size()), x->dtype, x->shape}});
  return save(std::move(contents), output, saving);
}

}  // namespace treadle
