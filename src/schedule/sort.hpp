#pragma once

#include "schedule/schedule.hpp"

namespace treadle::schedule {

/// Longer rows are sorted by digits.
constexpr int kLongestNetwork = 2048;

/// `padded` is a power of two that no row is longer than.
kernel::Kernel sort_by_network(const Group& group, int padded, const kernel::Capabilities& capabilities);

/// The most scratch memory that a Sort takes.
inline Sym sort_scratch_bytes(graph::Value node) {
  return proves_less(node->shape[node->axes[0]], kLongestNetwork + 1) ? 0 : node->count() * 18;
}

}  // namespace treadle::schedule
