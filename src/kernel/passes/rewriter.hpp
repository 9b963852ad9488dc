#pragma once

#include "kernel/value.hpp"

namespace treadle::kernel {

/// Builds a kernel again, in order, letting a pass replace any instruction by any number of values.
class Rewriter {
 public:
  explicit Rewriter(const Kernel& source) : source(source), b(source), results_(source.instructions.size()) {}
  virtual ~Rewriter() = default;

  Kernel run();

 protected:
  /// The values that stand for `in` from here on.
  virtual Values rewrite(const Instruction& in) = 0;

  /// Adds whatever follows the last instruction.
  virtual void finish() {}

  /// Adds `in` as it is, with the first value of each argument.
  Values copy(const Instruction& in);
  const Values& values(Id id);
  /// The first value of each argument.
  Values args(const Instruction& in);

  const Kernel& source;
  Builder b;

 private:
  void block(const Block& ids);

  std::vector<Values> results_;
};

}  // namespace treadle::kernel
