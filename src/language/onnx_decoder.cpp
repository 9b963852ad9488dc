// An ONNX decoder takes its past keys and values, and gives them back with the new ones added. Here the pasts
// are stand-ins, and the node that adds to each becomes a write to a cache.
#include <algorithm>

#include "base/check.hpp"
#include "frontends/onnx/importer.hpp"
#include "graph/passes/passes.hpp"
#include "language/decoder.hpp"

namespace treadle::language {
namespace {

using namespace ops;
using graph::Kind;

bool is_past(const Shape& shape) {
  return shape.size() == 4 && shape[1].is_constant() && shape[3].is_constant();
}

Value stand_in(graph::Graph& graph, std::size_t number, DType dtype, const Shape& shape) {
  return graph.add(
      {.kind = Kind::Input, .dtype = dtype, .shape = shape, .number = -1 - static_cast<int>(number)});
}

class OnnxDecoder final : public Decoder {
 public:
  explicit OnnxDecoder(const std::filesystem::path& path)
      : importer_(path),
        inputs_(importer_.inputs()),
        appends_(!importer_.uses("com.microsoft.GroupQueryAttention")) {
    const auto has = [&](std::string_view prefix) {
      return std::ranges::any_of(inputs_, [&](const auto& input) { return input.name.starts_with(prefix); });
    };
    for (const std::string_view name : {"input_ids", "past", "attention_mask"})
      check(has(name), "'{}' is not a decoder with a cache: it has no input named {}{}", path.string(), name,
            name == "past" ? "..." : "");
    check<UnsupportedError>(!appends_ || has("position_ids"),
                            "'{}' has no input named position_ids; export it with one", path.string());
    // A file may give its heads' width as a name, which only its ops pin down.
    if (std::ranges::all_of(inputs_, [](const auto& input) {
          return !input.name.starts_with("past") || is_past(input.shape);
        }))
      return;
    graph::Graph probe;
    Values inputs;
    for (const auto& input : inputs_)
      inputs.push_back(stand_in(probe, inputs.size(), input.dtype, input.shape));
    importer_.build(probe, inputs);
    for (auto& input : inputs_) {
      for (Sym& extent : input.shape) {
        if (!extent.is_constant() && probe.equalities.contains(extent.atom()->name))
          extent = probe.equalities.at(extent.atom()->name);
      }
    }
  }

  Value logits(const Pass& pass) override {
    graph::Graph& graph = pass.graph;
    const Context& context = pass.context;
    const Sym& rows = pass.tokens->shape[0];
    const Sym& count = pass.tokens->shape[1];
    // A model that appends to its past sees one that is padded on the left, by at least one place.
    const Sym past = appends_ ? context.span - count + 1 : context.span;
    const Value place = graph::iota(graph, DType::I32, appends_ ? past + count : past);
    const Value slots = graph::slice(context.positions, 1, 0, 1) + place - ops::scalar(graph, past);
    const Value mask =
        appends_ ? less(-1, slots) : ~less(graph::slice(context.positions, 1, count - 1, 1), place);

    const std::map<std::string_view, Value> known{
        {"input_ids", pass.tokens}, {"position_ids", context.positions}, {"attention_mask", mask}};
    Values inputs;
    for (const auto& [name, dtype, shape] : inputs_) {
      if (known.contains(name)) {
        inputs.push_back(cast(known.at(name), dtype));
        continue;
      }
      check<UnsupportedError>(
          name.starts_with("past") && is_past(shape),
          "the input '{}' is not a past of shape [batch, heads, length, width], with fixed heads and width",
          name);
      inputs.push_back(stand_in(graph, inputs.size(), dtype, {rows, shape[1], past, shape[3]}));
    }

    importer_.build(graph, inputs);
    std::erase_if(graph.outputs, [](const graph::Port& port) { return port.name != "logits"; });
    check(graph.outputs.size() == 1 && graph.outputs[0].value->rank() == 3,
          "the model has no output 'logits' of shape [batch, length, vocabulary]");
    graph::rewrite(graph, [&](Value, Value node) {
      const bool adds = appends_
                            ? node->kind == Kind::Concat && node->axes[0] == 2 && node->inputs.size() == 2
                            : node->kind == Kind::Scatter;
      if (!adds || !node->inputs[0]->is_stand_in()) return node;
      const Value cache = pass.remember(node->inputs[1]);
      if (!appends_) return graph::slice(cache, 2, 0, past);
      Coordinates at = axes_of(node->shape);
      if (!context.ends_at_span)
        return graph::gather(cache, {expand(unsqueeze(relu(slots), {1, 3}), node->shape)}, {2}, at);
      at[2] = max(at[2] - 1, 0);
      return graph::view(cache, node->shape, at);
    });
    check<UnsupportedError>(std::ranges::none_of(graph.order(), [](Value x) { return x->is_stand_in(); }),
                            "the model does more with its past than add the new keys and values to it");
    return std::exchange(graph.outputs, {})[0].value;
  }

 private:
  onnx::Importer importer_;
  std::vector<Declared> inputs_;
  bool appends_;
};

}  // namespace

std::unique_ptr<Decoder> onnx_decoder(const std::filesystem::path& path) {
  return std::make_unique<OnnxDecoder>(path);
}

}  // namespace treadle::language
