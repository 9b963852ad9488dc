#pragma once

#include "base/shape.hpp"
#include "kernel/tile/accumulator.hpp"

namespace treadle::schedule {

struct ProductSize {
  Sym batches;
  Sym rows;
  Sym columns;
  Sym depth;
  DType dtype;
};

struct ProductTiles {
  kernel::Tiling tiling;
  int depth;       ///< Summed in one step of the main loop.
  int stages = 1;  ///< Copies of the operand tiles. With two, a step needs one barrier.
  int splits = 1;  ///< Workgroups that share one tile's depth.
};

/// The shared memory that a product's kernel needs, at most.
int shared_bytes(const ProductTiles& tiles, const kernel::MatrixUnit& unit);

struct GuardedTiles {
  ProductTiles tiles;
  std::vector<Sym> guards;
};

/// The tiles that a cost model expects to be fastest: one choice, or for dynamic sizes one for each range.
std::vector<GuardedTiles> choose_tiles(const ProductSize& size, const kernel::MatrixUnit& unit,
                                       int shared_limit);

}  // namespace treadle::schedule
