#pragma once

#include "api/runner.hpp"
#include "frontends/onnx/importer.hpp"

namespace treadle {

/// The plans of one ONNX model. Wherever the importer needs a value that depends on data, a stage ends: its
/// plan gives that value, and keeps on the device what later stages need. The answers so far pick the next
/// stage. Most models have one.
class Stages final : public Runner {
 public:
  /// Compiles the first stage, if it can. With `always_fixed`, each set of sizes gets plans of its own.
  Stages(onnx::Importer importer, Compiler compiler, bool always_fixed);

  std::vector<Tensor> run(const Arguments& arguments, const runtime::Destinations& destinations,
                          Profile* profile) override;

 private:
  class Run;

  struct Stage {
    Plan plan{};
    std::vector<std::size_t> slots{};
    /// With no plan, the host works out the answer from these.
    Shape expressions{};
    std::vector<Sym> requirements{};
    bool asks = true;
    /// Whether the answer may become sizes, so that its value does not pick the next stage.
    bool gives_sizes = false;
    /// It runs until its answer is false, each time with this output in this slot.
    std::optional<std::pair<std::size_t, std::size_t>> feedback{};
    std::uint64_t last_run = 0;
  };

  void forget_old_stages();

  std::optional<onnx::Importer> importer_;  // Holds the weights, so a model with one fixed plan drops it.
  Compiler compiler_;
  bool always_fixed_;
  std::size_t input_count_;
  /// Sizes whose values some op needs while it is built.
  std::set<std::string> pinned_;
  std::map<std::string, Stage> stages_;
  std::size_t most_spare_stages_ = 64;
};

}  // namespace treadle
