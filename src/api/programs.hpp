#pragma once

#include <list>

#include "api/runner.hpp"
#include "file/contents.hpp"

namespace treadle {

/// Runs the programs of a .treadle file, and keeps its state.
class Programs final : public Runner {
 public:
  /// The file's plan for a program, if it has one that serves the device.
  using Finder = std::function<Plan(const file::Program&)>;

  /// With `always_fixed`, each set of sizes gets a plan of its own.
  Programs(const file::Contents& contents, const DeviceInfo& device, Finder find, Compiler compiler,
           bool always_fixed);

  std::vector<Tensor> run(const Arguments& arguments, const runtime::Destinations& destinations,
                          Profile* profile) override;
  void reset() override;

 private:
  /// Takes those that are 0 out of `sizes`.
  std::size_t program_for(Sizes& sizes) const;
  const Plan& general_plan(std::size_t program);
  Plan fixed_plan(const graph::Graph& graph, const Sizes& sizes, const std::vector<Tensor>& inputs);

  const file::Contents& contents_;
  const DeviceInfo& device_;
  Finder find_;
  Compiler compiler_;
  bool always_fixed_;
  std::vector<Plan> plans_;                  // For each program that has been needed.
  std::list<std::pair<Sizes, Plan>> fixed_;  // The latest first.
  std::vector<Tensor> state_;
  Sizes counters_;
};

}  // namespace treadle
