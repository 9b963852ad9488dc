#pragma once

#include "kernel/tile/accumulator.hpp"

namespace treadle::kernel {

/// A thread's share of one row of a tile: runs of `RowAccess::lanes` elements.
struct RowShare {
  Sym row;
  std::vector<Sym> columns;  ///< Where each run starts.
  Values values;
};

/// Passes on the right side of a product, a slab of the depth at a time, with where each starts.
/// Only a unit with no open layout takes more than one.
using Slabs = std::function<void(const std::function<void(const OperandTile& slab, const Sym& first)>&)>;

/// Lets teams of adjacent threads work on the rows of one product, and use the result as the left side of a
/// second, which has the same rows. That goes through registers if their layout is known, or else shared
/// memory.
class RowAccess {
 public:
  RowAccess(int team, int lanes, int rows) : team(team), lanes(lanes), rows(rows) {}
  virtual ~RowAccess() = default;

  const int team;  ///< Threads that share a row.
  const int lanes;
  const int rows;  ///< That each thread has a share of.

  /// A barrier must come between one read and the next.
  virtual std::vector<RowShare> read(Accumulator& first) = 0;
  /// second = second * factors + shares * right, with a factor for each share, or with none.
  virtual void scale_and_add(Accumulator& second, const Values& factors, const std::vector<RowShare>& shares,
                             const Slabs& right) = 0;
  virtual void scale(Accumulator& second, const Values& factors) = 0;
};

/// The shared memory that a RowAccess needs, in chunks, or nothing if the tiling does not allow one.
std::optional<int> row_access_chunks(const MatrixUnit& unit, const Tiling& tiling);
std::unique_ptr<RowAccess> row_access(Builder& b, const MatrixUnit& unit, const Tiling& tiling, int buffer,
                                      int start);

}  // namespace treadle::kernel
