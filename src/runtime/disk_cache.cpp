// A file holds the digest of its content, and then the content.
#include "runtime/disk_cache.hpp"

#include <fstream>
#include <random>
#include <sstream>

#include "base/log.hpp"
#include "treadle/treadle.hpp"

std::optional<std::filesystem::path> treadle::cache_folder() {
  for (const auto& [variable, below] :
       {std::pair("TREADLE_CACHE", ""), {"XDG_CACHE_HOME", "treadle"}, {"HOME", ".cache/treadle"}}) {
    if (const std::filesystem::path base = setting(variable); !base.empty()) return base / below;
  }
  return std::nullopt;
}

namespace treadle::runtime {
namespace {

namespace fs = std::filesystem;

std::string digest_of(std::string_view text) { return digest(std::as_bytes(std::span(text))); }

}  // namespace

CacheEntry::CacheEntry(const OpenDevice& device, std::string_view kind, std::string_view key) {
  const drivers::Adapter& adapter = device.adapter;
  if (const auto folder = cache_folder())
    path_ = *folder / kind /
            digest_of(format("{} {} {} {}", adapter.info.driver, adapter.info.name, adapter.version, key));
}

std::string CacheEntry::read() const {
  std::ostringstream file;
  file << std::ifstream(path_, std::ios::binary).rdbuf();
  const std::string entry = file.str();
  const std::string content = entry.substr(std::min(entry.size(), digest_of("").size()));
  return entry.starts_with(digest_of(content)) ? content : "";
}

void CacheEntry::write(const std::string& content) const {
  if (path_.empty()) return;
  std::error_code ignored;
  fs::create_directories(path_.parent_path(), ignored);
  const fs::path partial = format("{}.{}", path_.string(), std::random_device()());
  std::ofstream(partial, std::ios::binary) << digest_of(content) << content;
  fs::rename(partial, path_, ignored);
  fs::remove(partial, ignored);
}

}  // namespace treadle::runtime
