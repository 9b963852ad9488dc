#pragma once

#include "kernel/tile/matrix_unit.hpp"

namespace treadle::kernel {

/// How a workgroup's matrix units share a tile of sums.
struct Tiling {
  int rows;
  int columns;
  int units_down;
  int units_across;
  int slices = 1;  ///< Sets of units that each sum a part of the depth.

  int threads(const MatrixUnit& unit) const { return units_down * units_across * slices * unit.threads; }
  /// A band is the rows that hold one fragment of each unit.
  int band_rows(const MatrixUnit& unit) const { return units_down * unit.edge; }
  int bands(const MatrixUnit& unit) const { return rows / band_rows(unit); }
  /// The layout that `Accumulator::spill` writes one band in, a slice after the other.
  SharedTile band_tile(const MatrixUnit& unit) const {
    return {DType::F32, slices * band_rows(unit), columns};
  }
};

/// A tile of F32 sums in the registers of a workgroup. It starts at zero.
class Accumulator {
 public:
  Accumulator(Builder& b, const MatrixUnit& unit, const Tiling& tiling);

  void multiply_add(const OperandTile& left, const OperandTile& right);
  /// Multiplies each row by the value that fills its line of `factors`, which is a fragment wide.
  void scale_rows(const SharedTile& factors);
  /// Writes band `band` to `to`, from line `first_line` on.
  void spill(int band, const SharedTile& to, int first_line = 0);
  /// Passes the sums, a band at a time, through `staging` to `body(row, column, values)`.
  /// It starts with a barrier, so `staging` may overlap the operands.
  void for_each(const SharedTile& staging, int lanes,
                const std::function<void(const Sym&, const Sym&, const Values&)>& body);

 private:
  Sym row(int i) const { return (down_ + int64_t{i} * tiling_.units_down) * unit_.edge; }
  Sym column(int j) const { return (across_ + int64_t{j} * tiling_.units_across) * unit_.edge; }

  Builder& b_;
  const MatrixUnit& unit_;
  Tiling tiling_;
  Sym down_;
  Sym across_;
  Sym slice_;
  std::vector<std::vector<std::vector<Variable>>> sums_;  // By fragment row, then fragment column.
};

}  // namespace treadle::kernel
