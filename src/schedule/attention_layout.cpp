#include "schedule/attention_layout.hpp"

#include <algorithm>

#include "kernel/tile/row_access.hpp"

namespace treadle::schedule {
namespace {

using kernel::MatrixUnit;
using kernel::SharedTile;
using kernel::Tiling;

constexpr int64_t kMaxWidth = 256;

/// Rows and columns of scores, in fragments; the units down and across; and the stages.
struct Pattern {
  Tiling tiling;
  int stages = 1;
};

std::vector<Pattern> patterns_for(const MatrixUnit& unit, int depth) {
  switch (unit.kind) {
    case MatrixUnit::Kind::Thread:
      return {{{16, 16, 8, 16}}, {{16, 8, 16, 8}}, {{8, 16, 8, 16}}, {{8, 8, 8, 8}},
              {{4, 16, 4, 16}},  {{4, 8, 4, 8}},   {{4, 4, 4, 4}}};
    case MatrixUnit::Kind::Cooperative:
      return {{{4, 4, 4, 1}}, {{4, 2, 4, 1}}, {{2, 4, 2, 2}}, {{2, 2, 2, 2}}, {{1, 4, 1, 4}}, {{1, 2, 1, 2}}};
    case MatrixUnit::Kind::Warp:
      return {{{4, 4, 4, 1}, 2}, {{4, 2, 4, 1}, 2}, {{2, 4, 2, 1}, 2}, {{2, 2, 2, 1}, 2}};
    default:
      if (depth <= 64) return {{{4, 8, 4, 1}, 2}, {{4, 4, 4, 1}, 2}, {{8, 8, 8, 1}, 2}, {{8, 4, 8, 1}, 2}};
      return {{{8, 4, 8, 1}, 2}, {{8, 8, 8, 1}, 2}, {{4, 4, 4, 1}, 2}, {{4, 8, 4, 1}, 2}};
  }
}

int chunks_of(const std::vector<SharedTile>& tiles) {
  int chunks = 0;
  for (const SharedTile& tile : tiles) chunks += tile.chunks();
  return chunks;
}

int padded_width(graph::Value x, int multiple) {
  return round_up(static_cast<int>(x->shape.back().constant()), multiple);
}

}  // namespace

int AttentionLayout::exchange_start(const Sym& steps) const {
  return chunks_of(queries) + pipeline.stages_for(steps) * chunks_of(streams);
}

int AttentionLayout::bytes(const Sym& steps) const {
  return std::max((exchange_start(steps) + row_access_chunks(*unit, scores).value()) * kernel::kChunkBytes,
                  output.band_tile(*unit).bytes());
}

std::vector<AttentionLayout> attention_layouts(const kernel::Capabilities& capabilities, graph::Value node) {
  constexpr int kReserved = 1024;  // For signals, and for combining across threads.
  const graph::AttentionParts parts = graph::parts_of(node);
  const graph::Value keys = parts.products[0].keys;
  std::vector<AttentionLayout> fitting;
  for (const graph::Value x : std::span(node->inputs).subspan(graph::AttentionParts::kExpressions)) {
    if (!x->shape.back().is_constant() || x->shape.back().constant() > kMaxWidth) return fitting;
  }
  for (const auto& unit : kernel::matrix_units(capabilities, keys->dtype)) {
    const int depth = padded_width(keys, unit->width_multiple());
    if (unit->kind == MatrixUnit::Kind::Warpgroup && depth * 3 > keys->shape.back().constant() * 4) continue;
    for (auto [scores, stages] : patterns_for(*unit, depth)) {
      scores.rows *= unit->edge;
      scores.columns *= unit->edge;
      // Factors take the registers that a wide tile needs.
      if (scores.columns > 64 && parts.has_factors()) continue;
      const bool asynchronous = capabilities.async_copies && stages > 1;
      AttentionLayout layout{unit, {asynchronous ? stages : 1, asynchronous}, scores, scores};
      for (const auto& product : parts.products) {
        const int width = padded_width(product.keys, unit->width_multiple());
        layout.queries.push_back(unit->operand_tile(scores.rows, width, true).tile);
        layout.streams.push_back(unit->operand_tile(scores.columns, width, true).tile);
      }
      if (parts.values) {
        layout.output.columns =
            padded_width(parts.values, std::max(scores.units_across * unit->edge, unit->width_multiple()));
        layout.streams.push_back(unit->operand_tile(layout.output.columns, scores.columns, false).tile);
      }
      if (row_access_chunks(*unit, scores) && scores.threads(*unit) <= kernel::Capabilities::kMaxThreads &&
          layout.bytes(stages) + kReserved <= capabilities.shared_bytes) {
        fitting.push_back(layout);
      }
    }
  }
  return fitting;
}

bool attention_fits(const kernel::Capabilities& capabilities, graph::Value node) {
  constexpr int64_t kMostStoredBytes = int64_t{512} << 20;
  if (has_single_query(node)) return true;
  const std::vector<AttentionLayout> fitting = attention_layouts(capabilities, node);
  if (fitting.empty()) return false;
  // Each gradient computes the scores again. With no matrix hardware, that pays only by the memory it saves.
  const graph::AttentionParts parts = graph::parts_of(node);
  const bool is_gradient = parts.products.size() > 1 || !parts.normalizes || !parts.values;
  return !is_gradient || fitting[0].unit->kind != MatrixUnit::Kind::Thread ||
         estimate(parts.logits->bytes()) > std::min(capabilities.max_binding_bytes, kMostStoredBytes);
}

}  // namespace treadle::schedule
