#pragma once

#include "eager/pattern.hpp"
#include "eager/runtime.hpp"
#include "frontends/aten/importer.hpp"

namespace treadle::aten {

/// A plan for a family of calls, which runs on the caller's tensors.
class Program {
 public:
  /// The plan at one set of sizes: all that a call needs but its blocks and its numbers.
  struct Instance {
    struct Launch {
      drivers::Dispatch dispatch;
      const plan::Launch* source;
      const plan::Step* step;
      /// Each parameter that is one of the call's words, and which.
      std::vector<std::pair<std::size_t, std::size_t>> words{};
    };

    Program* program;
    std::uint64_t id;
    Sizes sizes;
    std::vector<Launch> launches{};
    /// Of each buffer of the plan.
    std::vector<int64_t> bytes{};
    std::vector<Output> outputs{};
  };

  Program(Runtime::State& runtime, const Importer& importer, const Inputs& inputs, Pattern pattern);
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  ~Program();

  /// Whether the numbers that the plan depends on have their values.
  bool takes_numbers(const Inputs& inputs) const;
  /// Whether a run only gives its outputs: it writes to no input, and draws no random numbers.
  bool is_pure() const;
  /// Nothing if the plan does not serve this call.
  std::optional<Instance> instantiate(const Inputs& inputs);
  std::vector<Output> run(const Instance& instance, const Inputs& inputs, const Foreign* foreign);

 private:
  enum class Role : std::uint8_t { Temporary, Input, Output, Constant, Status, Prepared };
  struct Slot {
    Role role = Role::Temporary;
    int tensor = -1;         // Of an Input.
    bool weights = false;    // Of an Input.
    runtime::Place place{};  // Of a Constant.
    Block* block = nullptr;  // Of what is Prepared.
  };
  class Frame;

  std::vector<std::uint32_t> words_for(const Inputs& inputs) const;
  bool weights_changed(const Inputs& inputs);
  void run_timed(const Instance& instance, std::span<const drivers::Dispatch> dispatches, bool prepare);

  Runtime::State& runtime_;
  Pattern pattern_;
  plan::Plan plan_;
  std::vector<Slot> slots_;
  std::vector<runtime::Resources::PipelinePtr> pipelines_;
  std::vector<Word> words_;
  std::vector<std::pair<int, Number>> fixed_numbers_;
  std::vector<Imported::Result> results_;
  std::vector<int> written_tensors_;
  /// The address and version of each input of weights, when they were last prepared.
  std::vector<std::uint64_t> prepared_from_;
};

}  // namespace treadle::aten
