// A file holds the digest of its content, and then the content.
#include "runtime/disk_cache.hpp"

#include <algorithm>
#include <atomic>
#include <charconv>
#include <fstream>
#include <random>
#include <sstream>

#include "base/check.hpp"
#include "base/log.hpp"
#include "base/system.hpp"
#include "treadle/treadle.hpp"

namespace treadle {
namespace {

namespace fs = std::filesystem;

std::string digest_of(std::string_view text) { return digest(std::as_bytes(std::span(text))); }

int64_t cache_limit() {
  const std::string text = setting("TREADLE_CACHE_MB");
  std::uint32_t mebibytes = 4096;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), mebibytes);
  check(text.empty() || (error == std::errc() && *end == '\0'),
        "TREADLE_CACHE_MB must be a whole number of mebibytes, not '{}'", text);
  return int64_t{mebibytes} << 20;
}

/// Other processes add and remove files meanwhile, so an error only ends the listing.
std::vector<fs::path> children_of(const fs::path& folder) {
  std::vector<fs::path> children;
  std::error_code error;
  for (fs::directory_iterator at(folder, error); at != fs::directory_iterator(); at.increment(error))
    children.push_back(at->path());
  return children;
}

int64_t bytes_in(const fs::path& path) {
  std::error_code error;
  if (fs::is_symlink(path, error)) return 0;
  const auto size = static_cast<int64_t>(fs::file_size(path, error));
  int64_t total = error ? 0 : round_up(size, 4096);
  for (const fs::path& child : children_of(path)) total += bytes_in(child);
  return total;
}

/// A user may keep other files in the folder.
bool is_entry(const fs::path& path) {
  const std::string name = path.stem();
  return name.size() == digest_of("").size() &&
         name.find_first_not_of("0123456789abcdef") == std::string::npos;
}

}  // namespace

std::optional<fs::path> cache_path(std::string_view kind, std::string_view key) {
  static const FileVersion build(system::own_file());
  for (const auto& [variable, below] :
       {std::pair("TREADLE_CACHE", ""), {"XDG_CACHE_HOME", "treadle"}, {"HOME", ".cache/treadle"}}) {
    if (const fs::path base = setting(variable); !base.empty() && cache_limit() > 0)
      return base / below / kind / digest_of(format("{} {}", join(build.state), key));
  }
  return std::nullopt;
}

void trim_cache() {
  std::vector<std::pair<fs::file_time_type, fs::path>> entries;
  std::error_code ignored;
  for (const char* kind : {"kernels", "models", "tuning"}) {
    for (const fs::path& path : children_of(cache_path(kind, "").value_or("").parent_path())) {
      if (is_entry(path)) entries.emplace_back(fs::last_write_time(path, ignored), path);
    }
  }
  std::ranges::sort(entries, std::greater());
  int64_t room = cache_limit();
  for (const auto& [used, path] : entries) {
    if (const int64_t bytes = bytes_in(path); bytes <= room) {
      room -= bytes;
    } else {
      fs::remove_all(path, ignored);
    }
  }
}

namespace runtime {

CacheEntry::CacheEntry(const OpenDevice& device, std::string_view kind, std::string_view key) {
  const drivers::Adapter& adapter = device.adapter;
  path_ =
      cache_path(kind, format("{} {} {} {}", adapter.info.driver, adapter.info.name, adapter.version, key))
          .value_or("");
}

std::string CacheEntry::read() const {
  std::ostringstream file;
  file << std::ifstream(path_, std::ios::binary).rdbuf();
  const std::string entry = file.str();
  std::string content = entry.substr(std::min(entry.size(), digest_of("").size()));
  if (!entry.starts_with(digest_of(content))) return "";
  std::error_code ignored;
  fs::last_write_time(path_, fs::file_time_type::clock::now(), ignored);
  return content;
}

void CacheEntry::write(const std::string& content) const {
  if (path_.empty()) return;
  std::error_code ignored;
  fs::create_directories(path_.parent_path(), ignored);
  const fs::path partial = format("{}.{}", path_.string(), std::random_device()());
  if (std::ofstream(partial, std::ios::binary) << digest_of(content) << content << std::flush)
    fs::rename(partial, path_, ignored);
  fs::remove(partial, ignored);

  // Listing the cache takes long, so a process trims at its first write, and then after each sixteenth of the
  // limit.
  static std::atomic<int64_t> until_trimmed = 0;
  until_trimmed -= round_up(std::ssize(content), 4096);
  if (until_trimmed >= 0) return;
  until_trimmed = cache_limit() / 16;
  trim_cache();
}

}  // namespace runtime
}  // namespace treadle
