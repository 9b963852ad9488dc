#pragma once

#include <algorithm>

#include "kernel/ir.hpp"
#include "schedule/attention_layout.hpp"
#include "schedule/fusion.hpp"

namespace treadle::schedule {

/// One way to compute a group: kernels that run in order.
using Kernels = std::vector<kernel::Kernel>;

/// The ways that a schedule has. Each serves any sizes; they differ in speed. They refer to the group and
/// the capabilities that the schedule was given.
struct Choices {
  std::vector<std::function<Kernels()>> candidates;

  struct Guarded {
    std::size_t candidate;
    std::vector<Sym> guards;
  };
  /// The first with no negative guard is the one to use, unless a tuner finds better. The last has none.
  std::vector<Guarded> defaults;
};

inline Choices only(std::function<Kernels()> way) { return {{std::move(way)}, {{0, {}}}}; }

/// `usual` where no guard is negative, and else `other`. A tuner, whose sizes are fixed, gets no choice, so
/// this suits kernels that must not run again on their own results.
inline Choices guarded(std::function<Kernels()> usual, const std::vector<Sym>& guards,
                       std::function<Kernels()> other) {
  if (std::ranges::any_of(guards, [](const Sym& room) { return proves_less(room, 0); }))
    return only(std::move(other));
  if (std::ranges::all_of(guards, proves_nonnegative)) return only(std::move(usual));
  return {{std::move(usual), std::move(other)}, {{0, guards}, {1, {}}}};
}

constexpr int kMaxVariants = 4;

Choices elementwise(const Group& group);
Choices scatter(const Group& group, const kernel::Capabilities& capabilities);
Choices custom_kernel(const Group& group, const kernel::Capabilities& capabilities);
Choices scan(const Group& group, const kernel::Capabilities& capabilities);
Choices sort(const Group& group, const kernel::Capabilities& capabilities);
Choices fourier(const Group& group, const kernel::Capabilities& capabilities);
Choices segments(const Group& group, const kernel::Capabilities& capabilities);
/// Nothing unless the group reduces small windows that overlap.
std::optional<Choices> windows(const Group& group, const kernel::Capabilities& capabilities);
Choices reduction(const Group& group, const kernel::Capabilities& capabilities);
Choices product(const Group& group, const kernel::Capabilities& capabilities);
Choices matvec(const Group& group, const kernel::Capabilities& capabilities);
Choices single_query(const Group& group, const kernel::Capabilities& capabilities);
Choices attention(const Group& group, const kernel::Capabilities& capabilities);

inline Choices schedule(const Group& group, const kernel::Capabilities& capabilities) {
  if (group.anchors.empty()) return elementwise(group);
  switch (group.anchors[0]->kind) {
    case graph::Kind::Reduce:
      if (auto sliding = windows(group, capabilities)) return std::move(*sliding);
      return reduction(group, capabilities);
    case graph::Kind::Contract: return (group.is_matvec() ? matvec : product)(group, capabilities);
    case graph::Kind::Attention:
      return (has_single_query(group.anchors[0]) ? single_query : attention)(group, capabilities);
    case graph::Kind::Scan: return scan(group, capabilities);
    case graph::Kind::Sort: return sort(group, capabilities);
    case graph::Kind::Fourier: return fourier(group, capabilities);
    case graph::Kind::Segments: return segments(group, capabilities);
    case graph::Kind::Custom: return custom_kernel(group, capabilities);
    default: return scatter(group, capabilities);
  }
}

}  // namespace treadle::schedule
