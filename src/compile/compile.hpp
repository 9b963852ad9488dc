#pragma once

#include "graph/graph.hpp"
#include "kernel/capabilities.hpp"
#include "kernel/ir.hpp"
#include "plan/plan.hpp"

namespace treadle {

struct CompileOptions {
  /// Without this, each op gets kernels of its own.
  bool fuse = true;
  /// For fixed sizes: which of a group's candidates to use, given its listing. Candidate 0 is the default.
  /// Where this has no answer, the step gets a variant for each of the first `kTunedCandidates`.
  std::function<std::optional<std::size_t>(const std::string&)> tuned{};
  /// Other plans hold the same weights, so this one makes no merged copies of them.
  bool shares_weights = false;
  /// The caller brings a buffer for each output, and it holds nothing else.
  bool separate_outputs = false;
  /// The number that a step reports on a fault, from its fallible sources. By default it is the step's own.
  std::function<int(const std::vector<std::string>&)> fault_number{};
  /// Any thread calls this with a kernel's code, the kernel before it was lowered, and how many operands it
  /// reads.
  std::function<void(const std::string&, const kernel::Kernel&, int)> observe{};
};

constexpr std::size_t kTunedCandidates = 16;

/// Takes each of the named features out of `capabilities`, or out of the result.
CompileOptions without(const std::vector<std::string>& features, kernel::Capabilities& capabilities);

/// Optimises `graph` in place and plans it for a device.
plan::Plan compile(graph::Graph& graph, const kernel::Capabilities& capabilities,
                   const CompileOptions& options);

}  // namespace treadle
