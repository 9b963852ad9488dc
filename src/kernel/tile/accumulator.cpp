#include "kernel/tile/accumulator.hpp"

#include "kernel/value.hpp"

namespace treadle::kernel {

Accumulator::Accumulator(Builder& b, const MatrixUnit& unit, const Tiling& tiling)
    : b_(b), unit_(unit), tiling_(tiling), sums_(tiling.bands(unit)) {
  const Sym number = b.thread() / unit.threads;
  const int count = tiling.columns / (tiling.units_across * unit.edge);
  // Single threads interleave their columns, so that neighbours read neighbouring chunks.
  const bool interleaved = unit.threads == 1;
  const Sym across = (interleaved ? number : number / tiling.units_down) % tiling.units_across;
  const Sym down = (interleaved ? number / tiling.units_across : number) % tiling.units_down;
  slice_ = number / (tiling.units_across * tiling.units_down);
  for (int j = 0; j < count; ++j)
    columns_.push_back((interleaved ? across + j * tiling.units_across : across * count + j) * unit.edge);
  for (auto& band : sums_) {
    rows_.push_back((down + std::ssize(rows_) * tiling.units_down) * unit.edge);
    for (int j = 0; j < count; ++j) band.push_back(unit.declare_sum(b));
  }
}

void Accumulator::multiply_add(const OperandTile& left, const OperandTile& right, bool overlapped) {
  unit_.start_product(b_, {rows_, columns_, slice_, tiling_.slices, right, &left}, sums_);
  unit_.settle(b_, overlapped ? 1 : 0);
}

void Accumulator::multiply_add(std::vector<std::vector<Fragment>> left, const OperandTile& right) {
  unit_.start_product(b_, {rows_, columns_, slice_, tiling_.slices, right, nullptr, std::move(left)}, sums_);
  settle();
}

void Accumulator::spill(int band, const SharedTile& to, int first_line) {
  const Sym line = slice_ * tiling_.band_rows(unit_) + rows_[0] + first_line;
  for (std::size_t j = 0; j < columns_.size(); ++j)
    unit_.store(b_, get(sums_[band][j]), to, line, columns_[j]);
}

void Accumulator::for_each(const SharedTile& staging, int lanes,
                           const std::function<void(const Sym&, const Sym&, const Values&)>& body) {
  constexpr int kUnrolled = 4;
  const int rows = tiling_.band_rows(unit_);
  b_.repeat(std::ssize(sums_), [&](const Sym& band) {
    b_.barrier();
    for (int i = 0; i < std::ssize(sums_); ++i) b_.when(b_.index(band) == i, [&] { spill(i, staging); });
    b_.barrier();
    const auto sum_slices = [&](const Sym& line, const Sym& first) {
      Values total = staging.load(b_, line, first, lanes);
      for (int slice = 1; slice < tiling_.slices; ++slice) {
        const Values part = staging.load(b_, line + slice * rows, first, lanes);
        for (int lane = 0; lane < lanes; ++lane) total[lane] = total[lane] + part[lane];
      }
      body(band * rows + line, first, total);
    };
    for_each_run(b_, rows, tiling_.columns, lanes, sum_slices, kUnrolled);
  });
}

}  // namespace treadle::kernel
