#include <algorithm>

#include "base/check.hpp"
#include "ops/ops.hpp"

namespace treadle::ops {

int normalize_axis(int64_t axis, int rank) {
  check(axis >= -rank && axis < rank, "axis {} is out of range for rank {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

std::vector<int> normalize_axes(const Integers& axes, int rank) {
  std::vector<int> result;
  for (const int64_t axis : axes) {
    check(!std::ranges::contains(result, normalize_axis(axis, rank)), "axis {} is named twice", axis);
    result.push_back(normalize_axis(axis, rank));
  }
  return result;
}

Integers axes_between(int64_t first, int64_t end) {
  Integers axes;
  for (int64_t axis = first; axis < end; ++axis) axes.push_back(axis);
  return axes;
}

Sym same_size(graph::Graph& graph, const Sym& a, const Sym& b, std::string_view what) {
  if (a == b) return a;
  check(!(a - b).is_constant(), "{} do not match: {} and {}", what, a, b);
  graph.require_equal(a, b);

  return complexity(b) < complexity(a) ? b : a;
}

int64_t fixed(const Sym& size) {
  if (!size.is_constant()) throw Unfixed(size);
  return size.constant();
}

Shape broadcast_shapes(graph::Graph& graph, const Shape& a, const Shape& b) {
  Shape shape = a.size() < b.size() ? b : a;
  for (std::size_t back = 1; back <= std::min(a.size(), b.size()); ++back) {
    const Sym& x = a[a.size() - back];
    const Sym& y = b[b.size() - back];
    Sym& extent = shape[shape.size() - back];
    if (x == 1 || y == 1 || x == y) {
      extent = x == 1 ? y : x;
      continue;
    }
    check(!x.is_constant() || !y.is_constant(), "shapes {} and {} do not broadcast", shape_text(a),
          shape_text(b));
    // A dynamic size is taken not to be 1 here. If it is, the plan's requirements fail and another is made.
    extent = same_size(graph, x, y, "broadcast sizes");
  }
  return shape;
}

}  // namespace treadle::ops
