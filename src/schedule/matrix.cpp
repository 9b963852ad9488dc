#include "schedule/matrix.hpp"

#include <algorithm>

namespace treadle::schedule {
namespace {

constexpr std::size_t kMaxMapRank = 5;

/// Fills in the source's tensor map, if the matrices are an aligned, strided view of an operand.
void describe_view(const Matrices& matrices, const Evaluator& evaluator, const Coordinates& batch,
                   kernel::MatrixSource& source) {
  Shape shape{matrices.width, matrices.lines};
  shape.insert(shape.end(), matrices.batches.begin(), matrices.batches.end());
  const Coordinates axes = axes_of(shape);
  Coordinates at = matrices.place({axes.begin() + 2, axes.end()}, axes[1], axes[0]);
  graph::Value node = matrices.node;
  for (; !evaluator.buffer_of(node); node = node->inputs[0]) {
    if (node->kind != graph::Kind::View || !(node->conditions.empty() || node->fill.is(0))) return;
    // Past its extents a map gives zeros, as padding does.
    for (const Sym& condition : substitute(node->conditions, at)) {
      const int axis = depends_on(condition, axes[0]) ? 0 : 1;
      const Sym last = condition + axes[axis];
      if (!last.is_constant()) return;
      shape[axis] = min(shape[axis], last + 1);
    }
    at = substitute(node->index, at);
  }

  const Sym bytes = flatten(at, node->shape) * size_of(node->dtype);
  const auto aligned = [](const Sym& value) {
    return proves_nonnegative(value) && proves_multiple(value, kernel::kChunkBytes);
  };
  kernel::TensorMap map{
      evaluator.buffer_of(node).value(), substitute(bytes, Coordinates(axes.size())), {shape[0]}, {}};
  if (stride_along(bytes, axes[0]) != Sym(size_of(node->dtype)) || !aligned(map.offset)) return;
  Coordinates outer;
  for (std::size_t axis = 1; axis < axes.size(); ++axis) {
    const auto stride = stride_along(bytes, axes[axis]);
    if (!stride || !aligned(*stride) || (axis == 1 && *stride == 0)) return;
    if (*stride == 0) continue;
    map.extents.push_back(shape[axis]);
    map.strides.push_back(*stride);
    if (axis > 1) outer.push_back(batch[axis - 2]);
  }
  if (map.extents.size() > kMaxMapRank) return;
  source.map = std::move(map);
  source.batch = std::move(outer);
}

}  // namespace

kernel::MatrixSource Matrices::source(kernel::Builder& b, Evaluator& evaluator,
                                      const Coordinates& batch) const {
  kernel::MatrixSource result{
      node->dtype, [=, *this, &b, &evaluator](const Sym& wanted, const Sym& first, int lanes) {
        const Sym line = spare_lines ? b.clamp(wanted, lines) : wanted;
        const Sym column = first + lane(lanes);
        return evaluator.read(node,
                              {place(batch, line, column), lanes, {lines - 1 - line, width - 1 - column}});
      }};
  describe_view(*this, evaluator, batch, result);
  return result;
}

}  // namespace treadle::schedule
