#include <limits>

#include "kernel/passes/passes.hpp"
#include "kernel/passes/rewriter.hpp"

namespace treadle::kernel {
namespace {

class FoldGrid final : public Rewriter {
 public:
  FoldGrid(const Kernel& kernel, int64_t limit) : Rewriter(kernel) {
    const Sym& groups = kernel.grid[0];
    const Sym rows = ceil_div(groups, limit);
    const Sym columns = ceil_div(groups, rows);
    b.kernel().grid = {columns, rows};
    group_ = b.add({.op = Op::Group, .immediate = 1}) * b.parameter(columns) + b.add({Op::Group});
    b.when(b.parameter(groups) <= group_, [&] { b.add({Op::Return}); });
  }

 private:
  Values rewrite(const Instruction& in) override { return in.op == Op::Group ? Values{group_} : copy(in); }

  Value group_;
};

}  // namespace

Kernel fold_grid(const Kernel& kernel, const Capabilities& capabilities) {
  const int64_t most =
      std::min<int64_t>(interval_of(kernel.grid[0]).high, std::numeric_limits<std::int32_t>::max());
  return most <= capabilities.max_groups || kernel.grid[1] != 1
             ? kernel
             : FoldGrid(kernel, capabilities.max_groups).run();
}

}  // namespace treadle::kernel
