#include <algorithm>
#include <set>

#include "base/check.hpp"
#include "kernel/passes/passes.hpp"
#include "kernel/passes/rewriter.hpp"

namespace treadle::kernel {
namespace {

constexpr int kWord = 4;
constexpr int kWidest = 16;

int bytes_of(Type type) { return size_of(type.dtype) * type.lanes; }

class LowerMemory final : public Rewriter {
 public:
  LowerMemory(const Kernel& kernel, const Capabilities& capabilities, bool exact_widths)
      : Rewriter(kernel),
        exact_widths_(exact_widths),
        any_width_(exact_widths || capabilities.target == Target::Ptx) {
    for (Buffer& buffer : b.kernel().buffers) buffer.element_bytes = kWidest;
    std::set<int> loaded;
    kernel.walk(kernel.body, [&](Id id) {
      if (kernel[id].op == Op::Load) loaded.insert(kernel[id].buffer);
    });
    kernel.walk(kernel.body, [&](Id id) {
      const Instruction& in = kernel[id];
      const bool atomic = in.op >= Op::AtomicAnd && in.op <= Op::AtomicSwap;
      if (any_width_ || (in.op != Op::Load && in.op != Op::Store && !atomic)) return;
      Buffer& buffer = b.kernel().buffers[in.buffer];
      const bool narrow_store = in.op == Op::Store && bytes_of(in.type) < kWord;
      const bool half = narrow_store && in.type.dtype == DType::F16 && capabilities.f16 &&
                        !loaded.contains(in.buffer) && !kernel.custom;
      buffer.atomic = buffer.atomic || atomic || (narrow_store && !half && buffer.access != Access::Private);
      buffer.floats = buffer.floats || (atomic && in.type.dtype == DType::F32);
      buffer.element_bytes = std::min(buffer.element_bytes, half ? 2 : std::max(bytes_of(in.type), kWord));
    });
  }

 private:
  Values rewrite(const Instruction& in) override {
    switch (in.op) {
      case Op::Load: return from_words(load_words(in), in.type.dtype, in.type.lanes);
      case Op::Extract:
        return source[in.args[0]].op == Op::Load ? Values{values(in.args[0])[in.immediate]} : copy(in);
      case Op::Store: store(in); return {};
      case Op::MatrixLoad:
      case Op::MatrixStore:
        ensure(element_bytes(in) == kWidest, "memory that holds matrices is accessed 16 bytes at a time");
        return copy(in);
      default: return copy(in);
    }
  }

  int element_bytes(const Instruction& in) {
    return any_width_ ? std::clamp(bytes_of(in.type), kWord, kWidest)
                      : b.kernel().buffers[in.buffer].element_bytes;
  }

  Values load_words(const Instruction& in) {
    const Values operands = args(in);
    const int bytes = bytes_of(in.type);
    const int element = element_bytes(in);
    const Type type{DType::U32, element / kWord};
    const auto load = [&](Value index) {
      const Instruction access{.op = Op::Load,
                               .type = type,
                               .args = {index.id},
                               .buffer = in.buffer,
                               .immediate = exact_widths_ && bytes < kWord ? bytes : 0};
      if (operands.size() == 1) return b.add(access);
      const Variable loaded = b.declare(type);
      b.when(operands[1], [&] { loaded.set(b.add(access)); });
      return loaded.get();
    };
    if (bytes < kWord && exact_widths_) return {load(operands[0])};
    if (bytes < kWord)
      return {load(operands[0] / (kWord / bytes)) >> operands[0] % (kWord / bytes) * (bytes * 8)};
    Values words;
    for (int part = 0; part < bytes / element; ++part) {
      const Value vector = load(operands[0] * (bytes / element) + part);
      for (int i = 0; i < type.lanes; ++i) {
        words.push_back(type.lanes == 1 ? vector
                                        : b.add({.op = Op::Extract, .args = {vector.id}, .immediate = i}));
      }
    }
    return words;
  }

  void store(const Instruction& in) {
    Values lanes = args(in);
    const Value index = lanes[0];
    lanes.erase(lanes.begin());
    const int bytes = bytes_of(in.type);
    const int element = element_bytes(in);
    if (element == 2) {
      for (int i = 0; i < in.type.lanes; ++i)
        b.store(in.buffer, DType::F16, index * in.type.lanes + i, {lanes[i]});
      return;
    }
    const Values words = to_words(lanes, in.type.dtype);
    if (bytes < kWord && any_width_) {
      b.add({.op = Op::Store, .args = {index.id, words[0].id}, .buffer = in.buffer, .immediate = bytes});
      return;
    }
    if (bytes < kWord) {
      // Other threads own the rest of the word, so clear this part and then set it.
      const Value word = index / (kWord / bytes);
      const Value bit = index % (kWord / bytes) * (bytes * 8);
      const Value keep = ~(b.u32((1 << bytes * 8) - 1) << bit);
      if (source.buffers[in.buffer].access == Access::Private) {
        const Value old = b.add({.op = Op::Load, .args = {word.id}, .buffer = in.buffer});
        return b.store(in.buffer, DType::U32, word, {(old & keep) | words[0] << bit});
      }
      if (source.buffers[in.buffer].contended)
        return update_atomically(in.buffer, word, [&](Value old) { return (old & keep) | words[0] << bit; });
      b.add({.op = Op::AtomicAnd, .args = {word.id, keep.id}, .buffer = in.buffer});
      b.add({.op = Op::AtomicOr, .args = {word.id, (words[0] << bit).id}, .buffer = in.buffer});
      return;
    }
    auto next = words.begin();
    for (int part = 0; part < bytes / element; ++part, next += element / kWord) {
      b.store(in.buffer, DType::U32, index * (bytes / element) + part, {next, next + element / kWord});
    }
  }

  bool exact_widths_;
  bool any_width_;  // Each access has its own width. A store of a part of a word gives it as `immediate`.
};

}  // namespace

Kernel lower_memory(const Kernel& kernel, const Capabilities& capabilities, bool exact_widths) {
  return LowerMemory(kernel, capabilities, exact_widths).run();
}

}  // namespace treadle::kernel
