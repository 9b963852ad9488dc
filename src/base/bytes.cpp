#include "base/bytes.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <fstream>

#include "base/check.hpp"

namespace treadle {

Bytes Bytes::allocate(std::size_t size) {
  Bytes bytes;
  bytes.data_.reset(static_cast<std::byte*>(::operator new(size)),
                    [](void* data) { ::operator delete(data); });
  bytes.size_ = size;
  return bytes;
}

Bytes Bytes::copy_of(std::span<const std::byte> source) {
  Bytes bytes = allocate(source.size());
  std::ranges::copy(source, bytes.data());
  return bytes;
}

Bytes Bytes::held_by(const std::shared_ptr<void>& owner, std::span<std::byte> memory) {
  Bytes bytes;
  bytes.data_ = {owner, memory.data()};
  bytes.size_ = memory.size();
  return bytes;
}

Bytes Bytes::slice(std::size_t offset, std::size_t size) const {
  ensure(offset <= size_ && size <= size_ - offset, "a slice lies inside its bytes");
  Bytes part;
  part.data_ = {data_, data() + offset};
  part.size_ = size;
  return part;
}

Bytes read_file(const std::filesystem::path& path) {
  std::error_code error;
  const auto size = std::filesystem::file_size(path, error);
  check(!error, "cannot read '{}': {}", path.string(), error.message());
  Bytes bytes = Bytes::allocate(size);
  std::ifstream file(path, std::ios::binary);
  file.read(reinterpret_cast<char*>(bytes.data()), static_cast<std::streamsize>(size));
  check(file.good(), "cannot read '{}': {}", path.string(), std::generic_category().message(errno));
  return bytes;
}

std::string digest(std::span<const std::byte> content) {
  const XXH128_hash_t hash = XXH3_128bits(content.data(), content.size());
  return format("{:016x}{:016x}", hash.high64, hash.low64);
}

}  // namespace treadle
