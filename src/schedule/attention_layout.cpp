#include "schedule/attention_layout.hpp"

#include <algorithm>
#include <bit>

#include "kernel/tile/row_access.hpp"

namespace treadle::schedule {
namespace {

using kernel::MatrixUnit;
using kernel::SharedTile;
using kernel::Tiling;

constexpr int64_t kMaxWidth = 256;

/// Rows and columns of scores, in fragments; the units down and across; the stages; and the depth of a
/// slab, if the products go by slabs.
struct Pattern {
  Tiling tiling;
  int stages = 1;
  int slab = 0;
};

std::vector<Pattern> patterns_for_threads(int depth) {
  if (depth <= 32) {
    return {{{16, 16, 8, 16}}, {{16, 8, 16, 8}}, {{8, 16, 8, 16}}, {{8, 8, 8, 8}},
            {{4, 16, 4, 16}},  {{4, 8, 4, 8}},   {{4, 4, 4, 4}}};
  }
  std::vector<Pattern> patterns;
  // Whole tiles that are wider would leave a core room for only one workgroup.
  if (depth <= 96) patterns.push_back({{16, 16, 8, 16}});
  // The last fits any width in any device.
  patterns.insert(patterns.end(), {{{8, 16, 8, 16}, 1, 32},
                                   {{8, 16, 4, 16}, 1, 8},
                                   {{4, 16, 4, 16}, 1, 32},
                                   {{4, 16, 4, 16}, 1, 16},
                                   {{4, 16, 2, 16}, 1, 16}});
  return patterns;
}

std::vector<Pattern> patterns_for(const MatrixUnit& unit, int depth) {
  switch (unit.kind) {
    case MatrixUnit::Kind::Thread: return patterns_for_threads(depth);
    case MatrixUnit::Kind::Cooperative:
      if (depth > 128) return {{{4, 4, 2, 2}, 1, 64}, {{2, 4, 2, 2}, 1, 64}, {{1, 4, 1, 4}, 1, 64}};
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

/// A slab of values takes no more room than one of queries and keys. A block has at least two, so that their
/// loop ends with a barrier.
int keys_in_slab(const AttentionLayout& layout, int slab) {
  const int room = slab * (layout.scores.rows + layout.scores.columns) / layout.output.columns;
  return std::clamp(static_cast<int>(std::bit_floor<unsigned>(room)), layout.unit->edge,
                    layout.scores.columns / 2);
}

}  // namespace

int AttentionLayout::exchange_start(const Sym& steps) const {
  if (!in_slabs) return chunks_of(queries) + pipeline.stages_for(steps) * chunks_of(streams);
  return std::max(queries[0].chunks() + streams[0].chunks(), streams.back().chunks());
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
    for (auto [scores, stages, slab] : patterns_for(*unit, depth)) {
      scores.rows *= unit->edge;
      scores.columns *= unit->edge;
      // Factors take the registers that a wide tile needs.
      if (scores.columns > 64 && parts.has_factors()) continue;
      const bool asynchronous = capabilities.async_copies && stages > 1;
      AttentionLayout layout{unit, {asynchronous ? stages : 1, asynchronous}, scores, scores, slab > 0};
      for (const auto& product : parts.products) {
        const int width = slab > 0 ? slab : padded_width(product.keys, unit->width_multiple());
        layout.queries.push_back(unit->operand_tile(scores.rows, width, true).tile);
        layout.streams.push_back(unit->operand_tile(scores.columns, width, true).tile);
      }
      if (parts.values) {
        layout.output.columns =
            padded_width(parts.values, std::max(scores.units_across * unit->edge, unit->width_multiple()));
        const int lines = slab > 0 ? keys_in_slab(layout, slab) : scores.columns;
        layout.streams.push_back(unit->operand_tile(layout.output.columns, lines, false).tile);
      }
      if (row_access_chunks(*unit, scores) && scores.threads(*unit) <= kernel::Capabilities::kMaxThreads &&
          layout.bytes(stages) + kReserved <= capabilities.shared_bytes) {
        fitting.push_back(layout);
      }
    }
  }
  if (!fitting.empty() || capabilities.matrix == 0) return fitting;
  // A file's graph has the attention that fits the least device, which has no matrix hardware.
  kernel::Capabilities plain = capabilities;
  plain.matrix = 0;
  return attention_layouts(plain, node);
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
