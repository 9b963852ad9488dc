#pragma once

#include "base/shape.hpp"
#include "kernel/tile/accumulator.hpp"
#include "kernel/tile/staged_loop.hpp"
#include "schedule/schedule.hpp"

namespace treadle::schedule {

struct ProductSize {
  Sym batches;
  Sym rows;
  Sym columns;
  Sym depth;
  DType dtype;
  /// For each side, whether it lies in memory along the summed axis.
  std::array<bool, 2> along_depth;
  /// For each side, whether it is padded windows, as a convolution's.
  std::array<bool, 2> gathers;
};

struct ProductTiles {
  std::shared_ptr<const kernel::MatrixUnit> unit;
  kernel::Tiling tiling;
  int depth;  ///< Summed in one step of the main loop.
  kernel::Pipeline pipeline;
  int splits = 1;  ///< Workgroups that share one tile's depth.
  int stage_bytes = 0;

  int shared_bytes(const Sym& steps) const {
    return std::max(pipeline.stages_for(steps) * stage_bytes, tiling.band_tile(*unit).bytes());
  }
};

struct TileChoices {
  /// From the fastest to the slowest, as a cost model expects at typical sizes.
  std::vector<ProductTiles> candidates;
  /// One, or for dynamic sizes one for each of a few ranges.
  std::vector<Choices::Guarded> defaults;
};

TileChoices choose_tiles(const ProductSize& size, const kernel::Capabilities& capabilities);

}  // namespace treadle::schedule
