#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>

#pragma GCC visibility push(default)
namespace treadle {

/// A shared range of host memory. It is written once, right after `allocate`.
class Bytes {
 public:
  Bytes() = default;
  static Bytes allocate(std::size_t size);
  static Bytes copy_of(std::span<const std::byte> source);

  /// Memory that lasts as long as `owner`.
  static Bytes held_by(const std::shared_ptr<void>& owner, std::span<std::byte> memory);
  /// The file, which must not change while any part of it is in use.
  static Bytes map_file(const std::filesystem::path& path);

  /// A part of this range, which keeps the whole alive.
  Bytes slice(std::size_t offset, std::size_t size) const;

  std::byte* data() const { return data_.get(); }
  std::size_t size() const { return size_; }
  std::span<std::byte> span() const { return {data(), size_}; }

 private:
  std::shared_ptr<std::byte> data_;
  std::size_t size_ = 0;
};

Bytes read_file(const std::filesystem::path& path);

/// Tells a file that has been written to, which a mapping would see, from one that has been replaced.
struct FileVersion {
  explicit FileVersion(const std::filesystem::path& path);
  bool overwrites(const FileVersion& earlier) const {
    return inode == earlier.inode && state != earlier.state;
  }

  std::uint64_t inode = 0;
  std::array<std::int64_t, 3> state{};
};

/// A 128-bit hash, as 32 hexadecimal digits.
std::string digest(std::span<const std::byte> content);

template <class T>
constexpr T ceil_div(T value, std::type_identity_t<T> divisor) {
  return (value + divisor - 1) / divisor;
}

template <class T>
constexpr T round_up(T value, std::type_identity_t<T> multiple) {
  return ceil_div(value, multiple) * multiple;
}

/// The least power of two that is `at_least`, unless that is more than `most`, which is one too.
constexpr int next_power_of_two(std::int64_t at_least, int most) {
  return static_cast<int>(
      std::bit_ceil(static_cast<std::uint64_t>(std::clamp<std::int64_t>(at_least, 1, most))));
}

}  // namespace treadle
#pragma GCC visibility pop
