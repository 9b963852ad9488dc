// The graphs that generation runs. They give nothing back, but write to their inputs, which are buffers that
// all plans of a model share.
#pragma once

#include "language/decoder.hpp"
#include "language/weights.hpp"

namespace treadle::language {

/// The inputs of a pass, in order. A cache for each layer's keys and values follows them, and then, unless it
/// only fills those, the logits.
enum Input : std::uint8_t { kTokens, kPositions, kCaches };

/// Caches grow in steps of this many tokens, so that each row of one starts where a binding can.
constexpr int64_t kCacheStep = 128;

/// What the host knows of a pass.
struct Extents {
  int64_t rows;
  int64_t count;  ///< Of tokens in a row.
  int64_t floor;  ///< As in ops::Context.
  int64_t span;
  int64_t capacity;

  Sizes sizes() const;
};

/// One row of any number of tokens, which follow `floor` others. It does not read the positions.
void build_prompt(graph::Graph& graph, Decoder& decoder, WeightStore& weights, bool with_logits);

/// A token for each row, at positions that are on the device. Rows are fixed unless `rows` is 0.
void build_step(graph::Graph& graph, Decoder& decoder, WeightStore& weights, int64_t rows);

/// For a .treadle file. Its inputs are one row of `count` tokens, which follow `earlier` others, and caches
/// for `context` tokens. Its first output is the logits after the last token.
void build_continuation(graph::Graph& graph, Decoder& decoder, WeightStore& weights, const Sym& count,
                        const Sym& earlier, int64_t context);

struct SamplerKind {
  bool draws;
  bool top_k;
  bool top_p;

  friend auto operator<=>(const SamplerKind&, const SamplerKind&) = default;
};

/// What a sampler reads from the device. It is one tensor of I32.
struct SamplerSettings {
  float temperature;
  float top_k;
  float top_p;
  std::int32_t last_position;
  std::uint64_t seed;
};

/// Picks the next tokens and moves the positions on. Its inputs are those two, the settings and the logits.
void build_sampler(graph::Graph& graph, SamplerKind kind, int64_t rows, int64_t vocabulary);

/// Zeroes its one input, which has `count` times 16 bytes.
void build_eraser(graph::Graph& graph);

}  // namespace treadle::language
