#include <algorithm>

#include "base/check.hpp"
#include "graph/primitives.hpp"

namespace treadle::graph {
namespace {

bool all_shaped(std::span<const Value> values, const Shape& shape) {
  return std::ranges::all_of(values, [&](Value value) { return value->shape == shape; });
}

void verify(const Node& node) {
  const std::span inputs(node.inputs);
  switch (node.kind) {
    case Kind::Constant:
      return ensure(node.bytes() == static_cast<int64_t>(node.data.size()), "a constant has its data");
    case Kind::Symbols: return ensure(node.count() == std::ssize(node.index), "symbols fill their shape");
    case Kind::Map:
      ensure(all_shaped(inputs, node.shape), "a map's inputs have its shape");
      return ensure(inputs.size() < 2 || inputs.back()->dtype == inputs[inputs.size() - 2]->dtype,
                    "a map's inputs have one dtype");
    case Kind::View:
    case Kind::Gather:
      ensure(all_shaped(inputs.subspan(1), node.shape), "indices have the shape of what they gather");
      return ensure(node.index.size() == inputs[0]->shape.size(), "there is an index for each axis");
    case Kind::Scatter:
      return ensure(all_shaped(inputs.subspan(1), inputs[1]->shape), "indices have the updates' shape");
    case Kind::Reduce:
      return ensure(node.shape == reduced_shape(inputs[0]->shape, node.axes), "reduced axes have extent 1");
    case Kind::Contract:
      ensure(inputs[0]->dtype == node.dtype && inputs[1]->dtype == node.dtype, "a product has one dtype");
      return ensure(depth_of(node, 0) == depth_of(node, 1), "both sides of a product have the summed axes");
    default: return;
  }
}

}  // namespace

void verify(const Graph& graph) {
  for (const Value node : graph.order()) verify(*node);
}

}  // namespace treadle::graph
