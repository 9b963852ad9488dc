#include <algorithm>

#include "schedule/fusion.hpp"

namespace treadle::schedule {
namespace {

bool are_siblings(const Group& a, const Group& b) {
  return a.is_matvec() && b.is_matvec() && a.extras.empty() && b.extras.empty() &&
         a.anchors[0]->inputs[0] == b.anchors[0]->inputs[0];
}

bool must_follow(const Group& later, const Group& earlier) {
  return std::ranges::any_of(earlier.results(),
                             [&](graph::Value x) { return std::ranges::contains(later.operands, x); }) ||
         std::ranges::any_of(later.results(), [&](graph::Value x) {
           return x->overwrites() && std::ranges::contains(earlier.operands, x->inputs[0]);
         });
}

bool fits(const Group& group, const kernel::Capabilities& capabilities) {
  std::set<graph::Value> tensors(std::from_range, group.operands);
  for (const graph::Value x : group.results()) tensors.insert(x->overwrites() ? x->inputs[0] : x);
  return bindings_for(tensors, capabilities) + (group.can_fault() ? 1 : 0) <= capabilities.max_bindings;
}

}  // namespace

void join_siblings(std::vector<Group>& groups, const kernel::Capabilities& capabilities) {
  for (auto first = groups.begin(); first != groups.end();) {
    const auto next =
        !first->is_matvec() ? groups.end() : std::find_if(first + 1, groups.end(), [&](const Group& later) {
          return must_follow(later, *first) || are_siblings(*first, later);
        });
    if (next != groups.end() && !must_follow(*next, *first)) {
      Group both = *first;
      both.nodes.append_range(next->nodes);
      both.siblings.append_range(next->results());
      settle(both);
      if (fits(both, capabilities)) {
        *next = std::move(both);
        first = groups.erase(first);
        continue;
      }
    }
    ++first;
  }
}

}  // namespace treadle::schedule
