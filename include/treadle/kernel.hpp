// Custom kernels. <treadle/kernel_builder.hpp> has the means to write one in C++.
#pragma once

#include <functional>
#include <treadle/treadle.hpp>
#include <variant>

namespace treadle {

namespace kernel {
class CustomBuilder;
}

struct KernelArgument {
  std::string name;
  /// "buffer", "local" for workgroup memory, or "scalar".
  std::string role;
  /// Of a buffer's elements or a scalar's lanes. A struct has none, and a lane for each of its words.
  std::optional<DType> dtype;
  int lanes;
  bool written;
};

struct LaunchOptions {
  /// How many threads run, along one to three axes.
  std::vector<std::int64_t> grid{};
  /// The threads of a workgroup. It is needed if they work together, and the kernel does not say.
  std::vector<std::int64_t> local{};
  /// As in Options. The default is the device of the tensors, if any is on one.
  std::string driver{};
  /// An access out of range then touches no other memory, and throws an IndexError.
  bool checked = true;
};

/// A kernel that runs on any driver. Copies share it, and launches from several threads take turns.
class TREADLE_API Kernel {
 public:
  /// A tensor for a buffer, a number for a scalar, or the bytes of workgroup memory. A vector or a struct is
  /// a tensor on the host.
  using Argument = std::variant<Tensor, std::int64_t, double>;

  /// `body` runs once for each kind of device, on a builder with workgroups of `threads`.
  static Kernel build(const std::string& name, int threads, std::function<void(kernel::CustomBuilder&)> body);
  /// Reads what `save` wrote, or else OpenCL C, LLVM IR or OpenCL SPIR-V. `name` may be empty if the file has
  /// one kernel, and `options` go to Clang.
  static Kernel from_file(const std::filesystem::path& path, const std::string& name = "",
                          const std::vector<std::string>& options = {});

  const std::string& name() const;
  std::vector<KernelArgument> arguments() const;

  /// Runs it and waits. The tensors that it writes change in place, on the host or on the device.
  void launch(const std::vector<Argument>& arguments, const LaunchOptions& options) const;
  /// The device's time for such a launch, on copies of the tensors.
  Profile profile(const std::vector<Argument>& arguments, const LaunchOptions& options) const;
  /// Writes a .treadle file, which needs no LLVM to read.
  void save(const std::filesystem::path& path) const;
  /// Names the kernel in this process's graphs of ATen ops.
  std::string key() const;

  struct State;

 private:
  std::shared_ptr<State> state_;
};

struct TranslateOptions {
  /// "wgsl", "spirv", "opencl-spirv", "ptx" or "llvm". By default the output's extension tells.
  std::string to{};
  /// Which of the input's kernels.
  std::string kernel{};
  /// As in LaunchOptions, and the bytes of each argument that is workgroup memory. LLVM's forms need neither.
  std::vector<std::int64_t> local{};
  std::int64_t local_bytes = 4096;
  std::vector<std::string> clang_options{};
};

/// Writes a custom kernel, or those that an ONNX model compiles to, in another form. Gives a description of
/// how each is launched.
TREADLE_API std::string translate(const std::filesystem::path& input, const std::filesystem::path& output,
                                  const TranslateOptions& options = {});

}  // namespace treadle
