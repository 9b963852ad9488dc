// The outside of a .treadle file: a header, a manifest and checksummed blobs. docs/format.md describes it.
#pragma once

#include <map>
#include <nlohmann/json_fwd.hpp>
#include <vector>

#include "base/bytes.hpp"

namespace treadle::file {

using Json = nlohmann::json;

/// Blobs lie in this order, so a reader that streams knows what a weight is for before it comes.
enum class Section : std::uint8_t { Documents, Code, Data };

/// Whether the bytes begin as a .treadle file does, as far as they go.
bool has_signature(std::span<const std::byte> bytes);

class BlobWriter {
 public:
  /// The blob's number. Equal contents share one.
  std::size_t add(const Bytes& content, Section section);
  /// The whole file, in pieces.
  std::vector<Bytes> finish(Json manifest) const;

 private:
  std::vector<std::pair<Bytes, Section>> blobs_;
  std::map<std::string, std::size_t> by_digest_;
  std::map<std::pair<const std::byte*, std::size_t>, std::size_t> by_address_;
};

/// Checks every byte, and gives the blobs, which refer to `file`.
std::vector<Bytes> read_blobs(const Bytes& file, Json& manifest);

}  // namespace treadle::file
