#include "graph/attention.hpp"

#include "graph/fold.hpp"

namespace treadle::graph {

bool AttentionParts::has_factors() const {
  const auto value = uniform_value(factors);
  return !value || !value->is(1);
}

Value attention(const AttentionParts& parts) {
  Operation operation{.kind = Kind::Attention,
                      .dtype = parts.values ? parts.values->dtype : DType::F32,
                      .shape = parts.logits->shape,
                      .inputs = {parts.logits, parts.factors},
                      .normalizes = parts.normalizes,
                      .zero_undefined_rows = parts.zero_undefined_rows};
  for (const auto& [queries, keys] : parts.products)
    operation.inputs.insert(operation.inputs.end(), {queries, keys});
  if (parts.values) {
    operation.inputs.push_back(parts.values);
    operation.shape.back() = parts.values->shape.back();
  } else {
    operation.shape.back() = std::exchange(operation.shape[operation.shape.size() - 2], 2);
  }
  return parts.logits->graph->add(std::move(operation));
}

AttentionParts parts_of(Value node) {
  const Values& inputs = node->inputs;
  AttentionParts parts{inputs[0],
                       inputs[1],
                       {},
                       inputs.size() % 2 == 1 ? inputs.back() : Value(),
                       node->normalizes,
                       node->zero_undefined_rows};
  for (std::size_t i = AttentionParts::kExpressions; i + 1 < inputs.size(); i += 2)
    parts.products.push_back({inputs[i], inputs[i + 1]});
  return parts;
}

}  // namespace treadle::graph
