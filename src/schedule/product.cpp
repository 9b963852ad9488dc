// Matrix products and convolutions: a workgroup sums one tile of the result, a slab of the depth at a time.
#include "base/log.hpp"  // SWEEP
#include "graph/primitives.hpp"
#include "schedule/layout.hpp"
#include "schedule/schedule.hpp"
#include "schedule/tile_choice.hpp"

namespace treadle::schedule {
namespace {

using graph::Role;
using kernel::Builder;
using kernel::OperandTile;
using kernel::Values;

class Product {
 public:
  Product(const Group& group, const kernel::MatrixUnit& unit)
      : group_(group),
        node_(group.anchors[0]),
        unit_(unit),
        size_{extent(Role::Batch), extent(Role::Row), extent(Role::Column),
              treadle::product(depth_of(*node_)), node_->dtype},
        lanes_(natural_lanes(group.result->dtype)) {}

  const ProductSize& size() const { return size_; }

  Variant build(const ProductTiles& tiles) const {
    Variant variant{{multiply(tiles)}};
    if (!setting("TREADLE_SIZES").empty())
      variant.kernels[0].name +=
          format(" {} {} {} {} {} {} {} {} {} {} {} {}", size_.batches, size_.rows, size_.columns,
                 size_.depth, tiles.tiling.rows, tiles.tiling.columns, tiles.depth, tiles.tiling.units_down,
                 tiles.tiling.units_across, tiles.tiling.slices, tiles.stages, tiles.splits);  // SWEEP
    if (tiles.splits > 1) variant.kernels.push_back(join(tiles.splits));
    return variant;
  }

 private:
  Sym extent(Role role) const { return treadle::product(with_role(node_->roles, role, node_->shape)); }

  Coordinates coordinates(const Sym& batch, const Sym& row, const Sym& column) const {
    Coordinates at(node_->rank());
    for (const auto& [role, position] :
         {std::pair(Role::Batch, batch), {Role::Row, row}, {Role::Column, column}}) {
      const Coordinates own = unflatten(position, with_role(node_->roles, role, node_->shape));
      auto next = own.begin();
      for (int axis = 0; axis < node_->rank(); ++axis) {
        if (node_->roles[axis] == role) at[axis] = *next++;
      }
    }
    return at;
  }

  bool lines_along_depth(int side) const {
    const graph::Value x = node_->inputs[side];
    const Coordinates axes = axes_of(x->shape);
    const std::size_t outer = axes.size() - depth_of(*node_).size();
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
    evaluator.provide(node_, sums);
    evaluator.write(
        {coordinates(batch, row, column), lanes_, {size_.rows - 1 - row, size_.columns - 1 - column}});
  }

  kernel::Kernel multiply(const ProductTiles& tiles) const {
    const kernel::Tiling& tiling = tiles.tiling;
    const Shape grid{tiles.splits, size_.batches, ceil_div(size_.rows, tiling.rows),
                     ceil_div(size_.columns, tiling.columns)};
    Builder b(format("product_{}_{}x{}x{}", unit_.threads > 1 ? "matrix" : "fma", tiling.rows, tiling.columns,
                     tiles.depth),
              tiling.threads(unit_), treadle::product(grid));
    Evaluator evaluator(group_, b);
    Coordinates block = unflatten(b.group(), grid);
    for (std::size_t i = 0; i < grid.size(); ++i) block[i] = b.bind(b.index(block[i]), grid[i]);
    const Sym& batch = block[1];
    const std::array<Sym, 2> corner{block[2] * tiling.rows, block[3] * tiling.columns};
    const Sym steps = ceil_div(size_.depth, int64_t{tiles.depth} * tiles.splits);

    std::vector<MatrixOperand> operands;
    std::vector<OperandTile> layouts;
    std::vector<kernel::TileCopy> copies;
    for (int side = 0; side < 2; ++side) {
      operands.push_back({node_->inputs[side], side == 0 ? size_.rows : size_.columns, depth_of(*node_),
                          [&, side](const Sym& outer) {
                            return share_of(node_->roles, side, coordinates(batch, outer, outer));
                          }});
      layouts.push_back(
          unit_.operand_tile(side == 0 ? tiling.rows : tiling.columns, tiles.depth, lines_along_depth(side)));
      copies.emplace_back(b, layouts[side].tile, node_->dtype);
    }
    const int stages = steps == 1 ? 1 : tiles.stages;
    const int stage_chunks = layouts[0].tile.chunks() + layouts[1].tile.chunks();
    const kernel::SharedTile band = tiling.band_tile(unit_);
    const int shared = b.add_buffer(
        {kernel::Access::Shared, std::max(stages * stage_chunks * kernel::kChunkBytes, band.bytes())});
    const auto fetch = [&](const Sym& step) {
      for (int side = 0; side < 2; ++side) {
        copies[side].fetch(operands[side].tile(b, evaluator, layouts[side].lines_along_depth, corner[side],
                                               (block[0] * steps + step) * tiles.depth));
      }
    };

    kernel::Accumulator sums(b, unit_, tiling);
    fetch(0);
    b.repeat(steps, [&](const Sym& step) {
      std::vector<OperandTile> stage = layouts;
      for (int side = 0; side < 2; ++side) {
        stage[side].tile = layouts[side].tile.placed(
            shared, step % stages * stage_chunks + int64_t{side} * layouts[0].tile.chunks());
        copies[side].commit(stage[side].tile);
      }
      b.barrier();
      b.when(b.less(step + 1, steps), [&] { fetch(b.bind(b.index(step + 1), steps)); });
      sums.multiply_add(stage[0], stage[1]);
      if (stages == 1 && steps != 1) b.barrier();
    });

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
    return b.finish();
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
  graph::Value node_;
  const kernel::MatrixUnit& unit_;
  ProductSize size_;
  int lanes_;
};

}  // namespace

Variants product(const Group& group, const kernel::Capabilities& capabilities) {
  const auto unit = kernel::matrix_unit(capabilities, group.anchors[0]->dtype);
  const Product product(group, *unit);
  Variants variants;
  for (const auto& [tiles, guards] : choose_tiles(product.size(), *unit, capabilities.shared_bytes)) {
    variants.push_back(product.build(tiles));
    variants.back().guards = guards;
  }
  return variants;
}

}  // namespace treadle::schedule
