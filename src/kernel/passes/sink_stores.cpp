#include <algorithm>

#include "kernel/passes/passes.hpp"

namespace treadle::kernel {
namespace {

class Sinker {
 public:
  explicit Sinker(Kernel& kernel) : kernel_(kernel), loaded_(kernel.buffers.size()) {
    kernel.walk(kernel.body, [&](Id id) {
      if (kernel[id].op == Op::Load) loaded_[kernel[id].buffer] = true;
    });
  }

  void sink(Block& block) {
    auto start = block.begin();
    for (auto at = block.begin();; ++at) {
      const bool ends = at == block.end();
      if (ends || kernel_[*at].op == Op::Loop || kernel_[*at].op == Op::Barrier || returns(*at)) {
        std::stable_partition(start, at, [&](Id id) { return !can_wait(id); });
        start = at;
      }
      if (ends) return;
      sink(kernel_.instructions[*at].body);
    }
  }

 private:
  bool returns(Id id) const {
    return kernel_[id].op == Op::Return ||
           std::ranges::any_of(kernel_[id].body, [&](Id inner) { return returns(inner); });
  }

  /// A store that the kernel never reads back, or a condition around nothing but such stores and arithmetic.
  bool can_wait(Id id) const {
    const Instruction& in = kernel_[id];
    if (in.op == Op::Store) return kernel_.buffers[in.buffer].access == Access::Write && !loaded_[in.buffer];
    return in.op == Op::If && std::ranges::all_of(in.body, [&](Id inner) {
             return kernel_[inner].op <= Op::Apply || can_wait(inner);
           });
  }

  Kernel& kernel_;
  std::vector<bool> loaded_;
};

}  // namespace

void sink_stores(Kernel& kernel) {
  // The largest workgroups have no registers to spare for values that wait.
  if (kernel.threads <= 512 && !kernel.custom) Sinker(kernel).sink(kernel.body);
}

}  // namespace treadle::kernel
