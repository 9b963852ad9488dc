// PyTorch's device interface. There is one queue, so every stream is the same one under another number.
#include <ATen/core/CachingHostAllocator.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <c10/core/impl/alloc_cpu.h>
#include <torch/csrc/profiler/stubs/base.h>

#include <bit>
#include <set>
#include <thread>

#include "adapter.hpp"

namespace treadle::adapter {
namespace {

std::string chosen_driver;

void release(void* block) {
  if (block != nullptr) runtime().release(static_cast<aten::Block*>(block));
}

void copy_bytes(void* to, const void* from, std::size_t count) {
  static const auto* const copy = new aten::Function("copy_", {"self", "src"});
  if (count == 0) return;
  aten::Inputs inputs;
  inputs.begin(default_float());
  const bool words =
      (std::bit_cast<std::uintptr_t>(to) | std::bit_cast<std::uintptr_t>(from) | count) % 4 == 0;
  const int64_t width = words ? 4 : 1;
  for (const void* pointer : {static_cast<const void*>(to), from}) {
    const auto address = std::bit_cast<std::uintptr_t>(pointer);
    aten::Block& block = runtime().find(address);
    inputs.tensor(&block, aten::scalar_type_of(words ? DType::I32 : DType::U8),
                  static_cast<int64_t>(address - block.address) / width,
                  std::array{static_cast<int64_t>(count) / width}, std::array<int64_t, 1>{1},
                  inputs.tensors.empty());
  }
  copy->call(runtime(), inputs);
}

struct Allocator final : c10::DeviceAllocator {
  c10::DataPtr allocate(std::size_t bytes) override {
    return adopt(bytes == 0 ? nullptr
                            : for_torch([&] { return runtime().allocate(static_cast<int64_t>(bytes)); }));
  }
  void copy_data(void* to, const void* from, std::size_t count) const override {
    for_torch([&] { copy_bytes(to, from, count); });
  }
  bool is_simple_data_ptr(const c10::DataPtr& data) const override { return data.get_deleter() == release; }
  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t) override {
    for_torch([] { runtime().empty_cache(); });
  }
  void recordStream(const c10::DataPtr&, c10::Stream) override {}
  void resetAccumulatedStats(c10::DeviceIndex) override {}
  void resetPeakStats(c10::DeviceIndex) override { runtime().reset_peaks(); }

  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex) override {
    const aten::MemoryStatistics memory = runtime().memory();
    c10::CachingDeviceAllocator::DeviceStats stats;
    stats.allocated_bytes[0] = stats.active_bytes[0] = {memory.allocated.current, memory.allocated.peak};
    stats.reserved_bytes[0] = {memory.reserved.current, memory.reserved.peak};
    stats.num_device_alloc = memory.device_allocations;
    return stats;
  }
};

/// Transfers go through the drivers' own staging memory, so "pinned" memory is ordinary memory that is known
/// as such.
struct PinnedAllocator final : at::HostAllocator {
  static PinnedAllocator& instance() {
    static auto* const only = new PinnedAllocator;
    return *only;
  }

  c10::DataPtr allocate(std::size_t bytes) override {
    void* data = c10::alloc_cpu(bytes);
    const std::scoped_lock lock(mutex);
    live.insert(data);
    return {data, data, free, c10::kCPU};
  }

  static void free(void* data) {
    const std::scoped_lock lock(instance().mutex);
    instance().live.erase(data);
    c10::free_cpu(data);
  }

  bool holds(const void* data) {
    const std::scoped_lock lock(mutex);
    return live.contains(data);
  }

  void copy_data(void* to, const void* from, std::size_t count) const override {
    default_copy_data(to, from, count);
  }
  bool record_event(void*, void*, c10::Stream) override { return true; }
  void empty_cache() override {}
  at::HostStats get_stats() override { return {}; }
  void reset_accumulated_stats() override {}
  void reset_peak_stats() override {}

  std::mutex mutex;
  std::set<const void*> live;
};

void synchronize() {
  for_torch([] { runtime().synchronize(); });
}

int64_t nanoseconds(const aten::Event& event) {
  if (*event == 0) synchronize();
  return *event;
}

c10::DeviceIndex device_count() noexcept {
  try {
    runtime();
    return 1;
  } catch (const std::exception&) {
    return 0;
  }
}

struct Guard final : c10::impl::DeviceGuardImplInterface {
  static c10::Stream stream(c10::StreamId id) { return c10::Stream(c10::Stream::UNSAFE, kDevice, id); }
  static aten::Event& event(void* handle) { return *static_cast<aten::Event*>(handle); }

  c10::DeviceType type() const override { return kDevice.type(); }
  c10::DeviceIndex deviceCount() const noexcept override { return device_count(); }
  c10::Device getDevice() const override { return kDevice; }
  void setDevice(c10::Device device) const override {
    TORCH_CHECK(device.index() <= 0, "there is no device ", device, "; the only one is ", kDevice);
  }
  void uncheckedSetDevice(c10::Device) const noexcept override {}
  c10::Device exchangeDevice(c10::Device device) const override {
    setDevice(device);
    return kDevice;
  }

  c10::Stream getStream(c10::Device) const override { return stream(current); }
  c10::Stream getDefaultStream(c10::Device) const override { return stream(0); }
  c10::Stream getNewStream(c10::Device, int) const override { return stream(++streams); }
  c10::Stream getStreamFromGlobalPool(c10::Device, bool) const override { return stream(++streams); }
  c10::Stream exchangeStream(c10::Stream next) const override {
    return stream(std::exchange(current, next.id()));
  }
  bool queryStream(const c10::Stream&) const override {
    return for_torch([] { return runtime().is_idle(); });
  }
  void synchronizeStream(const c10::Stream&) const override { synchronize(); }
  void synchronizeDevice(c10::DeviceIndex) const override { synchronize(); }

  void record(void** handle, const c10::Stream&, c10::DeviceIndex, c10::EventFlag) const override {
    if (*handle == nullptr) *handle = new aten::Event;
    event(*handle) = for_torch([] { return runtime().record(); });
  }
  void destroyEvent(void* handle, c10::DeviceIndex) const noexcept override {
    delete static_cast<aten::Event*>(handle);
  }
  void block(void*, const c10::Stream&) const override {}
  bool queryEvent(void* handle) const override { return handle == nullptr || *event(handle) != 0; }
  void synchronizeEvent(void*) const override { synchronize(); }
  double elapsedTime(void* start, void* end, c10::DeviceIndex) const override {
    return static_cast<double>(nanoseconds(event(end)) - nanoseconds(event(start))) / 1e6;
  }

  static inline thread_local c10::StreamId current = 0;
  static inline std::atomic<c10::StreamId> streams = 0;
};

struct Hooks final : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return device_count() > 0; }
  bool hasPrimaryContext(c10::DeviceIndex) const override { return true; }
  c10::DeviceIndex deviceCount() const override { return device_count(); }
  c10::DeviceIndex getCurrentDevice() const override { return 0; }
  void setCurrentDevice(c10::DeviceIndex index) const override { Guard().setDevice({kDevice.type(), index}); }
  c10::DeviceIndex exchangeDevice(c10::DeviceIndex index) const override {
    return Guard().exchangeDevice({kDevice.type(), index}).index();
  }
  c10::DeviceIndex maybeExchangeDevice(c10::DeviceIndex index) const override {
    return exchangeDevice(index);
  }
  const at::Generator& getDefaultGenerator(c10::DeviceIndex) const override { return default_generator(); }
  at::Generator getNewGenerator(c10::DeviceIndex) const override { return new_generator(); }
  c10::Device getDeviceFromPtr(void*) const override { return kDevice; }
  bool isPinnedPtr(const void* data) const override { return PinnedAllocator::instance().holds(data); }
  c10::Allocator* getPinnedMemoryAllocator() const override { return &PinnedAllocator::instance(); }
  void resizePrivateUse1Bytes(const c10::Storage& storage, std::size_t bytes) const override {
    resize_storage(storage, bytes);
  }
};

struct Profiler final : torch::profiler::impl::ProfilerStubs {
  using Stub = torch::profiler::impl::ProfilerVoidEventStub;

  void record(c10::DeviceIndex* device, Stub* event, int64_t* host_nanoseconds) const override {
    if (device != nullptr) *device = 0;
    if (host_nanoseconds != nullptr) *host_nanoseconds = c10::getTime();
    *event = runtime().record();
  }
  float elapsed(const Stub* start, const Stub* end) const override {
    const auto time = [](const Stub* event) {
      return nanoseconds(std::static_pointer_cast<aten::Event::element_type>(*event));
    };
    return static_cast<float>(time(end) - time(start)) / 1e3F;
  }
  void mark(const char*) const override {}
  void rangePush(const char*) const override {}
  void rangePop() const override {}
  bool enabled() const override { return true; }
  void onEachDevice(std::function<void(int)> body) const override { body(0); }
  void synchronize() const override { adapter::synchronize(); }
};

}  // namespace

void register_device(const std::string& driver) {
  chosen_driver = driver;
  c10::SetAllocator(kDevice.type(), allocator());
  at::setHostAllocator(kDevice.type(), &PinnedAllocator::instance());
  const c10::impl::DeviceGuardImplRegistrar guard(kDevice.type(), new Guard);
  at::RegisterPrivateUse1HooksInterface(new Hooks);
  torch::profiler::impl::registerPrivateUse1Methods(new Profiler);
}

aten::Runtime& runtime() {
  static aten::Runtime& opened = for_torch([] { return std::ref(aten::Runtime::open(chosen_driver)); });
  return opened;
}

c10::Allocator* allocator() {
  static auto* const only = new Allocator;
  return only;
}

c10::DataPtr adopt(aten::Block* block) {
  return {block != nullptr ? std::bit_cast<void*>(block->address) : nullptr, block, release, kDevice};
}

std::pair<aten::Block*, int64_t> locate(const at::TensorBase& tensor) {
  if (tensor.numel() == 0) return {nullptr, 0};
  const c10::DataPtr& data = tensor.storage().data_ptr();
  TORCH_CHECK(data.get() != nullptr, "a tensor has no storage");
  if (data.get_deleter() == release)
    return {static_cast<aten::Block*>(data.get_context()), tensor.storage_offset()};
  const auto address = std::bit_cast<std::uintptr_t>(data.get());
  aten::Block& block = runtime().find(address);
  return {&block,
          static_cast<int64_t>(address - block.address) / tensor.element_size() + tensor.storage_offset()};
}

void resize_storage(const c10::Storage& storage, std::size_t bytes) {
  TORCH_CHECK(storage.resizable(), "this storage cannot be resized");
  c10::DataPtr data = allocator()->allocate(bytes);
  allocator()->copy_data(data.get(), storage.data(), std::min(bytes, storage.nbytes()));
  storage.set_data_ptr_noswap(std::move(data));
  storage.set_nbytes(bytes);
}

}  // namespace treadle::adapter
