#pragma once

#include <atomic>
#include <treadle/treadle.hpp>

#include "runtime/devices.hpp"

namespace treadle::runtime {

/// Where a tensor lies on the device.
struct Place {
  std::shared_ptr<drivers::Buffer> buffer;
  int64_t offset = 0;

  drivers::Transfer transfer(std::span<std::byte> host) const { return {buffer.get(), host, offset}; }
};

/// What the plans of one model hold on its device. Equal constants, and equal kernels, exist once.
class Resources {
 public:
  using PipelinePtr = std::shared_ptr<drivers::Pipeline>;

  explicit Resources(OpenDevice& device) : device_(device) {}

  OpenDevice& open_device() const { return device_; }
  drivers::Device& device() const { return *device_.device; }
  const kernel::Capabilities& capabilities() const { return device_.adapter.capabilities; }

  Place allocate(int64_t bytes);
  /// A place that holds each of `contents`. They share large buffers, since drivers round up each allocation.
  std::vector<Place> upload(const std::vector<Bytes>& contents);
  /// A pipeline for each of `kernels`. Those that are new compile in parallel.
  std::vector<PipelinePtr> compile(const std::vector<const plan::Kernel*>& kernels);

  Statistics statistics() const;
  /// All of those but the bytes.
  Statistics counts;

 private:
  OpenDevice& device_;
  // An output may outlive its model.
  std::shared_ptr<std::atomic<int64_t>> held_bytes_ = std::make_shared<std::atomic<int64_t>>();
  std::map<std::string, std::pair<std::weak_ptr<drivers::Buffer>, int64_t>> constants_;
  std::map<std::string, std::weak_ptr<drivers::Pipeline>> pipelines_;
};

/// The size of the buffer, or the binding, for this many bytes.
inline int64_t padded(int64_t bytes) { return round_up(std::max<int64_t>(bytes, 1), plan::kPadding); }

}  // namespace treadle::runtime

struct treadle::Tensor::Memory {
  runtime::OpenDevice& device;
  runtime::Place place;
  std::shared_ptr<void> owner{};
};
