#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <treadle/device.hpp>
#include <treadle/dtype.hpp>
#include <treadle/error.hpp>
#include <vector>

namespace treadle {

/// A dense, row-major array, in host memory or on a device. Copies share their elements.
class TREADLE_API Tensor {
 public:
  /// Allocates elements on the host, which are not initialised.
  Tensor(DType dtype, std::vector<std::int64_t> shape);
  /// Refers to elements on the host that the caller keeps alive.
  Tensor(DType dtype, std::vector<std::int64_t> shape, void* data);

  DType dtype() const { return dtype_; }
  const std::vector<std::int64_t>& shape() const { return shape_; }
  /// Null for the host.
  const DeviceInfo* device() const;

  /// These copy it, unless it is there already.
  Tensor to(const DeviceInfo& target) const;
  Tensor to_host() const;

  /// Refers to another library's CUDA memory, which `owner` keeps alive. It waits for that library's work.
  static Tensor from_cuda(DType dtype, std::vector<std::int64_t> shape, int ordinal, std::uintptr_t address,
                          std::shared_ptr<void> owner);
  /// Its address in CUDA's memory. That is used for nothing else until this has been released, and all work
  /// that other libraries have queued by then is done.
  std::shared_ptr<void> lend_to_cuda() const;

  /// Of a tensor on the host.
  std::span<std::byte> bytes() const;

  template <class T>
  std::span<T> elements() const {
    if (sizeof(T) != size_of(dtype_))
      throw InputError("Tensor::elements: the type does not have the dtype's size");
    return {reinterpret_cast<T*>(bytes().data()), size_ / sizeof(T)};
  }

  // For Treadle's own use.
  struct Memory;
  Tensor(DType dtype, std::vector<std::int64_t> shape, const Memory& memory);
  const Memory* memory() const { return memory_.get(); }

 private:
  DType dtype_;
  std::vector<std::int64_t> shape_;
  std::size_t size_;
  std::shared_ptr<std::byte> data_;
  std::shared_ptr<const Memory> memory_;
};
using Tensors = std::map<std::string, Tensor>;

struct Dimension {
  std::int64_t size = -1;  ///< -1 if it is dynamic.
  std::string name;        ///< Of a dynamic one: a name, or an expression of names.
};

struct TensorInfo {
  std::string name;
  DType dtype;
  std::vector<Dimension> shape;
};

struct KernelSource {
  std::string name;
  std::string text;       ///< WGSL, PTX, or a listing of SPIR-V.
  std::string code;       ///< As the driver takes it.
  std::string extension;  ///< "wgsl", "spv" or "ptx".
};

/// Ops that run as one.
struct GroupInfo {
  std::vector<std::string> ops;
  std::string listing;
  /// For each variant, its kernels in order, as positions in `Inspection::kernels`.
  std::vector<std::vector<int>> variants;
};

struct Inspection {
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  std::string graph;
  std::vector<GroupInfo> groups;
  std::vector<KernelSource> kernels;
};

/// Compiles a model's file with no device. `target` is "webgpu", for what every such device has, or an NVIDIA
/// architecture such as "sm_90". `disable` is as in Options.
TREADLE_API Inspection inspect(const std::filesystem::path& path, const std::string& target,
                               const std::vector<std::string>& disable = {});

struct KernelTime {
  std::string kernel;
  std::vector<std::string> ops;
  double microseconds;
  std::int64_t bytes;  ///< Of the tensors that it reads and writes, each counted once.
  std::int64_t flops;  ///< Of its matrix products.

  double gigabytes_per_second() const { return static_cast<double>(bytes) / microseconds / 1e3; }
  double teraflops() const { return static_cast<double>(flops) / microseconds / 1e6; }
};

struct TREADLE_API Profile {
  /// Each launch alone, by the device's clock.
  std::vector<KernelTime> launches;
  /// All of them as a run replays them, with the inputs already on the device, by the host's clock.
  /// It is 0 for PyTorch's calls, which are not replayed.
  double replay_microseconds = 0;

  std::string table() const;
  /// JSON for chrome://tracing and Perfetto.
  std::string chrome_trace() const;
};

/// Where this build keeps an entry of the cache, if it has one. Any entry may be deleted.
TREADLE_API std::optional<std::filesystem::path> cache_path(std::string_view kind, std::string_view key);
/// Removes the entries that were used longest ago, down to the cache's limit.
TREADLE_API void trim_cache();

struct Statistics {
  int plans = 0;                  ///< Compiled for this model.
  int kernels = 0;                ///< Handed to the driver.
  int most_variants = 0;          ///< That any one fused group has run.
  int recordings = 0;             ///< Made, each for one set of sizes.
  int allocations = 0;            ///< Of device memory.
  std::int64_t device_bytes = 0;  ///< Held now.
};

struct Options {
  /// "cuda", "vulkan" or "webgpu", or a device's id. If empty, TREADLE_DRIVER, and then the best device.
  std::string driver{};
  /// Features to do without: "f16", "int64", "subgroups", "matrices", "warpgroups", "async", "atomics",
  /// "limits" or "fusion".
  std::vector<std::string> disable{};
  /// At the first run with each set of sizes, time several kernels for each group and keep the fastest.
  bool tune = false;
};

/// The values that a dynamic size may have, with both ends.
struct Bounds {
  std::int64_t least = 1;
  std::int64_t most = INT32_MAX;
};

struct SaveOptions {
  /// What to store plans for: "webgpu" for browsers, an NVIDIA architecture such as "sm_90", or a device's
  /// id. The default is "webgpu", if browsers can run the model. Any other device compiles the file's graph.
  std::optional<std::vector<std::string>> targets{};
  /// By the names of dynamic sizes. One that has a single value is compiled as a constant.
  std::map<std::string, Bounds> sizes{};
};

/// Writes a .treadle file from an ONNX file or another .treadle file. Gives the targets that it has plans
/// for.
TREADLE_API std::vector<std::string> compile(const std::filesystem::path& model,
                                             const std::filesystem::path& output,
                                             const SaveOptions& options = {});

/// A model that is compiled for one device. Calls from several threads take turns.
class TREADLE_API Model {
 public:
  /// Reads a .treadle file, or an ONNX file and the external data beside it.
  static Model load(const std::filesystem::path& path, const Options& options = {});
  /// Reads either from memory. `external_data` holds the bytes of each file that an ONNX model names, and the
  /// model may keep those tensors.
  static Model parse(std::span<const std::byte> bytes, const Tensors& external_data = {},
                     const Options& options = {});

  const std::vector<TensorInfo>& inputs() const;
  const std::vector<TensorInfo>& outputs() const;
  /// The bounds that a .treadle file gives its dynamic sizes.
  const std::map<std::string, Bounds>& sizes() const;
  const DeviceInfo& device() const;

  /// Takes a tensor for each input, by name, and gives a new one for each output. An input may be on the
  /// model's device, and the outputs that `on_device` names stay there.
  Tensors run(const Tensors& inputs, const std::vector<std::string>& on_device = {}) const;
  /// Gives the host memory for an output, once its shape is known. It must not call the model.
  using Allocate =
      std::function<void*(const std::string& name, DType, const std::vector<std::int64_t>& shape)>;
  /// As `run`, with the outputs in the caller's memory.
  void run_into(const Tensors& inputs, const Allocate& allocate) const;
  /// Puts the model's state, such as a key-value cache, back as it was when it was loaded.
  void reset() const;
  /// As `compile` of the model's file, whose default targets then include this device.
  std::vector<std::string> save(const std::filesystem::path& path, const SaveOptions& options = {}) const;
  /// Runs the model and gives the device's time for each launch.
  Profile profile(const Tensors& inputs) const;
  Inspection inspect() const;
  Statistics statistics() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace treadle
