#pragma once

#include "kernel/value.hpp"

#pragma GCC visibility push(default)
namespace treadle::kernel {

/// The combination that sums.
inline Values added(Values a, const Values& b) {
  for (std::size_t i = 0; i < a.size(); ++i) a[i] = a[i] + b[i];
  return a;
}

/// Combines values across threads: by shuffles inside a subgroup, and through shared memory beyond one.
class Collective {
 public:
  using Combine = std::function<Values(const Values&, const Values&)>;

  /// `subgroup` is the least size of one, or 0.
  Collective(Builder& b, int subgroup) : b_(b), subgroup_(subgroup) {}

  /// Gives each of `count` threads that are `stride` apart the combination of all their states.
  /// Both are powers of two, `combine` commutes, and the whole workgroup takes part.
  Values combine(Values state, int stride, int count, const Combine& combine);

  /// For `count` neighbouring threads: the combination of the states before this thread's, starting from
  /// `none`, and that of all.
  std::pair<Values, Values> scan(Values state, Values none, int count, const Combine& combine);

  /// Sums each of `shares`, which are F32, over `count` neighbouring threads. The first of them runs `body`.
  /// A workgroup does this once.
  void sum_to_first(Values shares, int count, const std::function<void(const Values&)>& body);

 private:
  Values through_shared(const Values& state, int stride, int count, const Combine& combine);

  Builder& b_;
  int subgroup_;
  int buffer_ = -1;
  int sums_ = -1;
};

}  // namespace treadle::kernel
#pragma GCC visibility pop
