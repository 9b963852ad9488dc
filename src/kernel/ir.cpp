#include "kernel/ir.hpp"

#include "base/bytes.hpp"

namespace treadle::kernel {
namespace {

constexpr auto kOpNames = std::to_array<std::string_view>(
    {"constant",     "thread",       "group",        "parameter",     "apply",        "load",
     "extract",      "store",        "atomic_and",   "atomic_or",     "atomic_add",   "atomic_swap",
     "declare",      "get",          "set",          "shuffle",       "await_inputs", "barrier",
     "if",           "loop",         "break",        "return",        "copy_async",   "commit_copies",
     "await_copies", "init_signal",  "expect_bytes", "await_signal",  "tensor_copy",  "fence_shared",
     "matrix_load",  "matrix_store", "matrix_fma",   "fragment_load", "fragment_fma", "group_fma",
     "group_start",  "group_commit", "group_await"});
static_assert(kOpNames.size() == static_cast<std::size_t>(Op::GroupAwait) + 1);

void print(const Kernel& kernel, const Block& block, const std::string& indent, std::string& text) {
  const auto operand = [&](Id id) {
    return kernel[id].op == Op::Constant ? to_string(kernel[id].constant) : format("%{}", id);
  };
  for (const Id id : block) {
    const Instruction& in = kernel[id];
    text += indent;
    if (!has_effect(in.op) || in.op == Op::Loop || in.op == Op::AtomicAdd)
      text += format("%{}: {}x{} = ", id, in.type.dtype, in.type.lanes);
    text += in.op == Op::Apply ? name_of(in.fn) : name_of(in.op);
    if (in.buffer >= 0) text += format(" b{}", in.buffer);
    if (in.immediate != 0) text += format(" #{}", in.immediate);
    text += format("({})\n", join(in.args, ", ", operand));
    print(kernel, in.body, indent + "  ", text);
  }
}

}  // namespace

std::vector<int> shared_offsets(const Kernel& kernel) {
  constexpr int kSwizzleBytes = 1024;
  std::vector<int> offsets{0};
  for (const Buffer& buffer : kernel.buffers) {
    const auto bytes = static_cast<int>(buffer.access == Access::Shared ? buffer.bytes.constant() : 0);
    offsets.push_back(offsets.back() + round_up(bytes, kSwizzleBytes));
  }
  return offsets;
}

std::string_view name_of(Op op) { return kOpNames[static_cast<std::size_t>(op)]; }

bool has_effect(Op op) {
  switch (op) {
    case Op::Store:
    case Op::AtomicAnd:
    case Op::AtomicOr:
    case Op::AtomicAdd:
    case Op::AtomicSwap:
    case Op::Set:
    case Op::AwaitInputs:
    case Op::Barrier:
    case Op::If:
    case Op::Loop:
    case Op::Break:
    case Op::Return:
    case Op::MatrixStore: return true;
    default: return (op >= Op::CopyAsync && op <= Op::FenceShared) || op >= Op::GroupFma;
  }
}

std::string to_string(const Kernel& kernel) {
  std::string text = format("kernel {}({}): {} groups of {} threads\n", kernel.name, join(kernel.parameters),
                            join(kernel.grid, " x "), kernel.threads);
  print(kernel, kernel.body, "  ", text);
  return text;
}

}  // namespace treadle::kernel
