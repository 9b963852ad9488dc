#include "custom/launch.hpp"
#include "file/kernels.hpp"
#include "schedule/evaluator.hpp"
#include "schedule/schedule.hpp"

namespace treadle::schedule {

Choices custom_kernel(const Group& group, const kernel::Capabilities& capabilities) {
  return only([&] {
    const graph::Value node = group.result;
    custom::Binding binding{{}, node->index};
    for (const graph::Value x : node->inputs) {
      const auto number = std::ranges::find(group.operands, x) - group.operands.begin();
      binding.operands.push_back({static_cast<int>(number), x->bytes()});
    }
    if (group.can_fault()) binding.status = {group.status_operand(), int64_t{4} * plan::kFaultKinds};
    binding.fault = Sym::size(kStepNumber);
    return Kernels{custom::specialize(file::decode_kernel(node->data), binding, capabilities)};
  });
}

}  // namespace treadle::schedule
