#pragma once

#include "runtime/devices.hpp"

namespace treadle::runtime {

/// A value on disk that holds for one build, device and driver version. The cache is disposable: an entry
/// that is missing or damaged, or that cannot be written, costs only time.
class CacheEntry {
 public:
  CacheEntry(const OpenDevice& device, std::string_view kind, std::string_view key);

  /// Empty if there is none.
  std::string read() const;
  void write(const std::string& content) const;

 private:
  std::filesystem::path path_;  // Empty if there is nowhere to keep it.
};

}  // namespace treadle::runtime
