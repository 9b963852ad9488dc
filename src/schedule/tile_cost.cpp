#include "schedule/tile_cost.hpp"

#include <algorithm>
#include <cmath>

namespace treadle::schedule {
namespace {

/// Microseconds on one core. They are least-squares fits to the tuner's timings on an H100.
struct Rates {
  double multiply;
  double fragment_read;  // Also for each multiplication, at one fragment read for each fragment product.
  double operand_byte;
  double gathered;  // For each element of a side that is not a plain matrix.
  double result;    // For each element of the tile.
  double latency;   // Of a step's loads.
  double issue;     // For each element that a thread loads in a step.
  double start;
  double epilogue;  // For each element that a thread finishes.
  double join;      // The launch that joins splits.
  double partial;   // For each partial sum, over the whole device.
};

/// By kind of unit.
constexpr std::array<Rates, 4> kRates{{
    {3.7e-6, 1.7e-6, 2.6e-5, 5.0e-6, 8.1e-5, 0.19, 2.0e-3, 1.1, 0.17, 5.8, 1.1e-6},
    {2.7e-7, 4.0e-8, 2.0e-5, 3.6e-6, 5.1e-5, 0.38, 8.2e-4, 1.2, 0.027, 3.4, 2.4e-6},
    {4.9e-7, 4.8e-8, 1.7e-5, 3.2e-6, 6.3e-5, 0.53, 1.4e-3, 1.5, 0.0069, 3.8, 4.1e-6},
    {1.2e-7, 9.8e-9, 6.4e-6, 1.1e-5, 1.0e-4, 0.52, 2.9e-4, 1.0, 0.0025, 4.3, 1.8e-6},
}};

constexpr double kRegistersPerCore = 65536;
constexpr double kSharedBytesPerCore = 228e3;

}  // namespace

double expected_time(const ProductTiles& tiles, const ProductSize& size, int64_t typical, int cores) {
  const auto number = [&](const Sym& value) {
    return static_cast<double>(std::max<int64_t>(estimate(value, typical), 1));
  };
  const kernel::Tiling& t = tiles.tiling;
  const Rates& rate = kRates[static_cast<std::size_t>(tiles.unit->kind)];
  const bool asynchronous = tiles.pipeline.asynchronous;
  const double threads = t.threads(*tiles.unit);
  const double area = t.rows * t.columns;
  const double loaded = (t.rows + t.columns) * tiles.depth;
  const double groups = number(size.batches) * std::ceil(number(size.rows) / t.rows) *
                        std::ceil(number(size.columns) / t.columns) * tiles.splits;
  const auto steps = static_cast<int64_t>(std::ceil(number(size.depth) / (tiles.depth * tiles.splits)));

  const double reads =
      (static_cast<double>(t.units_down) / t.rows + static_cast<double>(t.units_across) / t.columns) *
      tiles.unit->edge;
  const double work =
      area * tiles.depth * (rate.multiply + reads * rate.fragment_read) +
      loaded * size_of(size.dtype) * rate.operand_byte +
      ((size.gathers[0] ? t.rows : 0) + (size.gathers[1] ? t.columns : 0)) * tiles.depth * rate.gathered;
  const double wait = (rate.latency + loaded / threads * rate.issue) /
                      (asynchronous ? std::max(tiles.pipeline.stages_for(steps) - 1, 1) : 1);
  // Workgroups that share a core add up their work, and hide each other's waits.
  const auto together = [&](double count) {
    return count == 0
               ? 0
               : static_cast<double>(steps) * std::hypot(count * work, wait) +
                     count * area * t.slices * rate.result + rate.start + area / threads * rate.epilogue;
  };
  const double registers = area * t.slices + 48 * threads + (asynchronous ? 0 : loaded / 2);
  const double resident = std::clamp(
      std::floor(std::min(kRegistersPerCore / registers, kSharedBytesPerCore / tiles.shared_bytes(steps))),
      1.0, 8.0);
  const double each = std::ceil(groups / cores);
  const double time = std::floor(each / resident) * together(resident) + together(std::fmod(each, resident));
  return tiles.splits == 1 ? time : time + rate.join + groups * area * rate.partial;
}

}  // namespace treadle::schedule
