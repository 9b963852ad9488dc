#include "schedule/tile_choice.hpp"

#include <algorithm>
#include <cmath>

#include "schedule/tile_cost.hpp"

namespace treadle::schedule {
namespace {

using kernel::MatrixUnit;

constexpr int kSignalBytes = 1024;

/// A tiling in fragments, so that it serves any fragment size.
struct Pattern {
  int unit_rows;
  int unit_columns;
  int units_down;
  int units_across;
  int slices;
  int depth;
  int stages = 3;  // If copies are asynchronous.
};

std::vector<Pattern> patterns_for(const MatrixUnit& unit) {
  // clang-format off
  switch (unit.kind) {
    case MatrixUnit::Kind::Thread:
      return {{2, 2, 16, 16, 1, 8}, {2, 1, 16, 16, 1, 8}, {2, 2, 8, 8, 4, 16}, {1, 1, 8, 16, 2, 16}, {1, 1, 16, 8, 1, 4},
              {1, 1, 8, 8, 2, 8}, {1, 1, 8, 8, 4, 16}, {1, 1, 4, 8, 8, 32}};
    case MatrixUnit::Kind::Cooperative:
      return {{4, 4, 2, 4, 1, 3}, {4, 2, 2, 8, 1, 2}, {4, 3, 2, 4, 1, 4}, {2, 2, 4, 4, 1, 4}, {2, 2, 4, 2, 1, 4},
              {2, 2, 2, 2, 2, 8}, {2, 2, 4, 1, 1, 2}, {2, 2, 1, 2, 4, 8}, {1, 2, 2, 2, 1, 4}, {2, 2, 1, 1, 8, 16},
              {1, 2, 1, 1, 8, 16}, {1, 1, 1, 1, 8, 32}};
    case MatrixUnit::Kind::Warp:
      return {{4, 4, 2, 4, 1, 2}, {4, 2, 2, 4, 1, 2}, {2, 2, 4, 2, 1, 4}, {2, 2, 2, 2, 1, 4}, {2, 2, 2, 2, 2, 8, 4},
              {2, 2, 4, 1, 1, 2}, {2, 2, 1, 2, 4, 8, 4}, {1, 1, 2, 2, 1, 4, 4}, {1, 2, 1, 1, 8, 16, 4}};
    default:
      return {{1, 16, 8, 1, 1, 4, 4}, {1, 12, 8, 1, 1, 4, 5}, {1, 4, 8, 1, 1, 4, 3}, {1, 4, 8, 1, 1, 4, 4},
              {1, 8, 4, 1, 1, 4, 4}, {1, 4, 4, 2, 1, 8, 4}, {1, 4, 4, 1, 1, 4, 4}, {1, 4, 4, 1, 1, 4, 8},
              {1, 4, 4, 1, 1, 8, 6}};
  }
  // clang-format on
}

std::vector<ProductTiles> candidates(const ProductSize& size, const kernel::Capabilities& capabilities) {
  std::vector<ProductTiles> all;
  for (const auto& unit : kernel::matrix_units(capabilities, size.dtype)) {
    const bool asynchronous = capabilities.async_copies && unit->operand == size.dtype;
    for (const Pattern& p : patterns_for(*unit)) {
      ProductTiles tiles{
          unit,
          {p.unit_rows * p.units_down * unit->edge, p.unit_columns * p.units_across * unit->edge,
           p.units_down, p.units_across, p.slices},
          p.depth * unit->edge,
          {asynchronous ? p.stages : 2, asynchronous}};
      tiles.stage_bytes =
          unit->operand_tile(tiles.tiling.rows, tiles.depth, size.along_depth[0]).tile.bytes() +
          unit->operand_tile(tiles.tiling.columns, tiles.depth, size.along_depth[1]).tile.bytes();
      const int room = capabilities.shared_bytes - (asynchronous ? kSignalBytes : 0);
      int& stages = tiles.pipeline.stages;
      while (stages > 0 && tiles.shared_bytes(stages) > room) --stages;
      if (stages < (asynchronous ? 2 : 1) || tiles.tiling.threads(*unit) > capabilities.max_threads) continue;
      tiles.pipeline.overlapped = unit->kind == MatrixUnit::Kind::Warpgroup && stages > 3;
      for (const int splits : {1, 2, 3, 4, 6, 8, 12, 16, 32, 64}) {
        tiles.splits = splits;
        if (splits == 1 || !proves_less(size.depth, tiles.depth * splits)) all.push_back(tiles);
      }
    }
  }
  return all;
}

/// A small result whose dynamic depth turns out long, as a weight's gradient may, must split that depth.
std::vector<Choices::Guarded> for_long_sums(const std::vector<ProductTiles>& all, const ProductSize& size,
                                            int cores) {
  constexpr int64_t kLongDepth = 4096;
  std::vector<Choices::Guarded> chosen;
  if (size.depth.is_constant() || proves_less(size.depth, kLongDepth)) return chosen;
  ProductSize deep = size;
  deep.depth = 4 * kLongDepth;
  for (const auto& [most, scale] : {std::pair(1 << 16, 16), {1 << 21, 128}}) {
    const Sym room = most - size.batches * size.rows * size.columns;
    if (proves_less(room, 0)) continue;
    const auto best = std::ranges::min_element(
        all, {}, [&](const ProductTiles& tiles) { return expected_time(tiles, deep, scale, cores); });
    if (best->splits > 1)
      chosen.push_back({static_cast<std::size_t>(best - all.begin()), {size.depth - kLongDepth, room}});
    if (proves_nonnegative(room)) break;
  }
  return chosen;
}

}  // namespace

TileChoices choose_tiles(const ProductSize& size, const kernel::Capabilities& capabilities) {
  std::vector<ProductTiles> all = candidates(size, capabilities);
  std::ranges::stable_sort(all, {}, [&](const ProductTiles& tiles) {
    return expected_time(tiles, size, kTypicalSize, capabilities.cores);
  });
  const Sym work = size.batches * size.rows * size.columns;

  // Samples of growing work, and how much slower than the best each candidate is on each.
  std::vector<int64_t> samples;
  std::vector<std::vector<double>> regrets;
  constexpr int64_t kLargestSample = int64_t{1} << 26;
  for (int64_t scale = 1; scale < 65536 && (samples.empty() || samples.back() < kLargestSample);
       scale += (scale + 2) / 3) {
    if (!samples.empty() && estimate(work, scale) <= samples.back()) continue;
    samples.push_back(estimate(work, scale));
    auto& regret = regrets.emplace_back();
    for (const ProductTiles& tiles : all)
      regret.push_back(
          expected_time(tiles, size, work.is_constant() ? kTypicalSize : scale, capabilities.cores));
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

  std::vector<Choices::Guarded> chosen = for_long_sums(all, size, capabilities.cores);
  for (const auto& [end, candidate] : plans.back().ranges) {
    chosen.push_back({candidate, {}});
    if (end < samples.size()) chosen.back().guards = {(samples[end - 1] + samples[end]) / 2 - work};
  }
  return {all, chosen};
}

}  // namespace treadle::schedule
