#include "runtime/resources.hpp"

#include "base/log.hpp"
#include "base/parallel.hpp"
#include "runtime/disk_cache.hpp"

namespace treadle::runtime {

Place Resources::allocate(int64_t bytes) {
  const int64_t size = padded(bytes);
  auto buffer = device().allocate(size);
  ++counts.allocations;
  *held_bytes_ += size;
  const auto release = [held = held_bytes_, size](drivers::Buffer* released) {
    *held -= size;
    delete released;
  };
  return {{buffer.release(), release}};
}

Statistics Resources::statistics() const {
  Statistics all = counts;
  all.device_bytes = *held_bytes_;
  return all;
}

std::vector<Place> Resources::upload(const std::vector<Bytes>& contents) {
  constexpr int64_t kSharedBufferBytes = int64_t{64} << 20;
  constexpr int64_t kAlignment = 256;
  std::vector<std::string> digests(contents.size());
  parallel_for(contents.size(), [&](std::size_t i) { digests[i] = digest(contents[i].span()); });
  std::erase_if(constants_, [](const auto& entry) { return entry.second.first.expired(); });

  std::vector<Place> allocated;  // Keeps the new buffers alive.
  std::vector<std::size_t> waiting;
  int64_t end = 0;
  const auto flush = [&] {
    if (waiting.empty()) return;
    const auto& buffer = allocated.emplace_back(allocate(std::exchange(end, 0))).buffer;
    std::vector<drivers::Transfer> transfers;
    for (const std::size_t i : std::exchange(waiting, {})) {
      constants_[digests[i]].first = buffer;
      transfers.push_back({buffer.get(), contents[i].span(), constants_[digests[i]].second});
    }
    device().run(transfers, nullptr, {});
  };
  for (std::size_t i = 0; i < contents.size(); ++i) {
    if (constants_.contains(digests[i])) continue;
    const int64_t size = round_up(padded(static_cast<int64_t>(contents[i].size())), kAlignment);
    if (end + size > kSharedBufferBytes) flush();
    constants_[digests[i]].second = std::exchange(end, end + size);
    waiting.push_back(i);
  }
  flush();

  std::vector<Place> places;
  for (const std::string& key : digests)
    places.push_back({constants_[key].first.lock(), constants_[key].second});
  return places;
}

std::vector<Resources::PipelinePtr> Resources::compile(const std::vector<const plan::Kernel*>& kernels) {
  std::erase_if(pipelines_, [](const auto& entry) { return entry.second.expired(); });
  std::vector<PipelinePtr> pipelines;
  for (const plan::Kernel* kernel : kernels) {
    pipelines.push_back(pipelines_[kernel->code].lock());
    if (!pipelines.back()) ++counts.kernels;
  }
  parallel_for(kernels.size(), [&](std::size_t i) {
    if (pipelines[i]) return;
    const CacheEntry entry(device_, "kernels", kernels[i]->code);
    std::string cached = entry.read();
    const bool hit = !cached.empty();
    pipelines[i] = device().compile(*kernels[i], cached);
    log(Log::Timings, "{} {}", hit ? "loaded from the cache:" : "compiled:", kernels[i]->name);
    if (!hit && !cached.empty()) entry.write(cached);
  });
  for (std::size_t i = 0; i < kernels.size(); ++i) pipelines_[kernels[i]->code] = pipelines[i];
  return pipelines;
}

}  // namespace treadle::runtime
