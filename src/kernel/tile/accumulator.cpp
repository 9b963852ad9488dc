#include "kernel/tile/accumulator.hpp"

#include "kernel/value.hpp"

namespace treadle::kernel {

Accumulator::Accumulator(Builder& b, const MatrixUnit& unit, const Tiling& tiling)
    : b_(b), unit_(unit), tiling_(tiling), sums_(tiling.bands(unit)) {
  const Sym number = b.thread() / unit.threads;
  across_ = number % tiling.units_across;
  down_ = number / tiling.units_across % tiling.units_down;
  slice_ = number / tiling.units_across / tiling.units_down;
  for (auto& band : sums_) {
    for (int j = 0; j < tiling.columns / (tiling.units_across * unit.edge); ++j)
      band.push_back(unit.declare_sum(b));
  }
}

void Accumulator::multiply_add(const OperandTile& left, const OperandTile& right) {
  const auto step = [&](const Sym& number) {
    const Sym depth = (number * tiling_.slices + slice_) * unit_.edge;
    std::vector<Fragment> columns;
    for (int j = 0; j < std::ssize(sums_[0]); ++j)
      columns.push_back(unit_.load(b_, MatrixUse::Right, right, column(j), depth));
    for (int i = 0; i < std::ssize(sums_); ++i) {
      const Fragment rows = unit_.load(b_, MatrixUse::Left, left, row(i), depth);
      for (std::size_t j = 0; j < columns.size(); ++j)
        set(sums_[i][j], unit_.multiply_add(rows, columns[j], get(sums_[i][j])));
    }
  };
  const int steps = left.depth() / (tiling_.slices * unit_.edge);
  // A step of scalar arithmetic is already long, and unrolling it would only slow compilation.
  if (unit_.threads == 1) return b_.repeat(steps, step);
  for (int number = 0; number < steps; ++number) step(number);
}

void Accumulator::scale_rows(const SharedTile& factors) {
  for (int i = 0; i < std::ssize(sums_); ++i) {
    const Fragment by = unit_.load(b_, MatrixUse::Sum, {factors, true}, row(i), 0);
    for (const auto& sum : sums_[i]) {
      for (std::size_t k = 0; k < sum.size(); ++k) sum[k].set(sum[k].get() * by[k]);
    }
  }
}

void Accumulator::spill(int band, const SharedTile& to, int first_line) {
  const Sym line = slice_ * tiling_.band_rows(unit_) + row(0) + first_line;
  for (int j = 0; j < std::ssize(sums_[band]); ++j) unit_.store(b_, get(sums_[band][j]), to, line, column(j));
}

void Accumulator::for_each(const SharedTile& staging, int lanes,
                           const std::function<void(const Sym&, const Sym&, const Values&)>& body) {
  const int rows = tiling_.band_rows(unit_);
  b_.repeat(std::ssize(sums_), [&](const Sym& band) {
    b_.barrier();
    for (int i = 0; i < std::ssize(sums_); ++i) b_.when(b_.index(band) == i, [&] { spill(i, staging); });
    b_.barrier();
    for_each_run(b_, rows, tiling_.columns, lanes, [&](const Sym& line, const Sym& first) {
      Values total = staging.load(b_, line, first, lanes);
      for (int slice = 1; slice < tiling_.slices; ++slice) {
        const Values part = staging.load(b_, line + int64_t{slice} * rows, first, lanes);
        for (int lane = 0; lane < lanes; ++lane) total[lane] = total[lane] + part[lane];
      }
      body(band * rows + line, first, total);
    });
  });
}

}  // namespace treadle::kernel
