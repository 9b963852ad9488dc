// Matrix products and convolutions: a workgroup sums one tile of the result, a slab of the depth at a time.

#include "graph/primitives.hpp"
#include "schedule/layout.hpp"
#include "schedule/matrix.hpp"
#include "schedule/schedule.hpp"
#include "schedule/tile_choice.hpp"

namespace treadle::schedule {
namespace {

using graph::Role;
using kernel::Builder;
using kernel::Values;

/// Whether the result lies in memory along its rows, as that of a convolution with its channels first does.
bool is_stored_by_columns(const Group& group) {
  const graph::Value result = group.result;
  if (result == group.body) return false;
  const Sym position = flatten(result->inverse.value_or(result->index), result->shape);
  const auto runs_along = [&](Role role) {
    return has_unit_stride(position,
                           innermost(with_role(group.anchors[0]->roles, role, axes_of(group.body->shape))));
  };
  return runs_along(Role::Row) && !runs_along(Role::Column);
}

/// The same product, with its inputs exchanged if that makes the lines of a tile those of the result's
/// memory.
graph::Operation oriented(const Group& group) {
  graph::Operation product = *group.anchors[0];
  if (!is_stored_by_columns(group)) return product;
  std::swap(product.inputs[0], product.inputs[1]);
  for (Role& role : product.roles)
    role = role == Role::Batch ? role : role == Role::Row ? Role::Column : Role::Row;
  return product;
}

class Product {
 public:
  explicit Product(const Group& group)
      : group_(group),
        node_(oriented(group)),
        size_{extent(Role::Batch),
              extent(Role::Row),
              extent(Role::Column),
              treadle::product(depth_of(node_)),
              node_.dtype,
              {lines_along_depth(0), lines_along_depth(1)},
              {!node_.inputs[0]->conditions.empty(), !node_.inputs[1]->conditions.empty()}},
        lanes_(natural_lanes(group.result->dtype)) {}

  const ProductSize& size() const { return size_; }

  Kernels build(const ProductTiles& tiles) const {
    Kernels kernels{multiply(tiles)};
    if (tiles.splits > 1) kernels.push_back(join(tiles.splits));
    return kernels;
  }

 private:
  Shape axes(Role role) const { return with_role(node_.roles, role, node_.shape); }
  Sym extent(Role role) const { return treadle::product(axes(role)); }

  Coordinates coordinates(const Coordinates& batch, const Sym& row, const Sym& column) const {
    const std::array parts{batch, unflatten(row, axes(Role::Row)), unflatten(column, axes(Role::Column))};
    std::array<std::size_t, 3> used{};
    Coordinates at;
    for (const Role role : node_.roles)
      at.push_back(parts[static_cast<int>(role)][used[static_cast<int>(role)]++]);
    return at;
  }

  Matrices operand(int side) const {
    const Sym& outer = side == 0 ? size_.rows : size_.columns;
    const bool along = size_.along_depth[side];
    const auto place = [=, this](const Coordinates& batch, const Sym& line, const Sym& column) {
      Coordinates at =
          share_of(node_.roles, side, coordinates(batch, along ? line : column, along ? line : column));
      std::ranges::copy(unflatten(along ? column : line, depth_of(node_)), std::back_inserter(at));
      return at;
    };
    return {node_.inputs[side],
            axes(Role::Batch),
            along ? outer : size_.depth,
            along ? size_.depth : outer,
            place,
            along};
  }

  bool lines_along_depth(int side) const {
    const graph::Value x = node_.inputs[side];
    const Coordinates axes = axes_of(x->shape);
    const std::size_t outer = axes.size() - depth_of(node_).size();
    return runs_along(group_, x, innermost(std::span(axes).subspan(outer))) ||
           !runs_along(group_, x, innermost(std::span(axes).first(outer)));
  }

  /// Partial sums, by split, batch and row; a row is padded to whole runs.
  Sym runs_in_row() const { return ceil_div(size_.columns, lanes_); }
  Sym runs() const { return size_.batches * size_.rows * runs_in_row(); }
  int add_partials(Builder& b, kernel::Access access, int splits) const {
    return b.add_buffer({access, runs() * splits * lanes_ * 4, group_.scratch_operand()});
  }

  void finish(Evaluator& evaluator, const Sym& batch, const Sym& row, const Sym& first,
              const Values& sums) const {
    const Sym column = first + lane(lanes_);
    evaluator.provide(group_.anchors[0], sums);
    evaluator.write({coordinates(unflatten(batch, axes(Role::Batch)), row, column),
                     lanes_,
                     {size_.rows - 1 - row, size_.columns - 1 - column}});
  }

  kernel::Kernel multiply(const ProductTiles& tiles) const {
    const kernel::Tiling& tiling = tiles.tiling;
    const kernel::MatrixUnit& unit = *tiles.unit;
    // Workgroups that run together take a patch of tiles, so that they share both operands in the cache.
    const Sym row_tiles = ceil_div(size_.rows, tiling.rows);
    const int patch = lanes_dividing(row_tiles, 16);
    const Shape grid{tiles.splits, size_.batches, row_tiles / patch, ceil_div(size_.columns, tiling.columns),
                     patch};
    Builder b(format("product_{}_{}x{}x{}", unit.name(), tiling.rows, tiling.columns, tiles.depth),
              tiling.threads(unit), treadle::product(grid));
    Evaluator evaluator(group_, b);
    Coordinates block = unflatten(b.group(), grid);
    for (std::size_t i = 0; i < grid.size(); ++i) block[i] = b.bind(b.index(block[i]), grid[i]);
    const Sym& batch = block[1];
    const std::array<Sym, 2> corner{b.bind(b.index(block[2] * patch + block[4]), row_tiles) * tiling.rows,
                                    block[3] * tiling.columns};
    const Sym steps = ceil_div(size_.depth, tiles.depth * tiles.splits);

    std::vector<kernel::TileStream> streams;
    const std::array<bool, 2>& along = size_.along_depth;
    for (int side = 0; side < 2; ++side) {
      streams.push_back(
          {unit.operand_tile(side == 0 ? tiling.rows : tiling.columns, tiles.depth, along[side]).tile,
           operand(side).source(b, evaluator, unflatten(batch, axes(Role::Batch))),
           [&, side](const Sym& step) {
             const Sym deep = (block[0] * steps + step) * tiles.depth;
             return along[side] ? std::array{corner[side], deep} : std::array{deep, corner[side]};
           }});
    }
    const kernel::SharedTile band = tiling.band_tile(unit);
    const int shared = b.add_buffer({kernel::Access::Shared, tiles.shared_bytes(steps)});

    kernel::Accumulator sums(b, unit, tiling);
    kernel::StagedLoop{tiles.pipeline, shared, 0, steps, steps, streams}.run(
        b, [&](const Sym&, const auto& stage) {
          sums.multiply_add({stage[0], along[0]}, {stage[1], along[1]}, tiles.pipeline.overlapped);
        });
    sums.settle();

    const int partials = add_partials(b, kernel::Access::Write, tiles.splits);
    sums.for_each(
        band.placed(shared, 0), lanes_, [&](const Sym& line, const Sym& first, const Values& values) {
          const Sym row = corner[0] + line;
          const Sym column = corner[1] + first;
          if (tiles.splits == 1) return finish(evaluator, batch, row, column, values);
          b.when(b.less(row, size_.rows) & b.less(column, size_.columns), [&] {
            b.store(partials, DType::F32,
                    b.index(block[0] * runs() + (batch * size_.rows + row) * runs_in_row() + column / lanes_),
                    values);
          });
        });
    return evaluator.finish();
  }

  kernel::Kernel join(int splits) const {
    return for_each_item(
        "product_join_splits", group_, runs(), [&](Builder& b, Evaluator& evaluator, const Sym& run) {
          const int partials = add_partials(b, kernel::Access::Read, splits);
          Values sums = b.load(partials, DType::F32, lanes_, b.index(run));
          for (int split = 1; split < splits; ++split) {
            const Values part = b.load(partials, DType::F32, lanes_, b.index(runs() * split + run));
            for (int i = 0; i < lanes_; ++i) sums[i] = sums[i] + part[i];
          }
          const Coordinates at = unflatten(run, Shape{size_.batches, size_.rows, runs_in_row()});
          finish(evaluator, at[0], at[1], at[2] * lanes_, sums);
        });
  }

  const Group& group_;
  graph::Operation node_;
  ProductSize size_;
  int lanes_;
};

}  // namespace

Choices product(const Group& group, const kernel::Capabilities& capabilities) {
  const auto product = std::make_shared<const Product>(group);
  const TileChoices tiles = choose_tiles(product->size(), capabilities);
  Choices choices{{}, tiles.defaults};
  for (const ProductTiles& candidate : tiles.candidates)
    choices.candidates.emplace_back([=] { return product->build(candidate); });
  return choices;
}

}  // namespace treadle::schedule
