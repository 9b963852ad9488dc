#pragma once

#include "kernel/ir.hpp"
#include "schedule/fusion.hpp"

namespace treadle::schedule {

/// One way to compute a group: kernels that run in order.
struct Variant {
  std::vector<kernel::Kernel> kernels;
  /// The first variant with no negative guard runs. The last has none.
  std::vector<Sym> guards{};
};
using Variants = std::vector<Variant>;

constexpr int kMaxVariants = 4;

/// The workgroups that run at once on a large GPU at one to each of its cores. Schedules aim to fill this.
constexpr int kCores = 128;

Variants elementwise(const Group& group);
Variants scatter(const Group& group);
Variants reduction(const Group& group, const kernel::Capabilities& capabilities);
Variants product(const Group& group, const kernel::Capabilities& capabilities);
Variants attention(const Group& group, const kernel::Capabilities& capabilities);
bool attention_fits(const kernel::Capabilities& capabilities, DType dtype, int64_t key_width,
                    int64_t value_width);

inline Variants schedule(const Group& group, const kernel::Capabilities& capabilities) {
  if (group.anchors.empty()) return elementwise(group);
  switch (group.anchors[0]->kind) {
    case graph::Kind::Reduce: return reduction(group, capabilities);
    case graph::Kind::Contract: return product(group, capabilities);
    case graph::Kind::Attention: return attention(group, capabilities);
    default: return scatter(group);
  }
}

}  // namespace treadle::schedule
