#include "kernel/passes/rewriter.hpp"

namespace treadle::kernel {

Kernel Rewriter::run() {
  block(source.body);
  finish();
  return b.finish();
}

void Rewriter::block(const Block& ids) {
  for (const Id id : ids) {
    const Instruction& in = source[id];
    if (in.op == Op::If) {
      b.when(args(in)[0], [&] { block(in.body); });
    } else if (in.op == Op::Loop) {
      b.loop(args(in)[0], [&](Value counter) {
        results_[id] = {counter};
        block(in.body);
      });
    } else {
      results_[id] = rewrite(in);
    }
  }
}

Values Rewriter::copy(const Instruction& in) {
  const Values operands = args(in);
  if (in.op == Op::Apply) return {b.apply(in.fn, in.type.dtype, operands)};
  Instruction same = in;
  for (std::size_t i = 0; i < operands.size(); ++i) same.args[i] = operands[i].id;
  return {b.add(std::move(same))};
}

const Values& Rewriter::values(Id id) {
  if (results_[id].empty() && source[id].op == Op::Constant) results_[id] = rewrite(source[id]);
  return results_[id];
}

Values Rewriter::args(const Instruction& in) {
  Values operands;
  for (const Id id : in.args) operands.push_back(values(id).at(0));
  return operands;
}

}  // namespace treadle::kernel
