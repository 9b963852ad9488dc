#include <numeric>

#include "graph/matvec.hpp"
#include "graph/passes/passes.hpp"
#include "graph/primitives.hpp"

namespace treadle::graph {
namespace {

constexpr int kVectorBytes = 16;
// Below these, a copy and its launch cost more than scalar accesses do.
constexpr int64_t kLeastWork = int64_t{1} << 31;
constexpr int64_t kLeastReuse = 512;

Value padded(Value x, int axis, const Sym& extent) {
  Shape shape = x->shape;
  shape[axis] = extent;
  const Coordinates at = axes_of(shape);
  return view(x, shape, at, {{x->shape[axis] - 1 - at[axis]}, Scalar::of_int(x->dtype, 0)});
}

/// A padded copy, in which `axis` is the innermost. Products that read one tensor either way round share it.
Value padded_copy(Value x, int axis, const Sym& extent) {
  std::vector<int> axes(x->rank());
  std::iota(axes.begin(), axes.end(), 0);
  std::swap(axes[axis], axes.back());
  return permute(packed(padded(permute(x, axes), x->rank() - 1, extent)), axes);
}

bool runs_along(Value x, int axis) {
  return x->kind == Kind::View ? has_unit_stride(position_in_source(*x), axes_of(x->shape)[axis])
                               : axis == x->rank() - 1;
}

Value align(Value node) {
  const auto rounded = [&](const Sym& extent) {
    return extent.is_constant() ? Sym(round_up(extent.constant(), kVectorBytes / size_of(node->dtype)))
                                : extent;
  };
  Values inputs = node->inputs;
  Shape shape = node->shape;
  const int rank = node->rank();
  // The last row axis, the last column axis and the depth.
  std::array<Sym, 3> extents{shape[rank - 2], shape[rank - 1], inputs[0]->shape.back()};
  extents[1] = rounded(extents[1]);
  std::array<int, 2> copied{-1, -1};
  for (int side = 0; side < 2; ++side) {
    const Value x = inputs[side];
    const Sym reuse = extent_of(*node, side == 0 ? Role::Column : Role::Row);
    for (const int axis : {x->rank() - 2, x->rank() - 1}) {
      if (!runs_along(x, axis) || rounded(x->shape[axis]) == x->shape[axis] || estimate(reuse) < kLeastReuse)
        continue;
      copied[side] = axis;
      extents[axis == x->rank() - 1 ? 2 : side] = rounded(x->shape[axis]);
    }
  }
  for (int side = 0; side < 2; ++side) {
    Value& x = inputs[side];
    const auto extent = [&](int axis) { return extents[axis == x->rank() - 1 ? 2 : side]; };
    if (copied[side] >= 0) x = padded_copy(x, copied[side], extent(copied[side]));
    for (const int axis : {x->rank() - 2, x->rank() - 1}) x = padded(x, axis, extent(axis));
    shape[rank - 2 + side] = extents[side];
  }
  const Value result = contract(inputs[0], inputs[1], shape, node->roles);
  return view(result, node->shape, axes_of(node->shape));
}

bool is_large_matmul(Value node) {
  return is_matmul(node) && !is_matvec(node) &&
         estimate(node->count()) * estimate(depth_of(*node)[0]) >= kLeastWork;
}

}  // namespace

void align_products(Graph& graph) {
  rewrite(graph, [](Value, Value node) { return is_large_matmul(node) ? align(node) : node; });
}

}  // namespace treadle::graph
