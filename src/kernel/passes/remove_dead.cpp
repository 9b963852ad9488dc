#include <ranges>

#include "kernel/passes/passes.hpp"

namespace treadle::kernel {
namespace {

/// Goes backwards, so that every use of a value is seen before the value.
void sweep(Kernel& kernel, Block& block, std::vector<bool>& used) {
  for (const Id id : std::views::reverse(block)) {
    Instruction& in = kernel.instructions[id];
    sweep(kernel, in.body, used);
    if (has_effect(in.op)) used[id] = (in.op != Op::If && in.op != Op::Loop) || !in.body.empty();
    if (!used[id]) continue;
    for (const Id arg : in.args) used[arg] = true;
  }
  std::erase_if(block, [&](Id id) { return !used[id]; });
}

}  // namespace

void remove_dead(Kernel& kernel) {
  std::vector<bool> used(kernel.instructions.size());
  sweep(kernel, kernel.body, used);

  std::vector<Buffer> kept;
  std::vector<int> numbers(kernel.buffers.size(), -1);
  const auto renumber = [&](int& buffer) {
    if (buffer < 0) return;
    if (numbers[buffer] < 0) {
      numbers[buffer] = static_cast<int>(kept.size());
      kept.push_back(kernel.buffers[buffer]);
    }
    buffer = numbers[buffer];
  };
  kernel.walk(kernel.body, [&](Id id) {
    renumber(kernel.instructions[id].buffer);
    renumber(kernel.instructions[id].source);
  });
  for (TensorMap& map : kernel.maps) renumber(map.buffer);
  kernel.buffers = std::move(kept);
}

}  // namespace treadle::kernel
