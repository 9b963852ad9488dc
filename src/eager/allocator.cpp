#include "eager/allocator.hpp"

#include <algorithm>
#include <bit>

#include "base/check.hpp"

namespace treadle::aten {
namespace {

/// Eight classes to each doubling, so that at most an eighth is wasted.
int64_t size_class(int64_t bytes) {
  const auto step = static_cast<int64_t>(std::bit_floor(static_cast<std::uint64_t>(bytes)) / 8);
  return round_up(bytes, std::max(step, Block::kAlignment));
}

void change(MemoryStatistics::Amount& amount, int64_t by) {
  amount.current += by;
  amount.peak = std::max(amount.peak, amount.current);
}

bool lies_higher(const Block* a, const Block* b) { return a->address > b->address; }

}  // namespace

Block* Allocator::take_cached(int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  const auto found = cached_.find(bytes);
  if (found == cached_.end() || found->second.empty()) return nullptr;
  std::ranges::pop_heap(found->second, lies_higher);
  Block* block = found->second.back();
  found->second.pop_back();
  change(statistics_.allocated, bytes);
  ++block->version;
  return block;
}

Block* Allocator::allocate(int64_t wanted) {
  check<OutOfMemoryError>(wanted <= most_bytes_,
                          "out of memory: a tensor needs {} bytes, and the device's largest buffer holds {}",
                          wanted, most_bytes_);
  const int64_t bytes =
      std::min(size_class(std::max<int64_t>(wanted, 1)), round_up(most_bytes_, Block::kAlignment));
  if (Block* block = take_cached(bytes)) return block;
  std::unique_ptr<drivers::Buffer> buffer;
  try {
    buffer = device_.allocate(bytes);
  } catch (const OutOfMemoryError&) {
    empty_cache();
    buffer = device_.allocate(bytes);
  }
  const std::scoped_lock lock(mutex_);
  Owned& block = blocks_[next_address_];
  block = {{next_address_, bytes, buffer.get()}, std::move(buffer)};
  next_address_ += bytes;
  change(statistics_.allocated, bytes);
  change(statistics_.reserved, bytes);
  ++statistics_.device_allocations;
  return &block;
}

void Allocator::release(Block* block) {
  const std::scoped_lock lock(mutex_);
  std::vector<Block*>& heap = cached_[block->bytes];
  heap.push_back(block);
  std::ranges::push_heap(heap, lies_higher);
  change(statistics_.allocated, -block->bytes);
}

Block& Allocator::find(std::uintptr_t address) {
  const std::scoped_lock lock(mutex_);
  const auto found = std::make_reverse_iterator(blocks_.upper_bound(address));
  check(found != blocks_.rend() && address - found->first < static_cast<std::uintptr_t>(found->second.bytes),
        "address {:#x} is not in the device's memory", address);
  return found->second;
}

void Allocator::empty_cache() {
  before_freeing();
  std::unique_lock lock(mutex_);
  const auto unused = std::exchange(cached_, {});
  lock.unlock();
  queue_.finish();
  lock.lock();
  for (const auto& [bytes, blocks] : unused) {
    for (const Block* block : blocks) blocks_.erase(std::uintptr_t{block->address});
    change(statistics_.reserved, -bytes * std::ssize(blocks));
  }
}

MemoryStatistics Allocator::statistics() {
  const std::scoped_lock lock(mutex_);
  return statistics_;
}

void Allocator::reset_peaks() {
  const std::scoped_lock lock(mutex_);
  for (auto* amount : {&statistics_.allocated, &statistics_.reserved}) amount->peak = amount->current;
}

}  // namespace treadle::aten
