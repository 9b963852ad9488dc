#pragma once

#include "api/signature.hpp"
#include "graph/graph.hpp"
#include "runtime/executable.hpp"

namespace treadle {

/// Picks a model's plans for each call, has them compiled, and runs them.
class Runner {
 public:
  using Plan = std::shared_ptr<runtime::Executable>;
  using GraphMaker = std::function<std::unique_ptr<graph::Graph>()>;
  /// It gets the plan's inputs if all sizes are fixed.
  using Compiler = std::function<Plan(const GraphMaker&, const std::optional<std::vector<Tensor>>&)>;

  virtual ~Runner() = default;

  const std::vector<TensorInfo>& outputs() const { return outputs_; }
  /// The plans that last led to the outputs.
  const std::vector<Plan>& latest() const { return latest_; }

  /// Launches are timed into a `profile`, if there is one.
  virtual std::vector<Tensor> run(const Arguments& arguments, const runtime::Destinations& destinations,
                                  Profile* profile) = 0;
  /// Puts state back as it was at the start.
  virtual void reset() {}

 protected:
  Runner();

  std::vector<TensorInfo> outputs_;
  std::vector<Plan> latest_;
  // Random ops take these two.
  std::uint64_t entropy_;
  std::uint64_t runs_ = 0;
};

}  // namespace treadle
