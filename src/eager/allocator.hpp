#pragma once

#include <map>
#include <treadle/aten.hpp>

#include "runtime/queue.hpp"

namespace treadle::aten {

/// Keeps released blocks for later requests of their size class. There is one queue, so a block can be used
/// again at once. Each is a whole buffer, since WebGPU cannot read one part of a buffer and write another.
class Allocator {
 public:
  Allocator(drivers::Device& device, runtime::Queue& queue, int64_t most_bytes)
      : device_(device), queue_(queue), most_bytes_(most_bytes) {}

  Block* allocate(int64_t bytes);
  void release(Block* block);
  Block& find(std::uintptr_t address);
  void empty_cache();
  MemoryStatistics statistics();
  void reset_peaks();

  /// Called before buffers go back to the driver.
  std::function<void()> before_freeing;

 private:
  struct Owned : Block {
    std::unique_ptr<drivers::Buffer> owner;
  };

  Block* take_cached(int64_t bytes);

  drivers::Device& device_;
  runtime::Queue& queue_;
  int64_t most_bytes_;
  std::mutex mutex_;
  std::map<std::uintptr_t, Owned> blocks_;
  /// By size, each as a heap with the lowest address on top. So the same requests get the same blocks,
  /// whatever the order of releases was, and recordings can be used again.
  std::map<int64_t, std::vector<Block*>> cached_;
  std::uintptr_t next_address_ = std::uintptr_t{1} << 60;
  MemoryStatistics statistics_;
};

}  // namespace treadle::aten
