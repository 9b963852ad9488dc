#include <algorithm>

#include "base/check.hpp"
#include "emit/emit.hpp"

namespace treadle::emit {
namespace {

using namespace kernel;

std::string_view suffix(DType dtype) {
  switch (dtype) {
    case DType::Bool: return "pred";
    case DType::I32: return "s32";
    case DType::U32: return "u32";
    case DType::I64: return "s64";
    case DType::F16: return "f16";
    case DType::BF16: return "bf16";
    case DType::F64: return "f64";
    default: return "f32";
  }
}

std::string_view bits(DType dtype) {
  return dtype == DType::Bool ? "pred" : size_of(dtype) == 8 ? "b64" : "b32";
}

std::string conversion(DType from, DType to) {
  return format("cvt{}.{}.{} {{0}}, {{1}}",
                from == DType::F32 && to == DType::F64 ? ""
                : is_float(to)                         ? ".rn"
                : is_float(from)                       ? ".rzi"
                                                       : "",
                suffix(to), suffix(from));
}

/// In each pattern, {0} is the result and {1} to {3} are the arguments; {4} and {5} are the last argument's
/// type, as a number and as bits. %p, %h0, %h1 and %w are scratch registers.
std::string_view pattern(Fn fn, DType operand, int architecture) {
  const bool real = is_float(operand);
  const bool logical = operand == DType::Bool;
  switch (fn) {
    case Fn::Add: return "add.{4} {0}, {1}, {2}";
    case Fn::Sub: return "sub.{4} {0}, {1}, {2}";
    case Fn::Mul: return real ? "mul.{4} {0}, {1}, {2}" : "mul.lo.{4} {0}, {1}, {2}";
    case Fn::Div:
      if (operand == DType::F32) return "div.full.f32 {0}, {1}, {2}";
      [[fallthrough]];
    case Fn::Quotient: return real ? "div.rn.{4} {0}, {1}, {2}" : "div.{4} {0}, {1}, {2}";
    case Fn::Rem: return "rem.{4} {0}, {1}, {2}";
    case Fn::Neg: return "neg.{4} {0}, {1}";
    case Fn::Abs: return "abs.{4} {0}, {1}";
    case Fn::Floor: return "cvt.rmi.{4}.{4} {0}, {1}";
    case Fn::Ceil: return "cvt.rpi.{4}.{4} {0}, {1}";
    case Fn::Round: return "cvt.rni.{4}.{4} {0}, {1}";
    case Fn::Sqrt: return operand == DType::F32 ? "sqrt.approx.f32 {0}, {1}" : "sqrt.rn.f64 {0}, {1}";
    case Fn::Exp2: return "ex2.approx.ftz.f32 {0}, {1}";
    case Fn::Fma: return "fma.rn.{4} {0}, {1}, {2}, {3}";
    case Fn::FastMin: return "min.{4} {0}, {1}, {2}";
    case Fn::FastMax: return "max.{4} {0}, {1}, {2}";
    case Fn::Min: return "min.NaN.f32 {0}, {1}, {2}";
    case Fn::Max: return "max.NaN.f32 {0}, {1}, {2}";
    case Fn::Eq: return logical ? "xor.pred %p, {1}, {2}; not.pred {0}, %p" : "setp.eq.{4} {0}, {1}, {2}";
    case Fn::Lt: return "setp.lt.{4} {0}, {1}, {2}";
    case Fn::Le: return "setp.le.{4} {0}, {1}, {2}";
    case Fn::And: return "and.{5} {0}, {1}, {2}";
    case Fn::Or: return "or.{5} {0}, {1}, {2}";
    case Fn::Xor: return "xor.{5} {0}, {1}, {2}";
    case Fn::Not: return "not.{5} {0}, {1}";
    case Fn::Shl: return "shl.{5} {0}, {1}, {2}";
    case Fn::Shr: return "shr.{4} {0}, {1}, {2}";
    case Fn::Select:
      return logical ? "mov.pred {0}, {3}; @{1} mov.pred {0}, {2}" : "selp.{5} {0}, {2}, {3}, {1}";
    case Fn::Bitcast: return "mov.b32 {0}, {1}";
    case Fn::PackHalves:
      return architecture >= 80
                 ? "cvt.rn.f16x2.f32 {0}, {2}, {1}"
                 : "cvt.rn.f16.f32 %h0, {1}; cvt.rn.f16.f32 %h1, {2}; mov.b32 {0}, {{%h0, %h1}}";
    case Fn::PackBfloats: return "cvt.rn.bf16x2.f32 {0}, {2}, {1}";
    case Fn::LowHalf: return "mov.b32 {{%h0, %h1}}, {1}; cvt.f32.f16 {0}, %h0";
    case Fn::HighHalf: return "mov.b32 {{%h0, %h1}}, {1}; cvt.f32.f16 {0}, %h1";
    case Fn::PackWords: return "mov.b64 {0}, {{{1}, {2}}}";
    case Fn::LowWord: return "mov.b64 {{{0}, %w}}, {1}";
    case Fn::HighWord: return "mov.b64 {{%w, {0}}}, {1}";
    default: fail<InternalError>("internal error: {} was not lowered", name_of(fn));
  }
}

class Printer {
 public:
  Printer(const Kernel& kernel, const Capabilities& capabilities)
      : kernel_(kernel),
        capabilities_(capabilities),
        offsets_(shared_offsets(kernel)),
        declared_(kernel.instructions.size()) {}

  std::string module() {
    const std::string parameters = prologue();
    block(kernel_.body);
    return format(
        "// {}\n.version 8.0\n.target sm_{}{}\n.address_size 64\n.extern .shared .align 1024 .b8 memory[];\n"
        ".visible .entry main({})\n.maxntid {}\n{}{{\n"
        "  .reg .pred %p; .reg .b16 %h<2>; .reg .b32 %w, %s<2>, %shared; .reg .b64 %a<2>;\n{}{}  ret;\n}}\n",
        kernel_.name, capabilities_.architecture, capabilities_.warpgroups ? "a" : "", parameters,
        kernel_.threads, kernel_.resident > 1 ? format(".minnctapersm {}\n", kernel_.resident) : "",
        registers_, body_);
  }

 private:
  template <class... Args>
  void line(fmt::format_string<const Args&...> text, const Args&... args) {
    body_ += "  " + format(text, args...) + ";\n";
  }

  /// Gives the list of parameters.
  std::string prologue() {
    std::vector<std::string> parameters;
    line("mov.u32 %shared, memory");
    for (std::size_t i = 0; i < kernel_.maps.size(); ++i) {
      line(
          ".reg .b64 %map{0}; mov.b64 %map{0}, map{0}; cvta.param.u64 %map{0}, %map{0}; prefetch.tensormap "
          "[%map{0}]",
          i);
    }
    if (starts_early(kernel_, capabilities_)) line("griddepcontrol.launch_dependents");
    for (std::size_t i = 0; i < kernel_.buffers.size(); ++i) {
      if (kernel_.buffers[i].access == Access::Private)
        line(".local .align 16 .b8 own{0}[{1}]; .reg .b64 %b{0}; mov.u64 %b{0}, own{0}", i,
             kernel_.buffers[i].bytes);
      if (!kernel_.buffers[i].is_bound()) continue;
      parameters.push_back(format(".param .u64 buffer{}", i));
      line(".reg .b64 %b{0}; ld.param.u64 %b{0}, [buffer{0}]; cvta.to.global.u64 %b{0}, %b{0}", i);
    }
    if (!std::ranges::contains(kernel_.instructions, Op::AwaitInputs, &Instruction::op)) await_inputs();
    for (std::size_t i = 0; i < kernel_.parameters.size(); ++i)
      parameters.push_back(format(".param .u32 parameter{}", i));
    for (std::size_t i = 0; i < kernel_.maps.size(); ++i)
      parameters.push_back(format(".param .align 64 .b8 map{}[128]", i));
    return join(parameters);
  }

  /// Pointers then depend on the clock, in a way that changes nothing, so that no load moves above the wait.
  void await_inputs() {
    if (!starts_early(kernel_, capabilities_)) return;
    line("griddepcontrol.wait; mov.u64 %a0, %clock64; shr.u64 %a0, %a0, 63");
    for (std::size_t i = 0; i < kernel_.buffers.size(); ++i) {
      const Buffer& buffer = kernel_.buffers[i];
      if (buffer.access == Access::Read && !buffer.constant) line("add.u64 %b{0}, %b{0}, %a0", i);
    }
  }

  /// A lane of a value, whose registers are declared at their first mention.
  std::string reg(Id id, int lane = 0) {
    const Instruction& in = kernel_[id];
    if (!declared_[id]) {
      registers_ += format("  .reg .{} %v{}_<{}>;", bits(in.type.dtype), id, in.type.lanes);
      if (in.op == Op::Constant) {
        const std::uint64_t value = size_of(in.type.dtype) == 8 ? in.constant.words() : in.constant.word();
        registers_ += format(" mov.{} %v{}_0, {:#x};", bits(in.type.dtype), id, value);
      }
      registers_ += '\n';
      declared_[id] = true;
    }
    return format("%v{}_{}", id, lane);
  }

  std::string list(std::span<const Id> ids) {
    return "{" + join(ids, ", ", [&](Id id) { return reg(id); }) + "}";
  }

  std::string lanes(Id id) {
    std::vector<std::string> all;
    for (int lane = 0; lane < kernel_[id].type.lanes; ++lane) all.push_back(reg(id, lane));
    return "{" + join(all) + "}";
  }

  bool is_shared(int buffer) const { return kernel_.buffers[buffer].access == Access::Shared; }

  /// Computes where element `index` of `bytes` lies, into scratch register `slot`.
  std::string address(int buffer, Id index, int bytes, int slot = 0) {
    if (is_shared(buffer)) {
      line("mad.lo.u32 %s{}, {}, {}, %shared", slot, reg(index), bytes);
      return format("[%s{}+{}]", slot, offsets_[buffer]);
    }
    line("mad.wide.u32 %a{}, {}, {}, %b{}", slot, reg(index), bytes, buffer);
    return format("[%a{}]", slot);
  }

  std::string space(const Instruction& in) const {
    const Buffer& buffer = kernel_.buffers[in.buffer];
    // ptxas would move a read-only load of a constant back below the wait.
    return format("{}{}",
                  buffer.access == Access::Shared                     ? "shared"
                  : buffer.access == Access::Private                  ? "local"
                  : buffer.access == Access::Read && !buffer.constant ? "global.nc"
                                                                      : "global",
                  in.type.lanes > 1 ? format(".v{}", in.type.lanes) : "");
  }

  void apply(Id id) {
    const Instruction& in = kernel_[id];
    const DType operand = kernel_[in.args[in.fn == Fn::Select ? 1 : 0]].type.dtype;
    std::array<std::string, 6> parts{
        reg(id), "", "", "", std::string(suffix(operand)), std::string(bits(operand))};
    std::ranges::transform(in.args, parts.begin() + 1, [&](Id arg) { return reg(arg); });
    const std::string form(in.fn == Fn::Cast ? conversion(operand, in.type.dtype)
                                             : pattern(in.fn, operand, capabilities_.architecture));
    line("{}", format_arguments(
                   form, fmt::make_format_args(parts[0], parts[1], parts[2], parts[3], parts[4], parts[5])));
  }

  void move(Id to, Id from) {
    for (int i = 0; i < kernel_[to].type.lanes; ++i)
      line("mov.{} {}, {}", bits(kernel_[to].type.dtype), reg(to, i), reg(from, i));
  }

  void fragment_fma(Id id) {
    const std::span args(kernel_[id].args);
    const std::string_view operand = suffix(static_cast<DType>(kernel_[id].immediate));
    if (capabilities_.architecture >= 80) {
      return line("mma.sync.aligned.m16n8k16.row.col.f32.{0}.{0}.f32 {1}, {2}, {3}, {4}", operand, lanes(id),
                  list(args.first(4)), list(args.subspan(4, 2)), list(args.last(4)));
    }
    for (std::size_t half = 0; half < 2; ++half) {
      line("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {}, {}, {}, {}", lanes(id),
           list(args.subspan(2 * half, 2)), list(args.subspan(4 + half, 1)),
           half == 0 ? list(args.last(4)) : lanes(id));
    }
  }

  void group_fma(const Instruction& in) {
    // The high word of a descriptor: eight lines take 1024 bytes, with a 128-byte swizzle.
    const auto descriptor = [&](int slot) {
      line(
          "shr.u32 %w, %shared, 4; add.u32 %w, %w, {}; add.u32 %w, %w, {}; mov.b32 %s0, 0x40000040; mov.b64 "
          "%a{}, {{%w, %s0}}",
          offsets_[in.buffer] / 16, reg(in.args[slot]), slot);
      return format("%a{}", slot);
    };
    const bool in_registers = (in.immediate & kLeftInRegisters) != 0;
    const std::span sums = std::span(in.args).subspan(in_registers ? 5 : 2);
    const std::string right = descriptor(0);
    const std::string left = in_registers ? list(std::span(in.args).subspan(1, 4)) : descriptor(1);
    line("wgmma.mma_async.sync.aligned.m64n{0}k16.f32.{1}.{1} {2}, {3}, {4}, 1, 1, 1, {5}{6}",
         2 * sums.size(), suffix(in.type.dtype), list(sums), left, right,
         in_registers                            ? ""
         : (in.immediate & kLeftTransposed) != 0 ? "1, "
                                                 : "0, ",
         (in.immediate & kRightTransposed) != 0 ? 1 : 0);
  }

  void asynchronous(Id id) {
    const Instruction& in = kernel_[id];
    const auto here = [&](int bytes) { return address(in.buffer, in.args[0], bytes); };
    switch (in.op) {
      case Op::CopyAsync: {
        const int bytes = in.type.lanes * size_of(in.type.dtype);
        const std::string to = here(bytes);
        const std::string from = address(in.source, in.args[1], bytes);
        return line("selp.u32 %w, {0}, 0, {1}; cp.async.{2}.shared.global {3}, {4}, {0}, %w", bytes,
                    reg(in.args[2]), bytes == 16 ? "cg" : "ca", to, from);
      }
      case Op::CommitCopies: return line("cp.async.commit_group");
      case Op::AwaitCopies: return line("cp.async.wait_group {}", in.immediate);
      case Op::InitSignal: return line("mbarrier.init.shared.b64 {}, 1", here(16));
      case Op::ExpectBytes:
        return line("mbarrier.arrive.expect_tx.shared.b64 _, {}, {}", here(16), in.immediate);
      case Op::AwaitSignal:
        return line("wait{0}: mbarrier.try_wait.parity.shared.b64 %p, {1}, {2}; @!%p bra wait{0}", id,
                    here(16), reg(in.args[1]));
      case Op::TensorCopy: {
        const std::string to = here(16);
        const std::string signal = address(in.buffer, in.args[1], 16, 1);
        return line(
            "cp.async.bulk.tensor.{}d.shared::cluster.global.mbarrier::complete_tx::bytes {}, [%map{}, {}], "
            "{}",
            in.args.size() - 2, to, in.immediate, list(std::span(in.args).subspan(2)), signal);
      }
      case Op::FenceShared: return line("fence.proxy.async.shared::cta");
      case Op::FragmentLoad:
        return line("ldmatrix.sync.aligned.m8n8.x4{}.shared.b16 {}, {}", in.transposed ? ".trans" : "",
                    lanes(id), here(16));
      case Op::FragmentFma: return fragment_fma(id);
      case Op::GroupFma: return group_fma(in);
      case Op::GroupStart: return line("wgmma.fence.sync.aligned");
      case Op::GroupCommit: return line("wgmma.commit_group.sync.aligned");
      default:
        ensure(in.op == Op::GroupAwait, "PTX can express each instruction");
        line("wgmma.wait_group.sync.aligned {}", in.immediate);
    }
  }

  /// With no test of its counter, ptxas sees the loop's real condition, and may unroll it.
  bool is_endless(const Instruction& loop) const {
    const Instruction& count = kernel_[loop.args[0]];
    return count.op == Op::Constant && count.constant.word() == Kernel::kEndless;
  }

  void statement(Id id) {
    const Instruction& in = kernel_[id];
    const auto arg = [&](std::size_t i) { return reg(in.args[i]); };
    switch (in.op) {
      case Op::Thread: return line("mov.u32 {}, %tid.x", reg(id));
      case Op::Group: return line("mov.u32 {}, %ctaid.{}", reg(id), in.immediate == 0 ? 'x' : 'y');
      case Op::Parameter: return line("ld.param.u32 {}, [parameter{}]", reg(id), in.immediate);
      case Op::Apply: return apply(id);
      case Op::Load:
        return line("ld.{}.b32 {}, {}", space(in), lanes(id),
                    address(in.buffer, in.args[0], 4 * in.type.lanes));
      case Op::Extract: return line("mov.b32 {}, {}", reg(id), reg(in.args[0], in.immediate));
      case Op::Store: {
        const int bytes = in.immediate != 0 ? in.immediate : 4;
        return line("st.{}.b{} {}, {}", space(in), 8 * bytes,
                    address(in.buffer, in.args[0], bytes * in.type.lanes),
                    list(std::span(in.args).subspan(1)));
      }
      case Op::AtomicAnd:
      case Op::AtomicOr:
        return line("red.{}.{}.b32 {}, {}", space(in), in.op == Op::AtomicAnd ? "and" : "or",
                    address(in.buffer, in.args[0], 4), arg(1));
      case Op::AtomicAdd:  // The assembler does not wait for a result that nothing reads.
        return line("atom.{}.add.{} {}, {}, {}", space(in), suffix(in.type.dtype), reg(id),
                    address(in.buffer, in.args[0], 4), arg(1));
      case Op::AtomicSwap:
        return line(
            "atom.{4}.cas.b32 %w, {0}, {1}, {2}; setp.eq.u32 %p, %w, {1}; mov.b32 {1}, %w; @%p bra end{3}",
            address(in.buffer, in.args[0], 4), arg(1), arg(2), loops_.back(), space(in));
      case Op::Declare:
        for (int i = 0; i < in.type.lanes; ++i) line("mov.{} {}, 0", bits(in.type.dtype), reg(id, i));
        return;
      case Op::Get: return move(id, in.args[0]);
      case Op::Set: return move(in.args[0], in.args[1]);
      case Op::Shuffle:
        return line("shfl.sync.bfly.b32 {}, {}, {}, 31, {:#x}", reg(id), arg(0), in.immediate,
                    (int64_t{1} << std::min(kernel_.threads, 32)) - 1);
      case Op::AwaitInputs: return await_inputs();
      case Op::Barrier: return line("bar.sync 0");
      case Op::Break: return line("bra end{}", loops_.back());
      case Op::Return: return line("ret");
      case Op::If: line("@!{} bra end{}", arg(0), id); break;
      case Op::Loop:
        loops_.push_back(id);
        if (is_endless(in)) {
          line("mov.u32 {0}, 0; loop{1}: mov.u32 %w, 0", reg(id), id);
          break;
        }
        line("mov.u32 {0}, 0; setp.eq.u32 %p, {1}, 0; @%p bra end{2}; loop{2}: .pragma \"nounroll\"", reg(id),
             arg(0), id);
        break;
      default: return asynchronous(id);
    }
    block(in.body);
    if (in.op == Op::Loop) {
      if (is_endless(in)) {
        line("add.u32 {0}, {0}, 1; bra loop{1}", reg(id), id);
      } else {
        line("add.u32 {0}, {0}, 1; setp.lt.u32 %p, {0}, {1}; @%p bra loop{2}", reg(id), arg(0), id);
      }
      loops_.pop_back();
    }
    body_ += format("end{}:\n", id);
  }

  void block(const Block& ids) {
    for (const Id id : ids) statement(id);
  }

  const Kernel& kernel_;
  const Capabilities& capabilities_;
  std::vector<int> offsets_;
  std::vector<bool> declared_;
  std::vector<Id> loops_;
  std::string registers_;
  std::string body_;
};

}  // namespace

std::string ptx(const Kernel& kernel, const kernel::Capabilities& capabilities) {
  return Printer(kernel, capabilities).module();
}

}  // namespace treadle::emit
