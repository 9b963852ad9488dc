#include <algorithm>

#include "kernel/passes/passes.hpp"
#include "kernel/passes/rewriter.hpp"

namespace treadle::kernel {
namespace {

bool too_long(const Buffer& buffer, int64_t limit) {
  return buffer.bytes.is_constant() && buffer.bytes.constant() > limit;
}

class SplitBindings final : public Rewriter {
 public:
  SplitBindings(const Kernel& kernel, int64_t limit) : Rewriter(kernel), limit_(limit) {
    for (const Buffer& whole : kernel.buffers) {
      auto& pieces = pieces_.emplace_back();
      for (int64_t offset = 0; too_long(whole, limit) && offset < whole.bytes.constant(); offset += limit) {
        Buffer piece = whole;
        piece.offset = offset;
        piece.bytes = std::min(limit, whole.bytes.constant() - offset);
        pieces.push_back(b.add_buffer(piece));
      }
    }
  }

 private:
  Values rewrite(const Instruction& in) override {
    if (in.buffer < 0 || pieces_[in.buffer].empty()) return copy(in);
    const int64_t elements = limit_ / source.buffers[in.buffer].element_bytes;
    const Values operands = args(in);
    const auto loaded =
        in.op == Op::Load || in.op == Op::AtomicAdd ? std::optional(b.declare(in.type)) : std::nullopt;
    int number = 0;
    for (const int piece : pieces_[in.buffer]) {
      b.when(operands[0] / elements == number++, [&] {
        Instruction access = in;
        access.buffer = piece;
        std::ranges::transform(operands, access.args.begin(), &Value::id);
        access.args[0] = (operands[0] % elements).id;
        const Value value = b.add(access);
        if (loaded) loaded->set(value);
      });
    }
    return loaded ? Values{loaded->get()} : Values{};
  }

  int64_t limit_;
  std::vector<std::vector<int>> pieces_;
};

}  // namespace

Kernel split_bindings(const Kernel& kernel, const Capabilities& capabilities) {
  const int64_t limit = capabilities.max_binding_bytes;
  const bool needed =
      std::ranges::any_of(kernel.buffers, [&](const Buffer& buffer) { return too_long(buffer, limit); });
  return needed ? SplitBindings(kernel, limit).run() : kernel;
}

}  // namespace treadle::kernel
