// A launch of a custom kernel, as nodes of a graph and as a kernel for a device.
//
// A Custom node's inputs are the kernel's buffers, and then its constants. Its `index` is the launch's
// `numbers`, and its `number` says whether accesses are checked.
#pragma once

#include "graph/graph.hpp"
#include "kernel/definition.hpp"

namespace treadle::custom {

/// A definition, and its file.
struct Source {
  kernel::Definition definition;
  Bytes file;
};

/// Keeps a kernel until the process ends, for graphs that name it by the key that this gives.
std::string enrol(const std::shared_ptr<const Source>& source);
const Source& enrolled(const std::string& key);

/// The items and the workgroup along three axes, which the words of each argument follow in a launch's
/// numbers. `local` may be empty.
Shape geometry(const kernel::Definition& definition, Shape grid, std::vector<int64_t> local);

/// The words that pass one lane of a scalar. Throws if its dtype does not hold the value.
Shape words_of(const kernel::Argument& argument, Scalar value);
void check_dtype(const kernel::Argument& buffer, DType given);

/// Gives the new value of each buffer that the kernel writes. With `in_place` it changes those buffers
/// themselves, which are Inputs, or results of a launch that nothing else reads.
graph::Values launch(const Source& source, graph::Values buffers, Shape numbers, bool checked,
                     bool in_place = false);

/// What a definition's buffers and parameters stand for in one launch.
struct Binding {
  struct Operand {
    int number;
    Sym bytes;
  };
  std::vector<Operand> operands;  ///< For each buffer, and then the constants.
  Shape numbers;
  /// If there is one, an access out of range writes `fault` to its first word, and touches nothing else.
  std::optional<Operand> status{};
  Sym fault{};
  /// Workgroups have the two axes of `plane`, and not one, which saves each thread a division.
  bool planar = false;
};

/// The workgroups along the first axis, and along the other two together.
std::array<Sym, 2> plane(const Shape& numbers);

/// Throws if the device cannot run it.
kernel::Kernel specialize(const kernel::Definition& definition, const Binding& binding,
                          const kernel::Capabilities& capabilities);

}  // namespace treadle::custom
