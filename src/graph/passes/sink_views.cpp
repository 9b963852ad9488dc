#include <algorithm>

#include "graph/passes/passes.hpp"
#include "graph/primitives.hpp"

namespace treadle::graph {
namespace {

/// A shape in which to compute, and the view that leads from it to the shape that was asked for.
struct Frame {
  Shape shape;
  Coordinates index;
  Coordinates inverse;

  /// That of a rearranging view's input, reshaped.
  static Frame behind(Value lead, const Shape& shape) {
    const Shape& own = lead->inputs[0]->shape;
    if (shape == own) return {own, lead->index, lead->inverse.value()};
    return {shape, unflatten(position_in_source(*lead), shape),
            substitute(lead->inverse.value(), unflatten(flatten(axes_of(shape), shape), own))};
  }
};

/// The shape of a view's input, with an axis cut in two where `place` takes a quotient of it.
Shape cut_for(Value lead, const Sym& place) {
  Shape shape;
  for (const Sym& axis : axes_of(lead->inputs[0]->shape)) {
    shape.push_back(axis == 0 ? 1 : axis.atom()->left);
    for (const Term& term : place.terms()) {
      const Atom& atom = *term.factors[0];
      if (atom.kind != Atom::Kind::Div || atom.left != axis || !proves_multiple(shape.back(), atom.right))
        continue;
      shape.back() = shape.back() / atom.right;
      shape.push_back(atom.right);
      break;
    }
  }
  return shape;
}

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
    if (node->kind == Kind::Map) {
      if (const Frame* frame = frame_of_statistic(node)) return sink_map(node, lead, *frame);
      return axes || !uses_row_statistic(node)
                 ? sink_map(node, lead, Frame::behind(lead, lead->inputs[0]->shape))
                 : node;
    }
    if (node->kind == Kind::Reduce && !axes) return gather_rows(node, lead);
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

  /// A reduction whose rows the view scatters over memory, as a group norm's over channels-last, works in the
  /// order of memory.
  Value gather_rows(Value node, Value lead) {
    const int last = node->axes.back();
    if (is_arg(node->reduction) || has_unit_stride(position_in_source(*lead), axes_of(lead->shape)[last]))
      return node;
    const auto place_in = [&](const Coordinates& at, const Shape& shape) {
      Coordinates some;
      for (int axis = 0; axis < node->rank(); ++axis) some.push_back(shape[axis] == 1 ? 0 : at[axis]);
      return some;
    };
    const Frame frame = Frame::behind(
        lead, cut_for(lead, flatten(place_in(lead->inverse.value(), node->shape), node->shape)));
    const Coordinates row = place_in(frame.inverse, node->shape);
    const Coordinates axes = axes_of(frame.shape);
    std::vector<int> reduced;
    for (int axis = 0; axis < std::ssize(axes); ++axis) {
      if (axes[axis] != 0 && !depends_on(flatten(row, node->shape), axes[axis])) reduced.push_back(axis);
    }
    if (reduced.empty() || product(reduced_shape(frame.shape, reduced)) != node->count()) return node;
    const Value moved = reduce(node->reduction, reshape(lead->inputs[0], frame.shape), reduced);
    frames_[moved] = {lead->shape, frame};
    return view(moved, node->shape, substitute(frame.index, axes_of(node->shape)), {.inverse = row});
  }

  /// Where `gather_rows` put a reduction whose result `node` repeats along its rows.
  const Frame* frame_of_statistic(Value node) {
    for (const Value x : node->inputs) {
      const auto found = frames_.find(statistic_behind(x));
      if (found != frames_.end() && found->second.first == node->shape) return &found->second.second;
    }
    return nullptr;
  }

  Value statistic_behind(Value x) {
    return x->kind == Kind::View && !x->inverse ? anchor_behind(x->inputs[0], false) : Value();
  }

  /// Whether `node` is part of a softmax or a norm, whose kernel needs it in the shape that was reduced.
  bool uses_row_statistic(Value node) {
    return std::ranges::any_of(node->inputs, [&](Value x) {
      const Value anchor = statistic_behind(x);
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

  Value sink_map(Value node, Value lead, const Frame& frame) {
    const bool leads = Frame::behind(lead, frame.shape).index == frame.index;
    Values inputs;
    for (const Value x : node->inputs) {
      inputs.push_back(x == lead && leads ? reshape(lead->inputs[0], frame.shape)
                                          : view(x, frame.shape, frame.inverse, {.inverse = frame.index}));
    }
    const Value moved = map(node->fn, node->dtype, inputs);
    if (frame.shape != lead->inputs[0]->shape) anchors_[moved] = anchor_behind(lead, true);
    return view(moved, node->shape, frame.index, {.inverse = frame.inverse});
  }

  std::map<Value, Value> anchors_;
  std::map<Value, std::pair<Shape, Frame>> frames_;  // Of moved reductions, with the shape that each had.
};

}  // namespace

void sink_views(Graph& graph) {
  Sinker sinker;
  rewrite(graph, [&](Value, Value node) { return sinker.sink(node); });
}

}  // namespace treadle::graph
