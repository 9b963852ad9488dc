#pragma once

#include <cstdint>
#include <string_view>

#pragma GCC visibility push(default)
namespace treadle::kernel {

enum class Target : std::uint8_t { Wgsl, Spirv, Ptx };

/// All that the compiler knows of a device. The defaults are what every WebGPU device offers.
struct Capabilities {
  Target target = Target::Wgsl;
  bool f16 = false;               ///< Can store a single F16.
  bool int64 = false;             ///< Has 64-bit integer arithmetic.
  bool float64 = false;           ///< Has F64 arithmetic, and `int64`.
  bool rounds_quotients = false;  ///< Div rounds to nearest.
  bool unrolls = true;            ///< Not for a software device, which compiles long code very slowly.
  bool rounds_halves = false;     ///< PackHalves rounds to nearest; some devices truncate.
  bool float_controls = false;    ///< A kernel can ask that NaN and infinity be kept.
  bool float_atomics = false;     ///< AtomicAdd takes an F32, in a bound buffer that is put to no other use.
  bool vulkan_memory_model = false;  ///< Kernels use it. Cooperative matrices need it.
  int subgroup = 0;      ///< A subgroup has at least this many threads; 0 if there are no shuffles.
  int matrix = 0;        ///< The edge of an F16 cooperative matrix, which takes exactly `subgroup` threads.
  int architecture = 0;  ///< Of PTX: 75, 80 or 90.
  bool bf16 = false;     ///< The matrices take BF16 too.
  bool async_copies = false;
  bool warpgroups = false;  ///< Has GroupFma and TensorCopy.
  int cores =
      128;  ///< Multiprocessors, each of which runs whole workgroups. A guess if the API does not tell.
  int max_threads = 256;
  int shared_bytes = 16384;
  int max_bindings = 8;
  std::int64_t max_groups = 65535;  ///< In one dimension of the grid.
  std::int64_t max_binding_bytes = std::int64_t{128} << 20;
  std::int64_t max_buffer_bytes = std::int64_t{256} << 20;

  /// Every device allows workgroups of this size.
  static constexpr int kMaxThreads = 256;

  /// Masks off "f16", "int64", "subgroups", "matrices", "warpgroups", "async" (copies), "atomics" (of
  /// floats), or "limits" (those above WebGPU's defaults).
  void disable(std::string_view name);

  friend bool operator==(const Capabilities&, const Capabilities&) = default;
};

/// What every NVIDIA device of a compute capability, such as 86, offers.
Capabilities cuda_capabilities(int compute_capability);

}  // namespace treadle::kernel
#pragma GCC visibility pop
