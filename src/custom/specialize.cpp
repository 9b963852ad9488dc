#include <algorithm>

#include "base/check.hpp"
#include "custom/launch.hpp"
#include "kernel/passes/rewriter.hpp"

namespace treadle::custom {
namespace {

using namespace kernel;

constexpr int64_t kUnbounded = int64_t{1} << 31;

/// A bound on an index that is made of the thread's number and constants, as most in workgroup memory are.
/// Below `kUnbounded`, it holds for signed and unsigned arithmetic alike.
int64_t largest(const Kernel& kernel, Id id, int depth = 10) {
  const Instruction& in = kernel[id];
  if (in.type.dtype != DType::U32 && in.type.dtype != DType::I32) return kUnbounded;
  if (in.op == Op::Thread) return kernel.threads - 1;
  if (in.op == Op::Constant) return std::min<int64_t>(in.constant.word(), kUnbounded);
  if (in.op != Op::Apply || depth == 0) return kUnbounded;
  const int64_t x = largest(kernel, in.args[0], depth - 1);
  if (in.fn == Fn::Bitcast) return x;
  const int64_t y = largest(kernel, in.args.back(), depth - 1);
  if (in.fn == Fn::And) return std::min(x, y);
  if (x == kUnbounded || y == kUnbounded) return kUnbounded;
  const bool by_constant = kernel[in.args.back()].op == Op::Constant && y > 0;
  switch (in.fn) {
    case Fn::Add:
    case Fn::Or: return std::min(x + y, kUnbounded);
    case Fn::Mul: return std::min(x * y, kUnbounded);
    case Fn::Shl: return y < 32 ? std::min(x << y, kUnbounded) : kUnbounded;
    case Fn::Shr: return by_constant && y < 32 ? x >> y : x;
    case Fn::Div: return by_constant ? x / y : kUnbounded;
    case Fn::Rem: return by_constant ? y - 1 : kUnbounded;
    default: return kUnbounded;
  }
}

/// Gives places and arguments their values, and checks each access.
class Specializer final : public Rewriter {
 public:
  Specializer(const Definition& definition, const Binding& binding)
      : Rewriter(definition.code), numbers_(binding.numbers), fault_(binding.fault), planar_(binding.planar) {
    std::vector<int> buffers_before;
    int words = 6;
    int buffers = 0;
    for (const Argument& argument : definition.arguments) {
      first_words_.push_back(std::exchange(words, words + argument.words()));
      buffers_before.push_back(argument.role == Role::Buffer ? buffers++ : buffers);
    }
    buffers_before.push_back(buffers);
    check(words == std::ssize(numbers_) && is_static(std::span(numbers_).subspan(3, 3)) &&
              buffers + (definition.constants ? 1 : 0) == std::ssize(binding.operands),
          "the launch does not fit the kernel");

    Kernel& kernel = b.kernel();
    kernel.parameters.clear();
    kernel.threads = static_cast<int>(product(std::span(numbers_).subspan(3, 3)).constant());
    kernel.grid = planar_ ? plane(numbers_) : std::array<Sym, 2>{groups(0) * groups(1) * groups(2), 1};
    for (Buffer& buffer : kernel.buffers) {
      if (buffer.operand < 0) continue;
      if (buffer.is_bound()) {
        const Binding::Operand& operand = binding.operands.at(buffers_before[buffer.operand]);
        buffer.bytes = operand.bytes;
        buffer.operand = operand.number;
        continue;
      }
      const Sym& bytes = numbers_.at(first_words_.at(buffer.operand));
      check<UnsupportedError>(bytes.is_constant(), "the size of workgroup memory must be fixed, not {}",
                              bytes);
      buffer.bytes = round_up(std::max<int64_t>(bytes.constant(), 1), 16);
    }
    if (binding.status) {
      status_ = b.add_buffer({Access::Write, binding.status->bytes, binding.status->number});
      strayed_ = b.declare({DType::Bool});
    }
    // The last workgroup of a kernel that does not care has threads to spare.
    std::optional<Value> spare;
    for (int axis = 0; axis < 3 && !definition.is_cooperative(); ++axis) {
      if (proves_multiple(numbers_[axis], numbers_[3 + axis])) continue;
      const Value beyond = place(Place::Items, axis) <= place(Place::Item, axis);
      spare = spare ? *spare | beyond : beyond;
    }
    if (spare) b.when(*spare, [&] { b.add({Op::Return}); });
  }

 private:
  Sym groups(int axis) const { return ceil_div(numbers_[axis], numbers_[3 + axis]); }

  Value group(int axis) { return b.add({.op = Op::Group, .immediate = axis}); }

  /// Takes the part along `axis` from a number that counts along the first axis fastest.
  Value part(Value whole, const Shape& extents, int axis) {
    if (extents[axis] == 1) return b.u32(0);
    const Value rest = whole / b.parameter(product(std::span(extents).first(axis)));
    return product(std::span(extents).subspan(axis + 1)) == 1 ? rest : rest % b.parameter(extents[axis]);
  }

  Value place(Place which, int axis) {
    switch (which) {
      case Place::Item:
        return place(Place::Group, axis) * place(Place::Threads, axis) + place(Place::Thread, axis);
      case Place::Items: return b.parameter(numbers_[axis]);
      case Place::Thread:
        return part(b.add({Op::Thread}), {numbers_.begin() + 3, numbers_.begin() + 6}, axis);
      case Place::Threads: return b.parameter(numbers_[3 + axis]);
      case Place::Group:
        if (!planar_) return part(group(0), {groups(0), groups(1), groups(2)}, axis);
        return axis == 0 ? group(0) : part(group(1), {groups(1), groups(2)}, axis - 1);
      default: return b.parameter(groups(axis));
    }
  }

  Values rewrite(const Instruction& in) override {
    if (in.op == Op::Parameter) {
      const auto [which, axis, argument] = meaning_of(source.parameters[in.immediate]);
      return {which ? place(*which, axis) : b.parameter(numbers_[first_words_[argument] + axis])};
    }
    if (in.op == Op::Group && planar_) return {group(1) * b.parameter(groups(0)) + group(0)};
    if (in.op == Op::Return) finish();
    return strayed_ && in.buffer >= 0 && in.op <= Op::AtomicSwap ? checked(in) : copy(in);
  }

  /// Reads go to the first element instead, and writes change nothing.
  Values checked(const Instruction& in) {
    Values operands = args(in);
    const Sym count = b.kernel().buffers[in.buffer].bytes / (size_of(in.type.dtype) * in.type.lanes);
    const int64_t bound = largest(b.kernel(), operands[0].id);
    if (bound < kUnbounded && proves_less(bound, count)) return copy(in);
    const Value inside = operands[0] < b.parameter(count);
    if (inside.is(1)) return copy(in);
    const bool is_optional = in.op == Op::Load && operands.size() > 1;
    strayed_->set(strayed_->get() | (is_optional ? operands[1] & ~inside : ~inside));
    Values result;
    const auto access = [&] {
      Instruction same = in;
      std::ranges::transform(operands, same.args.begin(), &Value::id);
      result = {b.add(std::move(same))};
    };
    if (in.op == Op::Load || in.op == Op::AtomicAdd) {
      operands[0] = select(inside, operands[0], 0);
      if (in.op == Op::AtomicAdd) operands[1] = select(inside, operands[1], 0);
      access();
    } else {
      if (in.op == Op::AtomicSwap) b.when(~inside, [&] { b.leave(); });
      b.when(inside, access);
    }
    return result;
  }

  void finish() override {
    if (strayed_)
      b.when(strayed_->get(), [&] { b.store(status_, DType::U32, b.u32(0), {b.parameter(fault_)}); });
  }

  const Shape& numbers_;
  Sym fault_;
  bool planar_;
  std::vector<int> first_words_;
  int status_ = -1;
  std::optional<Variable> strayed_;
};

}  // namespace

std::array<Sym, 2> plane(const Shape& numbers) {
  return {ceil_div(numbers.at(0), numbers.at(3)),
          ceil_div(numbers[1], numbers.at(4)) * ceil_div(numbers[2], numbers.at(5))};
}

Kernel specialize(const Definition& definition, const Binding& binding, const Capabilities& capabilities) {
  const auto context = [&] { return format("kernel '{}'", definition.code.name); };
  return with_context(context, [&] {
    Kernel kernel = Specializer(definition, binding).run();
    check<UnsupportedError>(kernel.threads <= capabilities.max_threads,
                            "a workgroup has {} threads, and the device allows {}", kernel.threads,
                            capabilities.max_threads);
    int64_t shared = 0;
    for (const Buffer& buffer : kernel.buffers)
      shared += buffer.access == Access::Shared ? buffer.bytes.constant() : 0;
    check<UnsupportedError>(shared <= capabilities.shared_bytes,
                            "it has {} bytes of workgroup memory, and the device allows {}", shared,
                            capabilities.shared_bytes);
    kernel.walk(kernel.body, [&](Id id) {
      check<UnsupportedError>(capabilities.float64 || kernel[id].type.dtype != DType::F64,
                              "it uses float64, which the device lacks; write 1.0f, not 1.0, for a float");
    });
    return kernel;
  });
}

}  // namespace treadle::custom
