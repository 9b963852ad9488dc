#include "runtime/resources.hpp"

#include "base/parallel.hpp"
#include "runtime/kernel_cache.hpp"

namespace treadle::runtime {

Resources::BufferPtr Resources::allocate(int64_t bytes) {
  const int64_t size = padded(bytes);
  auto buffer = device().allocate(size);
  ++statistics.allocations;
  statistics.device_bytes += size;
  return {buffer.release(), [this, size](drivers::Buffer* released) {
            statistics.device_bytes -= size;
            delete released;
          }};
}

std::vector<Resources::BufferPtr> Resources::upload(const std::vector<Bytes>& contents) {
  std::vector<std::string> digests(contents.size());
  parallel_for(contents.size(), [&](std::size_t i) { digests[i] = digest(contents[i].span()); });
  std::erase_if(constants_, [](const auto& entry) { return entry.second.expired(); });
  std::vector<BufferPtr> buffers;
  std::vector<drivers::Transfer> transfers;
  for (std::size_t i = 0; i < contents.size(); ++i) {
    BufferPtr& buffer = buffers.emplace_back(constants_[digests[i]].lock());
    if (buffer) continue;
    constants_[digests[i]] = buffer = allocate(static_cast<int64_t>(contents[i].size()));
    transfers.push_back({buffer.get(), contents[i].span()});
  }
  if (!transfers.empty()) device().run(transfers, nullptr, {});
  return buffers;
}

std::vector<Resources::PipelinePtr> Resources::compile(const std::vector<const plan::Kernel*>& kernels) {
  std::erase_if(pipelines_, [](const auto& entry) { return entry.second.expired(); });
  std::vector<PipelinePtr> pipelines;
  for (const plan::Kernel* kernel : kernels) {
    pipelines.push_back(pipelines_[kernel->code].lock());
    if (!pipelines.back()) ++statistics.kernels;
  }
  parallel_for(kernels.size(), [&](std::size_t i) {
    if (!pipelines[i]) pipelines[i] = compile_cached(device_, *kernels[i]);
  });
  for (std::size_t i = 0; i < kernels.size(); ++i) pipelines_[kernels[i]->code] = pipelines[i];
  return pipelines;
}

}  // namespace treadle::runtime
