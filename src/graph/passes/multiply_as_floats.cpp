#include <algorithm>

#include "graph/passes/passes.hpp"
#include "graph/primitives.hpp"

namespace treadle::graph {
namespace {

constexpr int64_t kMostExact = 1 << 24;
constexpr int kVector = 8;

/// What the integers of `x` lie in.
Interval bounds_of(Value x) {
  const Interval all{Scalar::lowest(x->dtype).as_int(), Scalar::highest(x->dtype).as_int()};
  if (x->kind == Kind::Constant) {
    Interval found{0, 0};
    for (std::size_t at = 0; at < x->data.size(); at += size_of(x->dtype)) {
      const int64_t value = Scalar::load(x->dtype, x->data.data() + at).as_int();
      found = {std::min(found.low, value), std::max(found.high, value)};
    }
    return found;
  }
  if (x->dtype != DType::I32) return all;
  if (x->kind == Kind::Stored || (x->kind == Kind::View && (x->conditions.empty() || x->fill.is(0))))
    return bounds_of(x->inputs[0]);
  if (x->kind != Kind::Map) return all;
  if (x->fn == Fn::Cast && is_short(x->inputs[0]->dtype)) return bounds_of(x->inputs[0]);
  const auto is_simple = [](Value side) { return side->kind != Kind::Map || side->fn == Fn::Cast; };
  if (x->fn != Fn::Sub || !std::ranges::all_of(x->inputs, is_simple)) return all;
  const Interval a = bounds_of(x->inputs[0]);
  const Interval b = bounds_of(x->inputs[1]);
  return {a.low - b.high, a.high - b.low};
}

int64_t magnitude_of(Value x) {
  const Interval bounds = bounds_of(x);
  return std::clamp<int64_t>(std::max(-bounds.low, bounds.high), 1, kMostExact);
}

/// Converts before any view, so that memory holds floats.
Value as_floats(Value x) {
  if (x->kind == Kind::Stored) return stored(as_floats(x->inputs[0]));
  if (x->kind != Kind::View) return map(Fn::Cast, DType::F32, {x});
  Operation converted = *x;
  converted.dtype = DType::F32;
  converted.inputs = {as_floats(x->inputs[0])};
  converted.fill = Scalar::of_int(DType::F32, 0);
  return x->graph->add(std::move(converted));
}

Value in_exact_pieces(Value node) {
  const Shape depth = depth_of(*node);
  if (!is_static(depth) || depth.empty()) return node;
  const int64_t length = depth.back().constant();
  const int64_t most = (kMostExact - 1) / magnitude_of(node->inputs[0]) / magnitude_of(node->inputs[1]) /
                       (product(depth).constant() / length);
  if (most < std::min<int64_t>(length, kVector)) return node;
  const int64_t piece = length <= most
                            ? length
                            : round_up(ceil_div(length, ceil_div(length, most / kVector * kVector)), kVector);
  const Values sides{as_floats(node->inputs[0]), as_floats(node->inputs[1])};
  Value total;
  for (int64_t first = 0; first < length; first += piece) {
    const auto part = [&](Value x) {
      return slice(x, x->rank() - 1, first, std::min(piece, length - first));
    };
    const Value sum =
        map(Fn::Cast, DType::I32, {contract(part(sides[0]), part(sides[1]), node->shape, node->roles)});
    total = total ? map(Fn::Add, DType::I32, {total, sum}) : sum;
  }
  return total;
}

}  // namespace

void multiply_as_floats(Graph& graph) {
  rewrite(graph, [](Value, Value node) {
    const bool suits = node->kind == Kind::Contract && node->dtype == DType::I32 && fills_tiles(*node);
    return suits ? in_exact_pieces(node) : node;
  });
}

}  // namespace treadle::graph
