#include "kernel/tile/row_access.hpp"

#include "kernel/value.hpp"

namespace treadle::kernel {
namespace {

/// The first product's sums, and then in their place the second's left side and its factors.
struct Exchange {
  Exchange(const MatrixUnit& unit, const Tiling& tiling, int buffer, int start)
      : sums(SharedTile{DType::F32, tiling.rows, tiling.columns}.placed(buffer, start)),
        left{unit.operand_tile(tiling.rows, tiling.columns, true).tile.placed(buffer, start), true},
        factors(SharedTile{DType::F32, tiling.rows, unit.edge}.placed(buffer, start + left.tile.chunks())) {}

  SharedTile sums;
  OperandTile left;
  SharedTile factors;  // Each line is filled with its row's factor, so that it loads as a fragment.
};

class ThroughShared final : public RowAccess {
 public:
  ThroughShared(Builder& b, const MatrixUnit& unit, const Tiling& tiling, const Exchange& tiles)
      : RowAccess(tiling.threads(unit) / tiling.rows, tiles.left.tile.lanes(), 1),
        b_(b),
        unit_(unit),
        tiling_(tiling),
        tiles_(tiles),
        row_(b.thread() / team),
        member_(b.thread() % team) {}

  std::vector<RowShare> read(Accumulator& first) override {
    for (int band = 0; band < tiling_.bands(unit_); ++band)
      first.spill(band, tiles_.sums, band * tiling_.band_rows(unit_));
    b_.barrier();
    RowShare share{row_, {}, {}};
    for (int run = 0; run < tiling_.columns / lanes; run += team) {
      const Values some =
          tiles_.sums.load(b_, row_, share.columns.emplace_back((member_ + run) * lanes), lanes);
      share.values.insert(share.values.end(), some.begin(), some.end());
    }
    return {share};
  }

  void scale_and_add(Accumulator& second, const Values& factors, const std::vector<RowShare>& shares,
                     const Slabs& right) override {
    b_.barrier();
    auto next = shares[0].values.begin();
    for (const Sym& column : shares[0].columns) {
      tiles_.left.tile.store(b_, row_, column, {next, next + lanes});
      next += lanes;
    }
    factors.empty() ? b_.barrier() : apply(second, factors[0]);
    right([&](const OperandTile& slab, const Sym& first) {
      SharedTile part = tiles_.left.tile;
      part.padding += (part.width - slab.depth()) / lanes;
      part.width = slab.depth();
      part.start = part.start + first / lanes;
      second.multiply_add({part, true}, slab);
    });
  }

  void scale(Accumulator& second, const Values& factors) override {
    b_.barrier();
    apply(second, factors[0]);
  }

 private:
  void apply(Accumulator& second, Value factor) {
    const int run = tiles_.factors.lanes();
    for (int first = 0; first < unit_.edge / run; first += team) {
      b_.when(b_.less(member_ + first, unit_.edge / run),
              [&] { tiles_.factors.store(b_, row_, (member_ + first) * run, Values(run, factor)); });
    }
    b_.barrier();
    for (std::size_t i = 0; i < second.sums().size(); ++i) {
      const Fragment by = unit_.load(b_, MatrixUse::Sum, {tiles_.factors, true}, second.rows()[i], 0);
      for (const auto& sum : second.sums()[i]) {
        for (std::size_t k = 0; k < sum.size(); ++k) sum[k].set(sum[k].get() * by[k]);
      }
    }
  }

  Builder& b_;
  const MatrixUnit& unit_;
  Tiling tiling_;
  Exchange tiles_;
  Sym row_;
  Sym member_;
};

/// A fragment's values come in pairs, which alternate between a thread's two rows.
class InRegisters final : public RowAccess {
 public:
  InRegisters(Builder& b, const MatrixUnit& unit, const Tiling& tiling)
      : RowAccess(4, 2, 2 * tiling.bands(unit)), b_(b), unit_(unit) {}

  std::vector<RowShare> read(Accumulator& first) override {
    const Sym lane = b_.thread() % unit_.threads;
    std::vector<RowShare> shares;
    for (int row = 0; row < rows; ++row) {
      RowShare& share = shares.emplace_back(RowShare{first.rows()[row / 2] + lane / 4 + row % 2 * 8, {}, {}});
      for (int run = 0; run < 2 * std::ssize(first.columns()); ++run) {
        share.columns.push_back(first.columns()[run / 2] + run % 2 * 8 + lane % 4 * 2);
        for (int i = 0; i < 2; ++i)
          share.values.push_back(first.sums()[row / 2][run / 2][run % 2 * 4 + row % 2 * 2 + i].get());
      }
    }
    return shares;
  }

  void scale_and_add(Accumulator& second, const Values& factors, const std::vector<RowShare>& shares,
                     const Slabs& right) override {
    std::vector<std::vector<Fragment>> left(rows / 2,
                                            std::vector<Fragment>(shares[0].columns.size() / 2, Fragment(4)));
    for (int row = 0; row < rows; ++row) {
      const Values words = to_words(shares[row].values, unit_.operand);
      for (std::size_t run = 0; run < words.size(); ++run)
        left[row / 2][run / 2][run % 2 * 2 + row % 2] = words[run];
    }
    if (!factors.empty()) scale(second, factors);
    right([&](const OperandTile& whole, const Sym&) { second.multiply_add(left, whole); });
  }

  void scale(Accumulator& second, const Values& factors) override {
    for (int band = 0; band < rows / 2; ++band) {
      for (const auto& sum : second.sums()[band]) {
        for (int k = 0; k < std::ssize(sum); ++k) sum[k].set(sum[k].get() * factors[2 * band + k / 2 % 2]);
      }
    }
  }

 private:
  Builder& b_;
  const MatrixUnit& unit_;
};

}  // namespace

std::optional<int> row_access_chunks(const MatrixUnit& unit, const Tiling& tiling) {
  if (unit.has_open_layout()) return tiling.units_across == 1 ? std::optional(0) : std::nullopt;
  const Exchange tiles(unit, tiling, -1, 0);
  const int threads = tiling.threads(unit);
  if (threads < tiling.rows || tiling.rows * tiling.columns < threads * tiles.left.tile.lanes())
    return std::nullopt;
  return std::max(tiles.sums.chunks(), tiles.left.tile.chunks() + tiles.factors.chunks());
}

std::unique_ptr<RowAccess> row_access(Builder& b, const MatrixUnit& unit, const Tiling& tiling, int buffer,
                                      int start) {
  if (unit.has_open_layout()) return std::make_unique<InRegisters>(b, unit, tiling);
  return std::make_unique<ThroughShared>(b, unit, tiling, Exchange(unit, tiling, buffer, start));
}

}  // namespace treadle::kernel
