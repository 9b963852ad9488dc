#include <algorithm>
#include <numeric>

#include "graph/fold.hpp"
#include "graph/matvec.hpp"
#include "graph/passes/passes.hpp"
#include "graph/primitives.hpp"

namespace treadle::graph {
namespace {

bool is_thin(const Node& node) { return computed_as(node.dtype) != DType::F32 || !fills_tiles(node); }

/// The same weights, stored with its last `count` axes outermost.
Value with_depth_outermost(Value weights, int count) {
  std::vector<int> axes(weights->rank());
  std::iota(axes.begin(), axes.end(), 0);
  std::vector<int> back = axes;
  std::ranges::rotate(axes, axes.end() - count);
  std::ranges::rotate(back, back.begin() + count);
  return permute(packed(permute(weights, axes)), back);
}

Value expand(Value node) {
  const Shape depth = depth_of(*node);
  Shape shape = node->shape;
  shape.insert(shape.end(), depth.begin(), depth.end());
  const Coordinates axes = axes_of(shape);
  std::vector<int> summed(depth.size());
  std::iota(summed.begin(), summed.end(), node->rank());
  const DType wide = computed_as(node->dtype);
  // In a depthwise convolution, neighbouring threads take neighbouring groups.
  const bool depthwise = depth.size() > 1 && extent_of(*node, Role::Batch) != 1;

  Values factors;
  for (int side = 0; side < 2; ++side) {
    Value x = node->inputs[side];
    const bool is_filter = is_steady(x) || estimate(x->count()) < estimate(node->count());
    if (depthwise && side == 1 && is_filter) x = with_depth_outermost(x, static_cast<int>(depth.size()));
    Coordinates index = share_of(node->roles, side, axes);
    index.insert(index.end(), axes.begin() + node->rank(), axes.end());
    // Added as it is, because folding the cast would store the weights at twice their size.
    x = view(x, shape, index);
    factors.push_back(x->dtype == wide ? x : node->graph->add({Kind::Map, wide, shape, {x}, Fn::Cast}));
  }
  const Value sum = reduce(Reduction::Sum, map(Fn::Mul, wide, factors), summed);
  return reshape(map(is_float(wide) ? Fn::Narrow : Fn::Cast, node->dtype, {sum}), node->shape);
}

/// A convolution with few results in each channel is a matrix-vector product, once its depth is one axis.
Value with_one_depth(Value node) {
  const Shape depth = depth_of(*node);
  if (depth.size() < 2 || !is_steady(node->inputs[1]) || extent_of(*node, Role::Batch) != 1 ||
      !proves_less(extent_of(*node, Role::Row), kMostMatvecRows + 1))
    return node;
  Values inputs{node->inputs[0], packed(node->inputs[1])};
  for (Value& x : inputs) {
    Shape shape(x->shape.begin(), x->shape.end() - std::ssize(depth));
    shape.push_back(product(depth));
    x = reshape(x, shape);
  }
  return contract(inputs[0], inputs[1], node->shape, node->roles);
}

}  // namespace

bool fills_tiles(const Node& product) {
  const Sym rows = extent_of(product, Role::Row);
  const Sym columns = extent_of(product, Role::Column);
  return !proves_less(rows, 3) && !proves_less(columns, 3) && !proves_less(rows * columns, 65);
}

void expand_thin_products(Graph& graph) {
  rewrite(graph, [](Value, Value node) {
    if (node->kind == Kind::Contract) node = with_one_depth(node);
    return node->kind == Kind::Contract && is_thin(*node) && !is_matvec(node) ? expand(node) : node;
  });
}

}  // namespace treadle::graph
