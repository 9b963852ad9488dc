// A compiled model, as plain data. Sizes in it are expressions of the model's named dimensions.
#pragma once

#include <array>

#include "base/bytes.hpp"
#include "base/shape.hpp"

namespace treadle::plan {

struct Kernel {
  std::string name;
  std::string code;
  /// For each binding, whether the kernel writes it.
  std::vector<bool> writes;
  int parameters = 0;
  /// Cooperative matrices need subgroups of exactly the device's size.
  bool uses_matrices = false;
  /// It may start before the launch before it has ended, since its code waits for that.
  bool starts_early = false;
  int threads = 1;
  int shared_bytes = 0;
};

/// Device memory. One that is not a constant holds many tensors in turn, and is as large as its largest
/// binding.
struct Buffer {
  std::optional<Bytes> constant;
};

struct Binding {
  int buffer;
  int64_t offset;
  Sym bytes;
};

/// A strided view of a binding's 16-bit elements, which bulk copies read in boxes of 64 by `lines`.
template <class Number>
struct TensorMap {
  int binding;
  Number offset;
  std::vector<Number> extents;  ///< The innermost first.
  std::vector<Number> strides;  ///< In bytes, for all but the innermost.
  int lines;
};

struct Launch {
  int kernel;
  std::vector<Binding> bindings;
  std::array<Sym, 2> grid;
  std::vector<Sym> parameters;
  std::vector<TensorMap<Sym>> maps{};
  /// For the profiler: the bytes that it must move, and the operations of its products.
  Sym traffic = 0;
  Sym flops = 0;
};

struct Variant {
  std::vector<Sym> guards;
  std::vector<Launch> launches;
};

/// One fused group. The first variant with no negative guard runs.
struct Step {
  std::vector<Variant> variants;
  /// The model's ops that it covers, and those of them that the data can make fail.
  std::vector<std::string> sources;
  std::vector<std::string> fallible_sources;
  /// The group's nodes, as text.
  std::string listing;
  Binding result;
  DType dtype;
  /// It reads only weights and constants, and its result keeps a buffer to itself. So it need run again only
  /// when weights change.
  bool prepares = false;
};

struct Port {
  std::string name;
  DType dtype;
  Shape shape;
  int buffer;
};

/// The words of the status buffer. A kernel that faults writes its step's number, from 1, to one of them.
enum class Fault : std::uint8_t { Index, Division };
constexpr int kFaultKinds = 2;

/// Every buffer and binding is padded to this many bytes, so a tensor's last vector may run past its end.
constexpr int kPadding = 64;

struct Plan {
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  /// The plan serves only sizes at which none of these is negative.
  std::vector<Sym> requirements;
  std::vector<Buffer> buffers;
  /// The buffer of fault words, if any step can fault.
  std::optional<int> status;
  std::vector<Kernel> kernels;
  std::vector<Step> steps;
  /// The graph after its passes, as text.
  std::string listing;
};

}  // namespace treadle::plan
