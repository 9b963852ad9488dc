// A custom kernel, before it knows its launch.
#pragma once

#include <optional>

#include "base/bytes.hpp"
#include "kernel/capabilities.hpp"
#include "kernel/value.hpp"

#pragma GCC visibility push(default)
namespace treadle::kernel {

enum class Role : std::uint8_t {
  Buffer,
  Local,  ///< Workgroup memory, whose size each launch gives.
  Scalar,
};

struct Argument {
  std::string name;
  Role role;
  /// With none, a buffer takes any elements, and a scalar is `lanes` raw words.
  std::optional<DType> dtype{};
  int lanes = 1;
  bool written = false;

  /// A lane is passed as a kernel computes on it.
  DType passed_as() const { return computed_as(dtype.value_or(DType::U32)); }
  int words() const { return role == Role::Buffer ? 0 : lanes * (size_of(passed_as()) == 8 ? 2 : 1); }
};

/// Where a thread is in a launch, along one of three axes.
enum class Place : std::uint8_t { Item, Items, Thread, Threads, Group, Groups };

struct Definition {
  /// A buffer's operand is its argument's position, or for the constants the one after the last.
  /// Its parameters are places and the words of scalars, which `meaning_of` tells apart.
  Kernel code;
  std::vector<Argument> arguments{};
  /// The threads of a workgroup along each axis, or zeros if each launch says.
  std::array<int, 3> local{};
  /// The threads of a launch that gives no grid, or 0.
  int64_t items = 0;
  std::optional<Bytes> constants{};

  /// Whether threads know of their workgroup, so that a grid must be whole workgroups.
  bool is_cooperative() const;
};

/// A place along `axis`, or else word `axis` of an argument.
struct Meaning {
  std::optional<Place> place;
  int axis;
  int argument = 0;
};
Sym parameter_for(Meaning meaning);
Meaning meaning_of(const Sym& parameter);

/// A Builder that also declares a custom kernel's arguments, in the order in which a launch gives them.
class CustomBuilder : public Builder {
 public:
  /// `local` is as in Definition.
  CustomBuilder(const std::string& name, std::array<int, 3> local, const Capabilities& capabilities = {});

  /// What the device has. A kernel that is saved, or given to PyTorch, is built for the defaults.
  const Capabilities& capabilities() const { return capabilities_; }

  /// An argument in device memory, for `load`, `store` and atomics.
  int buffer(std::string name, std::optional<DType> dtype = {});
  /// Workgroup memory, of a size that each launch gives, or of `bytes`.
  int local(std::string name);
  int shared(int64_t bytes);
  /// An array of each thread's own.
  int array(int64_t bytes);
  /// A table that is part of the kernel. There is at most one.
  int constants(Bytes content);

  Value scalar(std::string name, DType dtype) { return scalars(std::move(name), dtype, 1)[0]; }
  Values scalars(std::string name, std::optional<DType> dtype, int lanes);
  /// An I32 argument of at least 1, for symbolic indices.
  Sym size(std::string name);

  /// A U32.
  Value place(Place place, int axis = 0) { return parameter(parameter_for({place, axis})); }
  /// A barrier that also shows the workgroup's writes to buffers.
  void full_barrier() { add({.op = Op::Barrier, .immediate = 1}); }

  /// Throws an InputError if the kernel is not well formed.
  Definition define();

 private:
  int add_argument(Argument argument);

  Capabilities capabilities_;
  Definition definition_;
};

}  // namespace treadle::kernel
#pragma GCC visibility pop
