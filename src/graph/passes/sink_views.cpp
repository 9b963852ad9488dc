#include <algorithm>

#include "graph/passes/passes.hpp"
#include "graph/primitives.hpp"

namespace treadle::graph {
namespace {

class Sinker {
 public:
  Value sink(Value node) {
    if (node->kind == Kind::Assign) return sink_assign(node);
    if (node->kind != Kind::Map && node->kind != Kind::Reduce && node->kind != Kind::Concat) return node;
    // The input that the latest anchor feeds decides the layout, since this node may fuse with that anchor.
    const Value lead =
        *std::ranges::max_element(node->inputs, {}, [&](Value x) { return anchor_behind(x, true); });
    if (lead->kind != Kind::View || !anchor_behind(lead, true)) return node;
    const auto axes = permutation_of(lead);
    if (node->kind == Kind::Map) return axes || !uses_row_statistic(node) ? sink_map(node, lead) : node;
    if (!axes || std::ranges::any_of(node->axes, [&](int axis) { return (*axes)[axis] < 0; })) return node;

    std::vector<int> moved = node->axes;
    for (int& axis : moved) axis = (*axes)[axis];
    if (node->kind == Kind::Reduce) return permute(reduce(node->reduction, lead->inputs[0], moved), *axes);
    std::vector<int> back(lead->inputs[0]->rank(), -1);
    for (int axis = 0; axis < node->rank(); ++axis) {
      if ((*axes)[axis] >= 0) back[(*axes)[axis]] = axis;
    }
    Values inputs;
    for (const Value x : node->inputs) inputs.push_back(permute(x, back));
    return permute(concat(inputs, moved[0]), *axes);
  }

 private:
  /// The latest anchor that reaches `x` through elementwise nodes, and through a rearranging view if
  /// `past_view`.
  Value anchor_behind(Value x, bool past_view) {
    if (x->kind == Kind::View) return past_view && x->inverse ? anchor_behind(x->inputs[0], false) : Value();
    if (x->kind != Kind::Map && x->kind != Kind::Concat) return x->is_anchor() ? x : Value();
    if (const auto found = anchors_.find(x); found != anchors_.end()) return found->second;
    Value latest;
    for (const Value input : x->inputs) latest = std::max(latest, anchor_behind(input, false));
    return anchors_[x] = latest;
  }

  /// Whether `node` is part of a softmax or a norm, whose kernel needs it in the shape that was reduced.
  bool uses_row_statistic(Value node) {
    return std::ranges::any_of(node->inputs, [&](Value x) {
      const Value anchor =
          x->kind == Kind::View && !x->inverse ? anchor_behind(x->inputs[0], false) : Value();
      return anchor && anchor->kind == Kind::Reduce && anchor->inputs[0]->shape == node->shape;
    });
  }

  /// An Assign takes in the view, so that the anchor before it writes the target. One that would turn runs
  /// into scattered stores is left to a transposing copy.
  Value sink_assign(Value node) {
    const Value x = node->inputs[1];
    if (x->kind != Kind::View || !anchor_behind(x, true) || (node->axes.empty() && !only_reshapes(x)))
      return node;
    Operation moved = *node;
    moved.index = substitute(node->index, x->inverse.value());
    for (Value& input : std::span(moved.inputs).subspan(1))
      input = input == x ? x->inputs[0] : view(input, x->inputs[0]->shape, x->inverse.value());
    return node->graph->add(std::move(moved));
  }

  Value sink_map(Value node, Value lead) {
    Values inputs;
    for (const Value x : node->inputs) {
      inputs.push_back(
          x == lead ? lead->inputs[0]
                    : view(x, lead->inputs[0]->shape, lead->inverse.value(), {.inverse = lead->index}));
    }
    const Value moved = map(node->fn, node->dtype, inputs);
    return rebuild(lead, {moved});
  }

  std::map<Value, Value> anchors_;
};

}  // namespace

void sink_views(Graph& graph) {
  Sinker sinker;
  rewrite(graph, [&](Value, Value node) { return sinker.sink(node); });
}

}  // namespace treadle::graph
