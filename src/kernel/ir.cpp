#include "kernel/ir.hpp"

namespace treadle::kernel {
namespace {

constexpr auto kOpNames = std::to_array<std::string_view>(
    {"constant", "thread",     "group",     "parameter", "apply",       "load",         "extract",
     "store",    "atomic_and", "atomic_or", "declare",   "get",         "set",          "shuffle",
     "barrier",  "if",         "loop",      "return",    "matrix_load", "matrix_store", "matrix_fma"});
static_assert(kOpNames.size() == static_cast<std::size_t>(Op::MatrixFma) + 1);

void print(const Kernel& kernel, const Block& block, const std::string& indent, std::string& text) {
  const auto operand = [&](Id id) {
    return kernel[id].op == Op::Constant ? to_string(kernel[id].constant) : format("%{}", id);
  };
  for (const Id id : block) {
    const Instruction& in = kernel[id];
    text += indent;
    if (!has_effect(in.op) || in.op == Op::Loop)
      text += format("%{}: {}x{} = ", id, in.type.dtype, in.type.lanes);
    text += in.op == Op::Apply ? name_of(in.fn) : kOpNames[static_cast<std::size_t>(in.op)];
    if (in.buffer >= 0) text += format(" b{}", in.buffer);
    if (in.immediate != 0) text += format(" #{}", in.immediate);
    text += format("({})\n", join(in.args, ", ", operand));
    print(kernel, in.body, indent + "  ", text);
  }
}

}  // namespace

bool has_effect(Op op) {
  switch (op) {
    case Op::Store:
    case Op::AtomicAnd:
    case Op::AtomicOr:
    case Op::Set:
    case Op::Barrier:
    case Op::If:
    case Op::Loop:
    case Op::Return:
    case Op::MatrixStore: return true;
    default: return false;
  }
}

std::string to_string(const Kernel& kernel) {
  std::string text = format("kernel {}({}): {} groups of {} threads\n", kernel.name, join(kernel.parameters),
                            join(kernel.grid, " x "), kernel.threads);
  print(kernel, kernel.body, "  ", text);
  return text;
}

}  // namespace treadle::kernel
