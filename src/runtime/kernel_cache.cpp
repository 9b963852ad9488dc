#include "runtime/kernel_cache.hpp"

#include <fstream>
#include <random>
#include <sstream>

#include "base/log.hpp"

namespace treadle::runtime {
namespace {

namespace fs = std::filesystem;

std::string digest_of(std::string_view text) { return digest(std::as_bytes(std::span(text))); }

/// Empty if there is nowhere to keep it.
fs::path cache_folder() {
  for (const auto& [variable, below] :
       {std::pair("TREADLE_CACHE", ""), {"XDG_CACHE_HOME", "treadle"}, {"HOME", ".cache/treadle"}}) {
    if (const fs::path base = setting(variable); !base.empty()) return base / below / "kernels";
  }
  return {};
}

// An entry is the digest of its content, and then the content.

std::string read_entry(const fs::path& path) {
  std::ostringstream file;
  file << std::ifstream(path, std::ios::binary).rdbuf();
  const std::string entry = file.str();
  const std::string content = entry.substr(std::min(entry.size(), digest_of("").size()));
  return entry.starts_with(digest_of(content)) ? content : "";
}

void write_entry(const fs::path& path, const std::string& content) {
  std::error_code ignored;
  fs::create_directories(path.parent_path(), ignored);
  const fs::path partial = format("{}.{}", path.string(), std::random_device()());
  std::ofstream(partial, std::ios::binary) << digest_of(content) << content;
  fs::rename(partial, path, ignored);
}

}  // namespace

std::unique_ptr<drivers::Pipeline> compile_cached(OpenDevice& device, const plan::Kernel& kernel) {
  const fs::path folder = cache_folder();
  const fs::path path = folder / digest_of(device.adapter.info.name + device.adapter.version + kernel.code);
  std::string cached = folder.empty() ? "" : read_entry(path);
  const bool hit = !cached.empty();
  auto pipeline = device.device->compile(kernel, cached);
  log(Log::Timings, "{} {}", hit ? "loaded from the cache:" : "compiled:", kernel.name);
  if (!hit && !cached.empty() && !folder.empty()) write_entry(path, cached);
  return pipeline;
}

}  // namespace treadle::runtime
