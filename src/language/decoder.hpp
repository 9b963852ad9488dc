#pragma once

#include <filesystem>
#include <memory>
#include <treadle/language.hpp>

#include "ops/decoding.hpp"

namespace treadle::language {

/// One pass of some tokens through a decoder, as it is built.
struct Pass {
  graph::Graph& graph;
  ops::Value tokens;  ///< [rows, count]
  ops::Context context;
  Sym capacity;

  /// Adds a cache as an input of the graph, writes `lines` at the tokens' positions, and gives it as it then
  /// is.
  ops::Value remember(ops::Value lines) const {
    Shape shape = lines->shape;
    shape[2] = capacity;
    const ops::Value cache = graph::input(graph, "cache", lines->dtype, shape);
    const ops::Value written = graph::assign_distinct(ops::write_cache(cache, lines, context.positions));
    written_caches->push_back(written);
    return written;
  }

  graph::Values* written_caches;
};

/// A model that predicts the next token. Each of its passes has the same caches, in the same order.
class Decoder {
 public:
  virtual ~Decoder() = default;
  /// [rows, count, vocabulary]
  virtual ops::Value logits(const Pass& pass) = 0;
};

/// docs/architecture.md gives the format.
std::unique_ptr<Decoder> exported_decoder(const std::filesystem::path& path);
std::unique_ptr<Decoder> onnx_decoder(const std::filesystem::path& path);
/// Checks the options, and opens either.
std::unique_ptr<Decoder> open_decoder(const std::filesystem::path& path, const LanguageOptions& options);

}  // namespace treadle::language
