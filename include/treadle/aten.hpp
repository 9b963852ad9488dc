// What an adapter for PyTorch needs of Treadle: device memory, and ATen ops that run on it asynchronously.
// It is for the adapter in this package, and may change with any release.
#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <treadle/treadle.hpp>
#include <variant>

namespace treadle::aten {

using Extents = std::span<const std::int64_t>;

/// Device memory: one of a Runtime's, or else just an `address` in CUDA's, which is a multiple of kAlignment.
struct Block {
  static constexpr std::int64_t kAlignment = 256;

  /// That of a Runtime's block is never used again, and means nothing to the host or the device.
  std::uintptr_t address = 0;
  std::int64_t bytes = 0;
  void* buffer = nullptr;
  /// Grows with every write.
  std::uint64_t version = 0;
};

struct MemoryStatistics {
  struct Amount {
    std::int64_t current = 0;
    std::int64_t peak = 0;
  };
  Amount allocated;  ///< Bytes in use.
  Amount reserved;   ///< Bytes taken from the driver.
  std::int64_t device_allocations = 0;
};

/// A point in a Runtime's work: the steady clock's nanoseconds when the device passed it, and 0 until then.
using Event = std::shared_ptr<std::atomic<std::int64_t>>;

/// A device, with a caching allocator and one queue of work. Any thread may call it. An error that the data
/// causes is thrown by the next call that waits.
class TREADLE_API Runtime {
 public:
  /// `choice` is as `Options::driver`. Each device has one, which lasts until the process ends.
  static Runtime& open(const std::string& choice);

  const DeviceInfo& device() const;
  /// How many kernels it has launched, and how many plans it has compiled.
  std::int64_t launches() const;
  std::int64_t plans() const;

  Block* allocate(std::int64_t bytes);
  /// Work that has been queued may still use it.
  void release(Block* block) noexcept;
  /// The block that holds an address.
  Block& find(std::uintptr_t address);
  MemoryStatistics memory();
  void reset_peaks();
  void empty_cache();

  /// These wait, but for a small upload, which takes a copy. `offset` is a multiple of 4, and an upload may
  /// overwrite the rest of its last word.
  void upload(Block& block, std::int64_t offset, std::span<const std::byte> host);
  void download(const Block& block, std::int64_t offset, std::span<std::byte> host);
  void synchronize();

  bool is_idle();
  Event record();
  /// Times each kernel that `body` launches. They run one at a time.
  Profile profile(const std::function<void()>& body);

  struct State;
  State& state() const { return *state_; }

 private:
  State* state_ = nullptr;
};

/// c10::ScalarType's numbers.
TREADLE_API std::optional<DType> dtype_of(std::int64_t scalar_type);
TREADLE_API int scalar_type_of(DType dtype);
/// From the scalar type of a float to that of a pair of them, bfloat16 apart.
inline constexpr int kToComplex = 3;
constexpr bool is_complex(std::int64_t scalar_type) { return scalar_type >= 8 && scalar_type <= 10; }

using Number = std::variant<bool, std::int64_t, double>;

/// The inputs of a call, in order. All but the blocks and the values of most numbers go into `tokens`, which
/// is the key to a plan.
struct TREADLE_API Inputs {
  /// Empties it. Integers become floats of `default_type`.
  void begin(int default_type);
  void none();
  void integer(std::int64_t value);
  /// A Python number, or with a `scalar_type` a tensor of no dimensions on the host.
  void number(Number value, int scalar_type = -1);
  void text(std::string_view value);
  /// The next two tensors, or numbers, are its real and imaginary parts.
  void complex();
  /// The next `count` inputs are its items.
  void list(std::size_t count);
  /// `offset` counts elements. `weights` seldom change, so what depends on them alone is kept between calls.
  void tensor(Block* block, int scalar_type, std::int64_t offset, Extents sizes, Extents strides,
              bool written, bool weights = false);

  struct Tensor {
    Block* block;
    std::int64_t offset;
    std::size_t token;
    bool written;
    friend bool operator==(const Tensor&, const Tensor&) = default;
  };
  std::vector<std::int64_t> tokens;
  std::vector<Tensor> tensors;
  std::vector<Number> numbers;
  /// Gives fresh random bits. It is called only for ops that need them.
  std::function<std::uint64_t()> seed;
};

/// A new tensor, whose block the caller releases. With no `scalar_type` it stands for None.
struct Output {
  Block* block = nullptr;
  int scalar_type = -1;
  std::vector<std::int64_t> sizes{};
  std::vector<std::int64_t> strides{};
};

/// Another library's CUDA stream, and its allocator of memory that is safe to use there.
struct Foreign {
  void* stream;
  /// The caller owns what it gives, and keeps it until the call returns.
  std::function<Block*(std::int64_t)> allocate;
};

/// One op or a graph of them. It compiles a plan for each layout of its inputs, and one for all sizes where
/// they keep changing.
class TREADLE_API Function {
 public:
  /// One op, such as "add" or "add_", with the names that its schema gives the inputs.
  Function(const std::string& op, const std::vector<std::string>& names);
  /// A graph, in the JSON that docs/architecture.md describes.
  explicit Function(const std::string& graph);

  /// Whether the table has a row for an op, by its name without an overload. With `eager`, the rows for what
  /// PyTorch itself does to eager tensors, such as views, do not count.
  static bool supports(std::string_view op, bool eager);

  /// Queues the work. An op that works in place has no outputs.
  std::vector<Output> call(Runtime& runtime, Inputs& inputs, const Foreign* foreign = nullptr) const;
  /// May queue a call that is expected next, if its plan exists and it neither writes to an input nor draws
  /// random numbers. If the next use of the device is that call, it takes the results; any other drops them.
  void start_early(Runtime& runtime, Inputs inputs) const;

  struct State;

 private:
  std::shared_ptr<State> state_;
};

/// Writes a .treadle file from a program of torch.export. `data` holds the bytes of its weights and state.
TREADLE_API std::vector<std::string> save_program(const std::string& description,
                                                  const std::vector<Tensor>& data,
                                                  const std::filesystem::path& path,
                                                  const SaveOptions& options);

/// Throws if such a program, which has no weights, cannot be built.
TREADLE_API void check_program(const std::string& description);

/// A hash that tells whether host memory has changed.
TREADLE_API std::string fingerprint(std::span<const std::byte> content);

}  // namespace treadle::aten
