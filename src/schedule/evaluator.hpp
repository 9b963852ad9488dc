#pragma once

#include "kernel/value.hpp"
#include "plan/plan.hpp"
#include "schedule/fusion.hpp"

namespace treadle::schedule {

/// The named size that a faulting kernel reports, which tells the steps that share a kernel apart.
constexpr const char* kStepNumber = "#step";

/// A run of elements: coordinates that may mention `lane(lanes)`. It exists where no condition is negative.
struct Run {
  Coordinates at;
  int lanes = 1;
  std::vector<Sym> conditions{};
};

/// The number of an element in a run of `lanes`.
inline Sym lane(int lanes) { return Sym::index(1 << 20, lanes); }

/// Emits the code for elements of a group's nodes. This is every schedule's prologue and epilogue.
/// It reads and writes vectors wherever it can prove that a run is adjacent and aligned in memory.
class Evaluator {
 public:
  Evaluator(const Group& group, kernel::Builder& b);

  /// Elements that do not exist are `fill`, or zero, and cause no access.
  kernel::Values read(graph::Value node, const Run& run, std::optional<Scalar> fill = {});
  /// Gives the value of an anchor, or of Scores: one for each lane of the runs that follow, or one for all.
  void provide(graph::Value node, kernel::Values values) { provided_[node] = std::move(values); }

  /// Gives the value of each element of an anchor, one at a time.
  void provide(graph::Value node, std::function<kernel::Value(const Coordinates&)> element) {
    elements_[node] = std::move(element);
  }

  /// Stands between the code that follows and the loads of `operand`, which it may make or replace.
  using Detour =
      std::function<kernel::Values(const Sym& position, const std::function<kernel::Values()>& load)>;
  void divert(graph::Value operand, Detour detour) { detour_ = {operand, std::move(detour)}; }

  /// The kernel's buffer for `node`, if that is an operand.
  std::optional<int> buffer_of(graph::Value node) const {
    return buffers_.contains(node) ? std::optional(buffers_.at(node)) : std::nullopt;
  }

  /// Computes and stores a run of the group's body, and of each extra of its shape.
  void write(const Run& run) { write(run, group_.body->shape); }
  /// The same for those of the body and the extras that have `shape`.
  void write(const Run& run, const Shape& shape);
  /// The same for one result, and its extras, of a run that exists whole.
  void write(graph::Value result, const Run& run);
  /// Makes the reads of that, which a later `write` then reuses, but stores nothing and reports no fault.
  void rehearse(graph::Value result, const Run& run);

  /// Stores a run of one of the group's results, at its own coordinates, or for an Assign at the body's.
  void store(graph::Value result, const Coordinates& at, const kernel::Values& values);
  int result_buffer() const { return results_.at(group_.result); }

  /// The coordinates that a Gather or a Scatter names at `at`, and whether they are in range.
  std::pair<Coordinates, kernel::Value> locate(graph::Value node, Coordinates at,
                                               const kernel::Values& indices, kernel::Value active);

  void fault(plan::Fault kind, kernel::Value condition);
  /// Reports any fault, which waits until now so that no branch stands between loads, and gives the kernel.
  kernel::Kernel finish();

 private:
  /// Some lanes of the run that was asked for.
  struct Part {
    int lanes;
    int first;
    kernel::Value active;
  };
  using Step = std::function<kernel::Values(const Run&, const Part&)>;

  static kernel::Values in_halves(const Run& run, const Part& part, const Step& step);
  graph::Values written_with(graph::Value result) const;
  std::optional<kernel::Value> holds(const Run& run);

  kernel::Values evaluate(graph::Value node, const Coordinates& at, const Part& part);
  kernel::Values compute(graph::Value node, const Coordinates& at, const Part& part);
  kernel::Values guarded(graph::Value node, const Run& run, const Scalar& fill, const Part& part);
  kernel::Values load(graph::Value node, const Coordinates& at, const Part& part);
  kernel::Values map(graph::Value node, const Coordinates& at, const Part& part);
  kernel::Values unpack(graph::Value node, const Coordinates& at, const Part& part);
  kernel::Values concat(graph::Value node, const Coordinates& at, const Part& part);
  kernel::Values gather(graph::Value node, const Coordinates& at, const Part& part);
  kernel::Values split(graph::Value node, const Coordinates& at, const Part& part);
  kernel::Value size(DType dtype, const Sym& value);
  kernel::Value constant(const Scalar& value);

  const Group& group_;
  kernel::Builder& b_;
  std::map<graph::Value, int> buffers_;
  std::map<graph::Value, int> results_;
  int status_;
  std::vector<kernel::Variable> faults_;
  std::pair<graph::Value, Detour> detour_;
  std::map<graph::Value, kernel::Values> provided_;
  std::map<graph::Value, std::function<kernel::Value(const Coordinates&)>> elements_;
  std::map<std::tuple<graph::Value, Coordinates, int, int, kernel::Id>, kernel::Values> known_;
};

}  // namespace treadle::schedule
