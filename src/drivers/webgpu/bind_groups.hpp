#pragma once

#include <map>
#include <mutex>

#include "drivers/webgpu/library.hpp"

namespace treadle::drivers::webgpu {

using BindGroup = std::shared_ptr<std::remove_pointer_t<WGPUBindGroup>>;

/// The bind groups of recent batches. Making one costs more than all else in a launch, and eager programs
/// come back to the same memory.
class BindGroups {
 public:
  BindGroup find(const Pipeline* pipeline, std::span<const Binding> bindings,
                 const std::function<BindGroup()>& create) {
    std::vector key{reinterpret_cast<int64_t>(pipeline)};
    key.reserve(1 + 3 * bindings.size());
    for (const Binding& binding : bindings)
      key.insert(key.end(), {reinterpret_cast<int64_t>(binding.buffer), binding.offset, binding.bytes});
    const std::scoped_lock lock(mutex_);
    if (const auto found = groups_.find(key); found != groups_.end()) return found->second;
    if (groups_.size() == kMost) groups_.clear();
    return groups_.emplace(std::move(key), create()).first->second;
  }

  /// A member of what keys name. When that goes, so do the groups, which would keep its memory.
  struct Mention {
    ~Mention() {
      if (!of) return;
      const std::scoped_lock lock(of->mutex_);
      of->groups_.clear();
    }
    std::shared_ptr<BindGroups> of;
  };

 private:
  static constexpr std::size_t kMost = 4096;
  std::mutex mutex_;
  std::map<std::vector<int64_t>, BindGroup> groups_;
};

}  // namespace treadle::drivers::webgpu
