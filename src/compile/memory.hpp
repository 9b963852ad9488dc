#pragma once

#include <set>

#include "plan/plan.hpp"

namespace treadle {

/// Shares buffers among tensors whose lifetimes do not overlap. The tensors of one launch are all alive at
/// once, so they lie in different buffers, as WebGPU needs of what is read and what is written.
class BufferPool {
 public:
  explicit BufferPool(std::vector<plan::Buffer>& buffers) : buffers_(buffers) {}

  /// The free buffer that wastes least, or a new one.
  int acquire(const Sym& bytes) {
    const int64_t wanted = estimate(bytes);
    auto found = free_.lower_bound({wanted, 0});
    if (found == free_.end() && !free_.empty()) --found;
    int buffer = static_cast<int>(buffers_.size());
    if (found == free_.end()) {
      buffers_.emplace_back();
    } else {
      buffer = free_.extract(found).value().second;
    }
    sizes_[buffer] = std::max(sizes_[buffer], wanted);
    return buffer;
  }

  void release(int buffer) { free_.emplace(sizes_.at(buffer), buffer); }

 private:
  std::vector<plan::Buffer>& buffers_;
  std::map<int, int64_t> sizes_;
  std::set<std::pair<int64_t, int>> free_;
};

}  // namespace treadle
