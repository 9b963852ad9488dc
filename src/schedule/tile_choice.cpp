#include "schedule/tile_choice.hpp"

#include <algorithm>
#include <cmath>

#include "base/log.hpp"
#include "schedule/schedule.hpp"

namespace treadle::schedule {
namespace {

using kernel::MatrixUnit;

/// A tiling in fragments, so that it serves any fragment size.
struct Pattern {
  int unit_rows;
  int unit_columns;
  int units_down;
  int units_across;
  int slices;
  int depth;
};

constexpr auto kCooperativePatterns = std::to_array<Pattern>({
    {4, 4, 2, 4, 1, 2},  {4, 4, 2, 2, 1, 2}, {4, 4, 2, 2, 1, 4},  {4, 2, 2, 4, 1, 2}, {4, 2, 2, 4, 1, 4},
    {4, 2, 2, 2, 1, 2},  {4, 2, 2, 2, 1, 4}, {2, 2, 4, 2, 1, 4},  {2, 2, 2, 4, 1, 4}, {2, 2, 2, 2, 1, 2},
    {2, 2, 2, 2, 1, 4},  {2, 2, 2, 2, 2, 8}, {2, 2, 4, 1, 1, 2},  {2, 2, 1, 2, 4, 8}, {2, 2, 2, 1, 4, 8},
    {1, 2, 2, 2, 1, 4},  {1, 1, 2, 2, 1, 4}, {2, 2, 1, 1, 8, 16}, {2, 2, 1, 1, 4, 8}, {1, 2, 1, 1, 8, 16},
    {1, 1, 1, 1, 8, 32},
});

constexpr auto kThreadPatterns = std::to_array<Pattern>({
    {2, 2, 16, 16, 1, 4}, {2, 2, 16, 16, 1, 8}, {2, 2, 16, 8, 1, 4},  {2, 2, 8, 16, 1, 4},
    {2, 1, 16, 16, 1, 4}, {2, 1, 16, 16, 1, 8}, {2, 1, 8, 16, 1, 4},  {2, 1, 8, 16, 1, 8},
    {2, 1, 8, 16, 2, 8},  {2, 2, 8, 8, 4, 16},  {1, 1, 16, 16, 1, 8}, {2, 1, 4, 16, 4, 16},
    {1, 1, 8, 16, 2, 16}, {1, 1, 16, 8, 1, 4},  {1, 1, 8, 8, 2, 8},   {1, 1, 8, 8, 4, 16},
    {2, 1, 4, 8, 8, 32},  {1, 1, 4, 8, 8, 32},  {1, 1, 4, 4, 8, 16},
});

struct Extents {
  int64_t batches;
  int64_t rows;
  int64_t columns;
  int64_t depth;
};

std::vector<ProductTiles> candidates(const MatrixUnit& unit, int shared_limit) {
  std::vector<ProductTiles> all;
  for (const Pattern& p :
       unit.threads > 1 ? std::span<const Pattern>(kCooperativePatterns) : kThreadPatterns) {
    ProductTiles tiles{{p.unit_rows * p.units_down * unit.edge, p.unit_columns * p.units_across * unit.edge,
                        p.units_down, p.units_across, p.slices},
                       p.depth * unit.edge,
                       2};
    if (shared_bytes(tiles, unit) > shared_limit) tiles.stages = 1;
    if (shared_bytes(tiles, unit) > shared_limit ||
        tiles.tiling.threads(unit) > kernel::Capabilities::kMaxThreads)
      continue;
    for (const int splits : {1, 2, 3, 4, 6, 8, 12, 16, 32, 64}) {
      tiles.splits = splits;
      all.push_back(tiles);
    }
  }
  return all;
}

/// Microseconds on a large GPU.
double cost(const ProductTiles& tiles, const Extents& size, DType dtype, const MatrixUnit& unit) {
  const kernel::Tiling& t = tiles.tiling;
  const bool cooperative = unit.threads > 1;
  const double area = double(t.rows) * t.columns;
  const double groups =
      double(size.batches * ceil_div(size.rows, t.rows) * ceil_div(size.columns, t.columns) * tiles.splits);
  const double steps = double(ceil_div(size.depth, int64_t{tiles.depth} * tiles.splits));
  const double reads = (double(t.units_down) / t.rows + double(t.units_across) / t.columns) * unit.edge;
  const double arithmetic =
      area * tiles.depth * (cooperative ? (0.4 + reads) / 1.6e6 : (1 + 0.5 * reads) / 2.2e5);
  const double loading = double(t.rows + t.columns) * tiles.depth * size_of(dtype) / 8e4;
  const double registers = area * t.slices + 64.0 * t.threads(unit);
  const double resident =
      std::clamp(std::floor(std::min(65536 / registers, 2e5 / shared_bytes(tiles, unit))), 1.0, 8.0);
  const double each = std::ceil(groups / kCores);
  const double busy = steps * (arithmetic + loading) + area * t.slices / 1e4;
  const double time = std::max(each * busy, std::ceil(each / resident) * (busy + steps * 0.4 + 1));
  return tiles.splits == 1 ? time : time + 3 + groups * area * 8 / 3e6;
}

}  // namespace

int shared_bytes(const ProductTiles& tiles, const MatrixUnit& unit) {
  const auto operand = [&](int extent) {
    return std::max(unit.operand_tile(extent, tiles.depth, true).tile.bytes(),
                    unit.operand_tile(extent, tiles.depth, false).tile.bytes());
  };
  const kernel::Tiling& tiling = tiles.tiling;
  return std::max(tiles.stages * (operand(tiling.rows) + operand(tiling.columns)),
                  tiling.band_tile(unit).bytes());
}

std::vector<GuardedTiles> choose_tiles(const ProductSize& size, const MatrixUnit& unit, int shared_limit) {
  const std::vector<ProductTiles> all = candidates(unit, shared_limit);
  if (const std::string forced = setting("TREADLE_TILE"); !forced.empty())
    return {{all.at(std::stoi(forced)), {}}};  // SWEEP
  const Sym work = size.batches * size.rows * size.columns;

  // Samples of growing work, and how much slower than the best each candidate is on each.
  std::vector<int64_t> samples;
  std::vector<std::vector<double>> regrets;
  constexpr int64_t kLargestSample = int64_t{1} << 26;
  for (int64_t scale = 1; scale < 65536 && (samples.empty() || samples.back() < kLargestSample);
       scale += (scale + 2) / 3) {
    const auto at = [&](const Sym& value) { return std::max<int64_t>(estimate(value, scale), 1); };
    if (!samples.empty() && at(work) <= samples.back()) continue;
    samples.push_back(at(work));
    auto& regret = regrets.emplace_back();
    const Extents extents{at(size.batches), at(size.rows), at(size.columns),
                          work.is_constant() ? estimate(size.depth) : at(size.depth)};
    for (const ProductTiles& tiles : all) regret.push_back(cost(tiles, extents, size.dtype, unit));
    const double best = std::ranges::min(regret);
    for (double& value : regret) value /= best;
  }

  // plans[n] is the cheapest way to cover the first n samples, with one more range allowed in each round.
  struct Cover {
    double regret = INFINITY;
    std::vector<std::pair<std::size_t, std::size_t>> ranges{};  // The end of each, and its candidate.
  };
  constexpr double kRegretPerVariant = 0.3;
  std::vector<Cover> plans(samples.size() + 1);
  plans[0].regret = 0;
  for (int round = 0; round < kMaxVariants; ++round) {
    for (std::size_t end = samples.size(); end > 0; --end) {
      std::vector<double> sums(all.size(), kRegretPerVariant);
      for (std::size_t start = end; start-- > 0;) {
        std::ranges::transform(sums, regrets[start], sums.begin(), std::plus());
        const auto best = std::ranges::min_element(sums);
        if (plans[start].regret + *best >= plans[end].regret) continue;
        plans[end] = {plans[start].regret + *best, plans[start].ranges};
        plans[end].ranges.emplace_back(end, best - sums.begin());
      }
    }
  }

  std::vector<GuardedTiles> chosen;
  for (const auto& [end, candidate] : plans.back().ranges) {
    chosen.push_back({all[candidate], {}});
    if (end < samples.size()) chosen.back().guards = {(samples[end - 1] + samples[end]) / 2 - work};
  }
  return chosen;
}

}  // namespace treadle::schedule
