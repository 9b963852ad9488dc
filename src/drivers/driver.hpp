// The interface that each driver implements. An object must last while work that uses it can run.
#pragma once

#include <functional>
#include <mutex>
#include <treadle/device.hpp>

#include "kernel/capabilities.hpp"
#include "plan/plan.hpp"

namespace treadle::drivers {

struct Buffer {
  virtual ~Buffer() = default;
};

struct Pipeline {
  virtual ~Pipeline() = default;
};

struct Recording {
  virtual ~Recording() = default;
};

/// `offset` is a multiple of 256. Within one dispatch, a buffer is not both written and only read.
struct Binding {
  Buffer* buffer;
  int64_t offset;
  int64_t bytes;
  bool writes;
};

struct Dispatch {
  Pipeline* pipeline;
  std::vector<Binding> bindings;
  std::array<std::uint32_t, 2> grid;
  std::vector<std::uint32_t> parameters;
  std::vector<plan::TensorMap<int64_t>> maps{};
};

/// Host bytes and where they lie in a buffer. `offset` is a multiple of 4, and an upload may
/// overwrite the rest of its last word.
struct Transfer {
  Buffer* buffer;
  std::span<std::byte> host;
  int64_t offset = 0;
};
using Transfers = std::span<const Transfer>;

/// Dispatches that have been started. It, and all that they use, must last until it is done.
struct Work {
  virtual ~Work() = default;
  virtual bool done() = 0;
};

/// Dispatches, or a recording of some, or an upload whose host bytes may change once it has been started.
struct Batch {
  std::span<const Dispatch> dispatches;
  Recording* recording = nullptr;
  const Transfer* upload = nullptr;
  /// Follows a recording, and is no larger than an upload. Its host bytes are filled when `done` is first
  /// true.
  const Transfer* download = nullptr;

  static constexpr std::size_t kMostDispatches = 128;
  static constexpr std::size_t kMostUploadBytes = std::size_t{1} << 20;
};

/// Any thread may call a device. Work runs in the order of its dispatches, as far as they depend on each
/// other.
class Device {
 public:
  virtual ~Device() = default;

  /// `bytes` is a positive multiple of 4. Throws OutOfMemoryError, after which the device still works.
  virtual std::unique_ptr<Buffer> allocate(int64_t bytes) = 0;
  /// `cached` is what an earlier call for this code left in it, or empty. It stays empty if the driver
  /// gives out no compiled form.
  virtual std::unique_ptr<Pipeline> compile(const plan::Kernel& kernel, std::string& cached) = 0;
  virtual std::unique_ptr<Recording> record(std::span<const Dispatch> dispatches) = 0;

  /// Uploads, replays `recording` if there is one, downloads, and returns when all is done.
  void run(Transfers uploads, Recording* recording, Transfers downloads);
  /// Starts a batch after all earlier work, and does not wait for it.
  std::unique_ptr<Work> start(const Batch& batch);
  /// Runs the dispatches one after the other and gives the microseconds that each took on the device.
  std::vector<double> time(std::span<const Dispatch> dispatches);

  // A device may share its memory and streams with other libraries in the process, as CUDA's does.

  /// A buffer in which offsets are addresses, or null if the device does not share.
  virtual Buffer* address_space() { return nullptr; }
  /// Where a buffer starts in that space.
  virtual std::uintptr_t address_of(Buffer* /*buffer*/) { return 0; }
  /// Returns when all that other libraries have queued is done.
  virtual void wait_for_others() {}
  /// Starts a batch on another library's stream. Then fills `downloads`, which waits for that stream.
  virtual void start_on(void* /*stream*/, const Batch& /*batch*/, Transfers /*downloads*/) {}

 protected:
  /// What a transfer takes of a staging buffer.
  static int64_t staged(const Transfer& transfer) { return round_up(std::ssize(transfer.host), 256); }
  static int64_t staged(Transfers transfers);

  /// A part of a transfer, and its place in a staging buffer that holds the transfers in order.
  struct Piece : Transfer {
    int64_t staged_at;
  };
  static std::vector<Piece> pieces_of(Transfers transfers);
  /// On several threads if there is much to copy, since one cannot keep up with the bus.
  static void for_each_piece(const std::vector<Piece>& pieces, const std::function<void(const Piece&)>& body);
  static void copy_to_staging(Transfers uploads, std::byte* staging);
  static void copy_from_staging(Transfers downloads, const std::byte* staging);

  /// As `run`, for transfers that are not empty and are bounded in total. One call runs at a time.
  virtual void submit(Transfers uploads, Recording* recording, Transfers downloads) = 0;
  virtual std::unique_ptr<Work> submit_batch(const Batch& batch) = 0;
  virtual std::vector<double> submit_timed(std::span<const Dispatch> dispatches) = 0;

 private:
  std::mutex queue_;
};

/// A device that can be opened.
struct Adapter {
  DeviceInfo info;
  kernel::Capabilities capabilities;
  /// Changes whenever compiled kernels would.
  std::string version;
  std::function<std::unique_ptr<Device>()> open;
};

/// Each gives its adapters, the best first, or throws a DeviceError that says why it has none.
std::vector<Adapter> cuda_adapters();
std::vector<Adapter> vulkan_adapters();
std::vector<Adapter> webgpu_adapters();

/// NVIDIA's PCI id. Its devices round to nearest when they pack halves, and have subgroups of 32.
constexpr std::uint32_t kNvidia = 0x10de;

/// The largest binding that kernels use under a device's limit.
int64_t usable_binding_bytes(std::uint64_t limit);

/// Calls `done` until it is true: without pause at first on a GPU, where a wake-up costs more than a short
/// model.
void poll(bool software, const std::function<bool()>& done);

}  // namespace treadle::drivers
