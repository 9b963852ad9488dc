#pragma once

#include "kernel/capabilities.hpp"
#include "kernel/tile/shared_tile.hpp"

namespace treadle::kernel {

/// A square piece of a tile in registers. Only the unit that made it knows its layout.
using Fragment = Values;

/// One side of a product in shared memory. Its lines run along the summed axis, or else across it.
struct OperandTile {
  SharedTile tile;
  bool lines_along_depth;

  int depth() const { return lines_along_depth ? tile.width : tile.lines; }
};

/// The threads that multiply one fragment together. This is where tiles are lowered by capability.
class MatrixUnit {
 public:
  MatrixUnit(int edge, int threads, DType operand) : edge(edge), threads(threads), operand(operand) {}
  virtual ~MatrixUnit() = default;

  const int edge;       ///< Of a fragment.
  const int threads;    ///< That hold one.
  const DType operand;  ///< In which operand tiles are stored. Sums are always F32.

  /// The layout for `extent` rows of the left side, or columns of the right.
  OperandTile operand_tile(int extent, int depth, bool lines_along_depth) const;

  virtual std::vector<Variable> declare_sum(Builder& b) const = 0;
  /// The fragment that starts at row (or, on the right, column) `outer` and at `depth`.
  virtual Fragment load(Builder& b, MatrixUse use, const OperandTile& from, const Sym& outer,
                        const Sym& depth) const = 0;
  virtual Fragment multiply_add(const Fragment& left, const Fragment& right, Fragment sum) const = 0;
  virtual void store(Builder& b, const Fragment& sum, const SharedTile& to, const Sym& row,
                     const Sym& column) const = 0;
};

/// The fastest unit that multiplies `dtype` with no loss of precision.
std::unique_ptr<MatrixUnit> matrix_unit(const Capabilities& capabilities, DType dtype);

}  // namespace treadle::kernel
