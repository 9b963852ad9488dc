#include <algorithm>

#include "base/check.hpp"
#include "kernel/ir.hpp"

namespace treadle::kernel {
namespace {

class Verifier {
 public:
  explicit Verifier(const Kernel& kernel)
      : kernel_(kernel), visible_(kernel.instructions.size()), varies_(kernel.instructions.size()) {}

  void block(const Block& ids, bool divergent) {
    for (const Id id : ids) {
      const Instruction& in = kernel_[id];
      for (const Id arg : in.args) {
        ensure(visible_[arg] || kernel_[arg].op == Op::Constant, "a value is used inside its scope");
      }
      types(in);
      varies_[id] = in.op == Op::Thread || in.op == Op::Get || in.op == Op::Load || in.op == Op::AtomicAdd ||
                    std::ranges::any_of(in.args, [&](Id arg) -> bool { return varies_[arg]; });
      const bool collective = in.op == Op::Barrier || in.op == Op::Shuffle || in.op >= Op::MatrixLoad;
      ensure(!collective || kernel_.custom || !(divergent || some_returned_),
             "every thread reaches a collective operation");
      some_returned_ = some_returned_ || (in.op == Op::Return && divergent);
      visible_[id] = true;
      ensure((in.op != Op::Break && in.op != Op::AtomicSwap) || loops_ > 0, "only a loop is left");
      loops_ += in.op == Op::Loop ? 1 : 0;
      block(in.body, divergent || varies_[id]);
      loops_ -= in.op == Op::Loop ? 1 : 0;
      visible_[id] = !has_effect(in.op) || in.op == Op::AtomicAdd;
    }
    for (const Id id : ids) visible_[id] = false;
  }

 private:
  void types(const Instruction& in) const {
    const auto arg = [&](std::size_t i) { return kernel_[in.args.at(i)].type; };
    if (in.buffer >= 0) {
      ensure(arg(0) == Type{DType::U32}, "an index is a U32");
      ensure(!has_effect(in.op) || kernel_.buffers.at(in.buffer).access != Access::Read,
             "a written buffer is writable");
    }
    if (in.op == Op::If) ensure(arg(0) == Type{DType::Bool}, "a condition is a Bool");
    if (in.op == Op::Loop) ensure(arg(0) == Type{DType::U32}, "a loop's count is a U32");
    if (in.op == Op::Set) ensure(arg(0) == arg(1), "a variable keeps its type");
    if (in.op == Op::Store) {
      ensure(std::ssize(in.args) == in.type.lanes + 1, "a store has a value for each lane");
      ensure(arg(1).dtype == computed_as(in.type.dtype), "a stored value has the store's type");
    }
    if (in.op == Op::Apply && in.args.size() > 1 && in.fn != Fn::Shl && in.fn != Fn::Shr) {
      ensure(arg(in.args.size() - 2) == arg(in.args.size() - 1), "a function's arguments have one type");
    }
  }

  const Kernel& kernel_;
  std::vector<bool> visible_;
  std::vector<bool> varies_;
  bool some_returned_ = false;
  int loops_ = 0;
};

}  // namespace

void verify(const Kernel& kernel) { Verifier(kernel).block(kernel.body, false); }

}  // namespace treadle::kernel
