// What a .treadle file holds.
#pragma once

#include <treadle/treadle.hpp>

#include "graph/declared.hpp"
#include "graph/graph.hpp"
#include "kernel/capabilities.hpp"
#include "plan/plan.hpp"

namespace treadle::file {

/// A tensor of fixed shape that runs update in place.
struct State : Declared {
  std::optional<Bytes> initial{};  ///< Zeros if there is none.
};

/// A named size that no input has. It is 1 after a reset, and each run adds `step` to it.
struct Counter {
  std::string name;
  Sym step;
  /// What the steps may add up to.
  int64_t most;
};

struct CompiledPlan {
  std::string target;
  kernel::Capabilities capabilities;
  /// A reader decodes only the plan that it needs.
  std::function<plan::Plan()> plan;
};

/// The model at the sizes for which none of its graph's requirements is negative.
///
/// The graph's inputs are the model's, then its state, and then perhaps two I64 for random ops. Its outputs
/// are the model's, and then the writes to state. A plan leaves those writes out of its outputs.
struct Program {
  std::shared_ptr<graph::Graph> graph;
  /// It serves runs in which just these sizes are 0, in the order of their names. Its graph has none of them.
  std::vector<std::string> empty{};
  std::vector<CompiledPlan> plans{};
};

/// A model that is not one graph, since its shapes or branches depend on data, stays as ONNX.
struct OnnxFiles {
  Bytes model;
  std::map<std::string, Bytes> external_data;
};

struct Contents {
  std::vector<Declared> inputs{};
  std::vector<Declared> outputs{};
  std::map<std::string, Bounds> sizes{};
  std::vector<State> state{};
  std::vector<Counter> counters{};
  /// The last is the most general.
  std::vector<Program> programs{};
  std::optional<OnnxFiles> onnx{};
  /// The version of Treadle that made the plans.
  std::string compiler{};
  /// Why there is no plan for browsers, if one was wanted.
  std::string not_for_browsers{};

  /// A decoder's programs would each merge its weights in their own way.
  bool shares_weights() const { return !counters.empty(); }
};

/// The file, in pieces.
std::vector<Bytes> encode(Contents contents);
/// Weights refer to the bytes of `file`.
Contents decode(const Bytes& file);

}  // namespace treadle::file
