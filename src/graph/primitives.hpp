// Constructors of nodes. Each takes checked arguments, and folds what it can: constants, sizes, views of
// views and empty tensors. So no node but a Constant or an Input has an axis that is known to be empty.
#pragma once

#include "graph/graph.hpp"

namespace treadle::graph {

Value input(Graph& graph, std::string name, DType dtype, Shape shape, bool weights = false);
Value constant(Graph& graph, DType dtype, Shape shape, Bytes data);
Value full(Graph& graph, const Shape& shape, Scalar value);
Value symbols(Graph& graph, DType dtype, Shape shape, std::vector<Sym> values);
Value iota(Graph& graph, DType dtype, const Sym& count);
/// Each element is the value of `expression`, which is over `axes_of(shape)`. It takes no memory.
Value positions(Graph& graph, DType dtype, const Shape& shape, const Sym& expression);

struct ViewOptions {
  std::vector<Sym> conditions{};
  Scalar fill{};
  std::optional<Coordinates> inverse{};
};
Value view(Value x, Shape shape, Coordinates index, ViewOptions options = {});
Value reshape(Value x, const Shape& shape);
/// Axis i of the result is axis `axes[i]` of `x`, or a new one of extent 1 for -1.
/// The axes that are left out have extent 1.
Value permute(Value x, const std::vector<int>& axes);
/// The `axes` with which `permute` would give this node, if it is such a view.
std::optional<std::vector<int>> permutation_of(Value node);
/// Aligns `x` with the last axes of `shape`, and repeats its axes of extent 1.
Value broadcast(Value x, const Shape& shape);
/// `x` with extent 1 on each axis along which it is known to repeat.
Value unbroadcast(Value x);
/// `count` elements along `axis`.
Value slice(Value x, int axis, const Sym& start, const Sym& count, int64_t step = 1);
/// Whether `node` is a view that moves nothing, and only replaces some elements by its fill.
bool is_mask(Value node);
/// Whether `x` is a view that keeps all elements in their row-major order.
bool only_reshapes(Value x);
/// Where a view's element lies in its input, in row-major order.
Sym position_in_source(const Node& view);

Value map(Fn fn, DType result, Values inputs);
Value concat(Values inputs, int axis);
Value gather(Value x, const Values& indices, std::vector<int> axes, Coordinates index);
/// With a `reduction`, whose dtype has 32 bits or is an I64 sum, updates combine with what is there.
Value scatter(Value x, Value updates, const Values& indices, std::vector<int> axes, Coordinates index,
              std::optional<Reduction> reduction = {});
Value stored(Value x);
/// `x` in memory of its own, in row-major order: a Constant if it can be folded.
Value packed(Value x);
/// `x` in memory that no other node shares, and that each run writes.
Value own_copy(Value x);
/// `target` is an Input or overwrites one. No two elements of `value` have the same `index`.
Value assign(Value target, Value value, Coordinates index);

/// A Scatter onto an Input as an Assign, which is faster. No two of its updates may go to one place.
Value assign_distinct(Value scatter);
Value reduce(Reduction reduction, Value x, std::vector<int> axes);
Value scan(Reduction reduction, Value x, int axis);
Value sort(Value keys, int axis);
Value segments(Reduction reduction, Value x, Value starts);

constexpr int kLargestRadix = 16;
/// Whether a Fourier node takes this length: it fits a workgroup, and has only small factors.
bool is_one_transform(int64_t length, DType dtype);
Value fourier(Value real, Value imaginary, Value roots, int axis, bool inverse);

Shape reduced_shape(Shape shape, const std::vector<int>& axes);
constexpr bool is_arg(Reduction reduction) { return reduction >= Reduction::ArgMin; }
/// The value that leaves a reduction unchanged.
Scalar identity_of(Reduction reduction, DType dtype);

Value contract(Value left, Value right, const Shape& shape, std::vector<Role> roles);
/// Those of `items`, one for each axis of a Contract, that its input `side` has.
std::vector<Sym> share_of(const std::vector<Role>& roles, int side, std::span<const Sym> items);
/// Those of `items` that have `role`.
std::vector<Sym> with_role(const std::vector<Role>& roles, Role role, std::span<const Sym> items);
/// How many results a Contract has along all the axes of `role`.
inline Sym extent_of(const Node& contract, Role role) {
  return product(with_role(contract.roles, role, contract.shape));
}
/// The summed axes, as input `side` has them.
Shape depth_of(const Operation& contract, int side = 0);
/// Whether it is a product of matrices in the last two axes, summed over one, in F32.
bool is_matmul(Value x);

/// The same operation on other inputs.
Value rebuild(Value node, const Values& inputs);

}  // namespace treadle::graph
