#include <algorithm>
#include <set>

#include "kernel/passes/passes.hpp"

namespace treadle::kernel {
namespace {

constexpr int kMostWords = 64;  // That a thread holds in registers while it waits.

void hoist(Kernel& kernel, Block& block, bool keeps_marks) {
  const auto is_mark = [&](Id id) { return kernel[id].op == Op::AwaitInputs; };
  for (const Id id : block) hoist(kernel, kernel.instructions[id].body, keeps_marks);
  const auto mark = std::ranges::find_if(block, is_mark);
  if (mark == block.end()) return;

  std::set<Id> blocked;
  std::set<Id> early;
  int words = 0;
  for (const Id id : std::span(mark, block.end())) {
    const Instruction& in = kernel[id];
    const bool loads = in.op == Op::Load && kernel.buffers[in.buffer].constant && words < kMostWords;
    if ((in.op > Op::Apply && !loads) ||
        std::ranges::any_of(in.args, [&](Id arg) { return blocked.contains(arg); })) {
      blocked.insert(id);
    } else if (loads) {
      early.insert(id);
      words += in.type.lanes;
    }
  }
  for (auto at = block.end(); at-- != mark + 1;) {
    if (early.contains(*at)) early.insert_range(kernel[*at].args);
  }
  std::stable_partition(mark, block.end(), [&](Id id) { return early.contains(id); });
  if (!keeps_marks) std::erase_if(block, is_mark);
}

}  // namespace

void load_ahead(Kernel& kernel, const Capabilities& capabilities) {
  hoist(kernel, kernel.body, capabilities.target == Target::Ptx);
}

}  // namespace treadle::kernel
