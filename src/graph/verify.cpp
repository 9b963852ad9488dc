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
    case Kind::Scan: return ensure(node.shape == inputs[0]->shape, "a scan keeps its shape");
    case Kind::Sort:
      return ensure(
          node.shape == inputs[0]->shape && node.dtype == DType::I32 && inputs[0]->dtype == DType::I32,
          "a sort takes and gives I32 of one shape");
    case Kind::Fourier: {
      const Sym& length = inputs[0]->shape[node.axes[0]];
      ensure(length.is_constant() && is_one_transform(length.constant(), node.dtype),
             "a transform fits a workgroup");
      return ensure(inputs[1]->shape == inputs[0]->shape && inputs[2]->shape == Shape{length, 2} &&
                        node.rank() == inputs[0]->rank() + 1,
                    "a transform has both parts and its roots");
    }
    case Kind::Segments:
      return ensure(node.rank() == 2 && inputs[0]->rank() == 2 && inputs[0]->shape[1] == node.shape[1] &&
                        inputs[1]->shape == Shape{node.shape[0] + 1} && inputs[1]->dtype == DType::I32 &&
                        !is_arg(node.reduction),
                    "segments have rows and their bounds");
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
