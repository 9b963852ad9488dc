#include "custom/launch.hpp"
#include "file/kernels.hpp"
#include "schedule/evaluator.hpp"
#include "schedule/schedule.hpp"

namespace treadle::schedule {

Choices custom_kernel(const Group& group, const kernel::Capabilities& capabilities) {
  const graph::Value node = group.result;
  const auto way = [&group, &capabilities, node](bool planar) {
    custom::Binding binding{
        .operands{}, .numbers = node->index, .fault = Sym::size(kStepNumber), .planar = planar};
    for (const graph::Value x : node->inputs) {
      const auto number = std::ranges::find(group.operands, x) - group.operands.begin();
      binding.operands.push_back({static_cast<int>(number), x->bytes()});
    }
    if (group.can_fault()) binding.status = {group.status_operand(), int64_t{4} * plan::kFaultKinds};
    return Kernels{custom::specialize(file::decode_kernel(node->data), binding, capabilities)};
  };
  const auto [across, down] = custom::plane(node->index);
  if (down == 1) return only(std::bind_front(way, false));
  // Every device has WebGPU's limit on the second axis.
  return guarded(std::bind_front(way, true),
                 {capabilities.max_groups - across, kernel::Capabilities().max_groups - down},
                 std::bind_front(way, false));
}

}  // namespace treadle::schedule
