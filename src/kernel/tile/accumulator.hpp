#pragma once

#include "kernel/tile/matrix_unit.hpp"

#pragma GCC visibility push(default)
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
    return {.dtype = DType::F32,
            .lines = slices * band_rows(unit),
            .width = columns,
            .padding = unit.has_open_layout() ? 2 : 1};
  }
};

/// A tile of F32 sums in the registers of a workgroup. It starts at zero.
class Accumulator {
 public:
  Accumulator(Builder& b, const MatrixUnit& unit, const Tiling& tiling);

  /// With `overlapped`, the product may go on until the next has started, or until `settle`.
  void multiply_add(const OperandTile& left, const OperandTile& right, bool overlapped = false);
  /// The left side is this unit's fragments, by row and then by depth.
  void multiply_add(std::vector<std::vector<Fragment>> left, const OperandTile& right);
  void settle() { unit_.settle(b_, 0); }

  /// Writes band `band` to `to`, from line `first_line` on.
  void spill(int band, const SharedTile& to, int first_line = 0);
  /// Passes the sums, a band at a time, through `staging` to `body(row, column, values)`.
  /// `lanes` is a multiple of 4. It starts with a barrier, so `staging` may overlap the operands.
  void for_each(const SharedTile& staging, int lanes,
                const std::function<void(const Sym&, const Sym&, const Values&)>& body);

  const Sums& sums() const { return sums_; }
  /// Where this unit's fragments start.
  const std::vector<Sym>& rows() const { return rows_; }
  const std::vector<Sym>& columns() const { return columns_; }

 private:
  Builder& b_;
  const MatrixUnit& unit_;
  Tiling tiling_;
  std::vector<Sym> rows_;
  std::vector<Sym> columns_;
  Sym slice_;
  Sums sums_;
};

}  // namespace treadle::kernel
#pragma GCC visibility pop
