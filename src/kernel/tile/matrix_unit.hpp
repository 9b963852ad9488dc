#pragma once

#include "kernel/capabilities.hpp"
#include "kernel/tile/shared_tile.hpp"

#pragma GCC visibility push(default)
namespace treadle::kernel {

/// A square piece of a tile in registers. Only the unit that made it knows its layout.
using Fragment = Values;
/// A unit's sums, by row of fragments, then by column.
using Sums = std::vector<std::vector<std::vector<Variable>>>;

/// One side of a product in shared memory. Its lines run along the summed axis, or else across it.
struct OperandTile {
  SharedTile tile;
  bool lines_along_depth;

  int depth() const { return lines_along_depth ? tile.width : tile.lines; }
};

/// What one unit does of a product of tiles.
struct UnitWork {
  std::vector<Sym> rows;  ///< Where its fragments start.
  std::vector<Sym> columns;
  Sym slice;  ///< It takes every `slices`-th fragment of the depth, from this one.
  int slices;
  const OperandTile& right;
  /// The left side is in shared memory, or else held as fragments, by row and then by depth.
  const OperandTile* left;
  std::vector<std::vector<Fragment>> held{};
};

/// The threads that multiply one fragment together. This is where tiles are lowered by capability.
class MatrixUnit {
 public:
  enum class Kind : std::uint8_t {
    Thread,       ///< Fused multiply-adds.
    Cooperative,  ///< Cooperative matrices.
    Warp,         ///< mma.sync.
    Warpgroup,    ///< wgmma: four warps with adjacent rows work as one, straight from swizzled tiles.
  };

  MatrixUnit(Kind kind, int edge, int threads, DType operand, bool unrolls = true)
      : kind(kind), edge(edge), threads(threads), operand(operand), unrolls(unrolls) {}
  virtual ~MatrixUnit() = default;

  const Kind kind;
  const int edge;       ///< Of a fragment.
  const int threads;    ///< That hold one.
  const DType operand;  ///< In which operand tiles are stored. Sums are always F32.
  const bool unrolls;   ///< Otherwise a product of tiles is a loop over their depth.

  std::string_view name() const;
  /// Whether sums have the layout of mma.sync, so that a thread knows which elements it holds.
  bool has_open_layout() const { return kind >= Kind::Warp; }
  /// What the width of an operand tile is a multiple of.
  int width_multiple() const { return kind == Kind::Warpgroup ? 64 : std::max(edge, 8); }
  /// The layout for `extent` rows of the left side, or columns of the right.
  OperandTile operand_tile(int extent, int depth, bool lines_along_depth) const;

  virtual std::vector<Variable> declare_sum(Builder& b) const = 0;
  /// The fragment that starts at row (or, on the right, column) `outer` and at `depth`.
  virtual Fragment load(Builder& b, MatrixUse use, const OperandTile& from, const Sym& outer,
                        const Sym& depth) const = 0;
  virtual Fragment multiply_add(const Fragment& left, const Fragment& right, Fragment sum) const = 0;
  virtual void store(Builder& b, const Fragment& sum, const SharedTile& to, const Sym& row,
                     const Sym& column) const = 0;

  /// Starts to add a product to `sums`, which nothing may touch until it has settled.
  virtual void start_product(Builder& b, const UnitWork& work, const Sums& sums) const;
  /// Waits until at most `pending` products are unfinished.
  virtual void settle(Builder&, int /*pending*/) const {}
};
using MatrixUnits = std::vector<std::shared_ptr<const MatrixUnit>>;

/// The fastest units that multiply `dtype` with no loss of precision. The first suits the largest tiles.
MatrixUnits matrix_units(const Capabilities& capabilities, DType dtype);
MatrixUnits warp_units(const Capabilities& capabilities, DType dtype);

}  // namespace treadle::kernel
#pragma GCC visibility pop
