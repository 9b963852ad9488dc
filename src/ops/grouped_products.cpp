// Products in which data chooses each row's matrix. Rows are sorted into tiles, so that each tile has one.
#include "base/check.hpp"
#include "ops/ops.hpp"

namespace treadle::ops {
namespace {

struct Tiles {
  Value slots;    ///< Where each row went, counting through all tiles.
  Value sources;  ///< [tiles, height]. The row in each slot, or -1.
  Value owners;   ///< The group of each tile.
  Value ends;     ///< [1, groups]. How many tiles there are up to the end of each group.
};

/// A group's last tile is half empty on average, so a tile has at most `1 / parts` of a usual group.
Tiles sort_into_tiles(Value groups, const Sym& count, int parts) {
  graph::Graph& graph = *groups->graph;
  const Sym& rows = groups->shape[0];
  const int height = std::max(32, next_power_of_two(estimate(rows / (count * parts), 0), 4096));
  const Value hits = cast(
      equal(unsqueeze(cast(groups, DType::I32), {1}), places(graph, {1, count}, 1, DType::I32)), DType::I32);
  const Value tiles_of = (ops::reduce(Reduction::Sum, hits, {0}) + (height - 1)) / height;
  const Value ends = ops::scan(Reduction::Sum, tiles_of, 1);
  const Value ranks = ops::scan(Reduction::Sum, hits, 0) - 1;
  const Value slots =
      squeeze(ops::reduce(Reduction::Sum, hits * ((ends - tiles_of) * height + ranks), {1}), {1});

  // Tiles past the last that is needed repeat it, so they read no further matrix.
  const Sym tiles = min(rows / height + count, rows);
  const Value tile =
      minimum(places(graph, {tiles, 1}, 0, DType::I32), graph::slice(ends, 1, count - 1, 1) - 1);
  const Value owners = squeeze(ops::reduce(Reduction::Sum, cast(~less(tile, ends), DType::I32), {1}), {1});
  const Value sources = scatter_elements(graph::full(graph, {tiles * height}, Scalar::of_int(DType::I32, -1)),
                                         slots, places(graph, {rows}, 0, DType::I32), 0);
  return {slots, ops::reshape(sources, {tiles, height}), owners, ends};
}

/// The group of each of `count` rows, and whether it has one. One that has none is given to the last.
std::pair<Value, Value> groups_from(Value ends, const Sym& count) {
  const Value found = search_sorted(ends, graph::iota(*ends->graph, ends->dtype, count), true);
  const auto groups = static_cast<double>(fixed(ends->shape[0]));
  return {minimum(found, like(found, groups - 1)), less(found, groups)};
}

Value by_rows(Value a, Value b, Value ends) {
  same_size(*a->graph, b->shape[0], ends->shape[0], "the counts of matrices and of groups");
  if (ends->count() == 0 || a->count() == 0) return expand(like(a, 0), {a->shape[0], b->shape[2]});
  const auto [groups, used] = groups_from(ends, a->shape[0]);
  return where(unsqueeze(used, {1}), routed_matmul(a, swap_last_axes(b), groups), 0);
}

Value by_depth(Value a, Value b, Value ends) {
  const Shape shape{ends->shape[0], a->shape[0], b->shape[1]};
  if (product(shape) == 0 || b->count() == 0) return expand(like(a, 0), shape);
  const auto [groups, used] = groups_from(ends, b->shape[0]);
  const Tiles tiles = sort_into_tiles(groups, shape[0], 2);
  const Value filled = unsqueeze(less(-1, tiles.sources) & take(used, tiles.sources, 0), {2});
  const auto tiled = [&](Value x) { return graph::stored(where(filled, take(x, tiles.sources, 0), 0)); };
  const Value parts = widen(matmul(swap_last_axes(tiled(swap_last_axes(a))), tiled(b)));
  const Value starts = pad(squeeze(tiles.ends, {0}), {1}, {0}, Padding::Constant, {});
  const Value sums =
      graph::segments(Reduction::Sum, ops::reshape(parts, {parts->shape[0], shape[1] * shape[2]}), starts);
  return narrow(ops::reshape(sums, shape), a->dtype);
}

}  // namespace

Value routed_matmul(Value x, Value weights, Value groups) {
  if (proves_less(x->shape[0], weights->shape[0] + 1))
    return squeeze(matmul(unsqueeze(x, {1}), swap_last_axes(take(weights, groups, 0))), {1});
  const Tiles tiles = sort_into_tiles(groups, weights->shape[0], 8);
  const Value products = matmul(take(x, tiles.sources, 0), swap_last_axes(take(weights, tiles.owners, 0)));
  return take(ops::reshape(products, {tiles.sources->count(), weights->shape[1]}), tiles.slots, 0);
}

Value grouped_matmul(Value a, Value b, Value ends) {
  check(a->rank() >= 2 && b->rank() >= 2 && a->rank() <= 3 && b->rank() <= 3 && a->dtype == b->dtype,
        "expected matrices or lists of them, of one dtype, not {}{} and {}{}", a->dtype, shape_text(a->shape),
        b->dtype, shape_text(b->shape));
  same_size(*a->graph, a->shape.back(), b->shape[b->rank() - 2], "the summed sizes");
  if (a->rank() == 3 && b->rank() == 3) {
    check(!ends, "two lists of matrices take no offsets");
    same_size(*a->graph, a->shape[0], b->shape[0], "the counts of matrices");
    return matmul(a, b);
  }
  check(ends && ends->rank() == 1 && ends->dtype == DType::I32,
        "a matrix needs a vector of int32 offsets to cut it into groups");
  if (a->rank() == 3) return swap_last_axes(by_rows(swap_last_axes(b), swap_last_axes(a), ends));
  return b->rank() == 3 ? by_rows(a, b, ends) : by_depth(a, b, ends);
}

}  // namespace treadle::ops
