#include "file/container.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>

#include "base/check.hpp"
#include "base/parallel.hpp"

namespace treadle::file {
namespace {

constexpr std::array<char, 8> kSignature{'\x89', 'T', 'R', 'E', 'A', 'D', 'L', 'E'};
constexpr std::uint64_t kVersion = 1;
constexpr std::size_t kAlignment = 256;
constexpr std::uint64_t kMostManifestBytes = 64 << 20;

struct Header {
  std::array<char, 8> signature;
  std::uint64_t version;
  std::uint64_t manifest_bytes;
  std::uint64_t manifest_checksum;
};
static_assert(std::endian::native == std::endian::little);

/// The zeros that follow a blob of this size.
Bytes padding_for(std::size_t size) {
  static const Bytes kZeros = Bytes::copy_of(std::array<std::byte, kAlignment>{});
  return kZeros.slice(0, round_up(size, kAlignment) - size);
}

std::uint64_t checksum(std::initializer_list<Bytes> parts) {
  XXH64_state_t state;
  XXH64_reset(&state, 0);
  for (const Bytes& part : parts) XXH64_update(&state, part.data(), part.size());
  return XXH64_digest(&state);
}

}  // namespace

bool has_signature(std::span<const std::byte> bytes) {
  return !bytes.empty() &&
         std::memcmp(bytes.data(), kSignature.data(), std::min(bytes.size(), kSignature.size())) == 0;
}

std::size_t BlobWriter::add(const Bytes& content, Section section) {
  const std::pair<const std::byte*, std::size_t> address(content.data(), content.size());
  if (const auto found = by_address_.find(address); found != by_address_.end()) return found->second;
  const auto [entry, is_new] = by_digest_.try_emplace(
      format("{} {}", std::to_underlying(section), digest(content.span())), blobs_.size());
  if (is_new) {
    by_address_[address] = blobs_.size();
    blobs_.emplace_back(content, section);
  }
  return entry->second;
}

std::vector<Bytes> BlobWriter::finish(Json manifest) const {
  std::vector<std::uint64_t> checksums(blobs_.size());
  parallel_for(blobs_.size(), [&](std::size_t i) {
    checksums[i] = checksum({blobs_[i].first, padding_for(blobs_[i].first.size())});
  });
  std::vector<Bytes> pieces(2);
  Json& table = manifest["blobs"] = Json::array();
  for (const Section section : {Section::Documents, Section::Code, Section::Data}) {
    for (std::size_t i = 0; i < blobs_.size(); ++i) {
      const Bytes& blob = blobs_[i].first;
      if (blobs_[i].second != section) continue;
      table.push_back({{"number", i}, {"bytes", blob.size()}, {"checksum", format("{:016x}", checksums[i])}});
      pieces.append_range(std::array{blob, padding_for(blob.size())});
    }
  }
  std::string text = manifest.dump();
  text.resize(round_up(sizeof(Header) + text.size(), kAlignment) - sizeof(Header), ' ');
  pieces[1] = Bytes::copy_of(std::as_bytes(std::span(text)));
  const Header header{kSignature, kVersion, text.size(), checksum({pieces[1]})};
  pieces[0] = Bytes::copy_of(std::as_bytes(std::span(&header, 1)));
  return pieces;
}

std::vector<Bytes> read_blobs(const Bytes& file, Json& manifest) {
  std::size_t at = 0;
  const auto take = [&](std::size_t size) {
    check(size <= file.size() - at, "the file is truncated: it ends after {} bytes", file.size());
    return file.slice(std::exchange(at, at + size), size);
  };
  check(has_signature(file.span()), "it is not a .treadle file");
  Header header{};
  std::memcpy(&header, take(sizeof(Header)).data(), sizeof(Header));
  check<UnsupportedError>(header.version <= kVersion,
                          "the file has format version {}, and this Treadle reads up to {}; use a newer one",
                          header.version, kVersion);
  check(header.version > 0 && header.manifest_bytes <= kMostManifestBytes,
        "the file is corrupted: its header is not valid");
  const Bytes text = take(header.manifest_bytes);
  check(checksum({text}) == header.manifest_checksum,
        "the file is corrupted: its manifest fails its checksum");
  manifest = Json::parse(text.span());

  const auto& table = manifest.at("blobs").get_ref<const Json::array_t&>();
  const auto count = [](const Json& entry, const char* name) {
    return entry.at(name).get_ref<const Json::number_unsigned_t&>();
  };
  std::vector<Bytes> blobs(table.size());
  std::vector<std::pair<Bytes, Bytes>> stored;
  for (const Json& entry : table) {
    check(count(entry, "number") < blobs.size(), "the file is corrupted: a blob's number is too large");
    const Bytes& blob = blobs[count(entry, "number")] = take(count(entry, "bytes"));
    stored.emplace_back(blob, take(padding_for(blob.size()).size()));
  }
  check(at == file.size(), "the file is corrupted: {} bytes follow its end", file.size() - at);
  parallel_for(table.size(), [&](std::size_t i) {
    const auto& [blob, padding] = stored[i];
    check(table[i].at("checksum") == format("{:016x}", checksum({blob, padding})),
          "the file is corrupted: the {} bytes from {} fail their checksum", blob.size(),
          blob.data() - file.data());
  });
  return blobs;
}

}  // namespace treadle::file
