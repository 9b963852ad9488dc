#include <algorithm>

#include "graph/fold.hpp"
#include "graph/passes/passes.hpp"
#include "graph/primitives.hpp"

namespace treadle::graph {
namespace {

/// A product of matrices in the last two axes, summed over one.
bool is_matmul(Value x) {
  return x->kind == Kind::Contract && computed_as(x->dtype) == DType::F32 && x->rank() >= 2 &&
         depth_of(*x).size() == 1 && x->roles[x->rank() - 2] == Role::Row && x->roles.back() == Role::Column;
}

Value without_casts(Value x) {
  while ((x->is_map(Fn::Cast) || x->is_map(Fn::Narrow)) && is_float(x->inputs[0]->dtype)) x = x->inputs[0];
  return x;
}

/// `x`, if `node` is `fn(x, reduction of x over its last axis)`.
Value beside_its_reduction(Value node, Fn fn, Reduction reduction) {
  if (!node->is_map(fn)) return {};
  const Value x = node->inputs[0];
  return node->inputs[1] == broadcast(reduce(reduction, x, {x->rank() - 1}), x->shape) ? x : Value();
}

Value logits_of(Value softmax) {
  const Value exponentials = beside_its_reduction(softmax, Fn::Div, Reduction::Sum);
  if (!exponentials || !exponentials->is_map(Fn::Exp)) return {};
  return beside_its_reduction(exponentials->inputs[0], Fn::Sub, Reduction::Max);
}

/// `x`, if `node` is `x` with each NaN replaced by zero.
Value before_nan_removal(Value node) {
  if (!node->is_map(Fn::Select) || !node->inputs[0]->is_map(Fn::IsNan)) return {};
  const auto replacement = uniform_value(node->inputs[1]);
  const Value x = without_casts(node->inputs[2]);
  return replacement && replacement->is(0) && without_casts(node->inputs[0]->inputs[0]) == x ? x : Value();
}

/// Takes constant factors off `x`, so that what makes it needs no kernel for them.
Value without_scale(Value x, double& scale) {
  if (x->kind == Kind::View && x->conditions.empty()) return rebuild(x, {without_scale(x->inputs[0], scale)});
  if (!x->is_map(Fn::Mul) && !x->is_map(Fn::Div)) return x;
  for (int side = x->fn == Fn::Mul ? 0 : 1; side < 2; ++side) {
    if (const auto factor = uniform_value(x->inputs[side])) {
      scale *= x->fn == Fn::Mul ? factor->as_float() : 1 / factor->as_float();
      return without_scale(x->inputs[1 - side], scale);
    }
  }
  return x;
}

/// Input `side` of a matmul, with all of the leading axes of the result.
Value with_all_batches(Value matmul, int side) {
  const Value x = matmul->inputs[side];
  Shape shape = matmul->shape;
  std::copy(x->shape.end() - 2, x->shape.end(), shape.end() - 2);
  const Coordinates axes = axes_of(shape);
  Coordinates index = share_of({matmul->roles.begin(), matmul->roles.end() - 2}, side, axes);
  index.insert(index.end(), axes.end() - 2, axes.end());
  return view(x, shape, index);
}

Value recover(Value node, const AttentionFits& fits) {
  if (!is_matmul(node) || node->inputs[0]->rank() != node->rank()) return node;
  const Value weights = without_casts(node->inputs[0]);
  const Value cleaned = before_nan_removal(weights);
  const Value logits = logits_of(cleaned ? cleaned : weights);
  if (!logits) return node;

  const auto ends_chain = [](Value x) { return x->kind != Kind::Map && !is_mask(x); };
  const Values chain = reachable({logits}, ends_chain);
  const auto found = std::ranges::find_if(chain, is_matmul);
  if (found == chain.end()) return node;
  const Value scores = *found;
  const Sym key_width = depth_of(*scores)[0];
  const Sym& value_width = node->shape.back();
  const DType dtype = scores->dtype == node->dtype ? node->dtype : DType::F32;
  if (!key_width.is_constant() || !value_width.is_constant() ||
      !fits(dtype, key_width.constant(), value_width.constant())) {
    return node;
  }

  Graph& graph = *node->graph;
  double scale = 1;
  const Value queries = without_scale(with_all_batches(scores, 0), scale);
  const Value keys = without_scale(with_all_batches(scores, 1), scale);
  const Value scaled = map(Fn::Mul, DType::F32,
                           {graph.add({Kind::Scores, DType::F32, scores->shape}),
                            full(graph, scores->shape, Scalar::of_float(DType::F32, scale))});
  std::map<Value, Value> replaced{{scores, map(Fn::Narrow, scores->dtype, {scaled})}};
  for (const Value x : chain) {
    Values inputs = x->inputs;
    if (!ends_chain(x))
      std::ranges::transform(inputs, inputs.begin(), [&](Value in) { return replaced.at(in); });
    replaced.emplace(x, rebuild(x, inputs));
  }

  std::vector<int> swapped(node->rank());
  for (int axis = 0; axis < node->rank(); ++axis) swapped[axis] = axis;
  std::swap(swapped[node->rank() - 2], swapped.back());
  Values inputs{queries, keys, permute(with_all_batches(node, 1), swapped)};
  for (Value& x : inputs) x = map(Fn::Cast, dtype, {x});
  inputs.push_back(replaced.at(logits));
  graph.source = format("{}, {}, {}", scores->source, (cleaned ? cleaned : weights)->source, node->source);
  const Value attention = graph.add({.kind = Kind::Attention,
                                     .dtype = dtype,
                                     .shape = node->shape,
                                     .inputs = inputs,
                                     .zero_undefined_rows = static_cast<bool>(cleaned)});
  return map(Fn::Narrow, node->dtype, {attention});
}

}  // namespace

void recover_attention(Graph& graph, const AttentionFits& fits) {
  rewrite(graph, [&](Value, Value node) { return recover(node, fits); });
}

}  // namespace treadle::graph
