#include <cmath>

#include "base/check.hpp"
#include "emit/emit.hpp"

namespace treadle::emit {
namespace {

using namespace kernel;

std::string type_name(Type type) {
  ensure(type.use == MatrixUse::None, "WGSL needs no matrices");
  if (type.lanes > 1) return format("vec{}<{}>", type.lanes, type_name({type.dtype}));
  switch (type.dtype) {
    case DType::Bool: return "bool";
    case DType::I32: return "i32";
    case DType::U32: return "u32";
    case DType::I64: return "i64";
    case DType::F16: return "f16";
    case DType::F64: return "f64";
    default: return "f32";
  }
}

std::string literal(const Scalar& value) {
  switch (value.dtype()) {
    case DType::Bool: return value.is(0) ? "false" : "true";
    case DType::U32: return format("{}u", value);
    case DType::F32:
      // A constant expression must be finite, so the others pass through a function.
      return std::isfinite(value.as_float()) ? format("f32({:.9e})", value.as_float())
                                             : format("from_bits({:#x}u)", value.word());
    case DType::F64:
      return std::isfinite(value.as_float())
                 ? format("{:.17e}lf", value.as_float())
                 : format("bitcast<f64>(u64(bitcast<u32>(from_bits({:#x}u))) << 32u)", value.words() >> 32);
    default:
      if (value == Scalar::lowest(DType::I64)) return format("i64({} - 1)", value.as_int() + 1);
      return format("{}({})", type_name({value.dtype()}), value);
  }
}

/// In each pattern, {0} is the result's type and the rest are the arguments.
std::string_view pattern(Fn fn, DType operand) {
  const bool logical = operand == DType::Bool;
  switch (fn) {
    case Fn::Add: return "{1} + {2}";
    case Fn::Sub: return "{1} - {2}";
    case Fn::Mul: return "{1} * {2}";
    case Fn::Div: return "{1} / {2}";
    case Fn::Rem: return "{1} % {2}";
    case Fn::Neg: return "-{1}";
    case Fn::Abs: return "abs({1})";
    case Fn::Floor: return "floor({1})";
    case Fn::Ceil: return "ceil({1})";
    case Fn::Round: return "round({1})";
    case Fn::Sqrt: return "sqrt({1})";
    case Fn::Exp2: return "power_of_two({1})";
    case Fn::Fma: return "fma({1}, {2}, {3})";
    case Fn::FastMin: return "min({1}, {2})";
    case Fn::FastMax: return "max({1}, {2})";
    case Fn::Eq: return "{1} == {2}";
    case Fn::Lt: return "{1} < {2}";
    case Fn::Le: return "{1} <= {2}";
    case Fn::And: return "{1} & {2}";
    case Fn::Or: return "{1} | {2}";
    case Fn::Xor: return logical ? "{1} != {2}" : "{1} ^ {2}";
    case Fn::Not: return logical ? "!{1}" : "~{1}";
    case Fn::Shl: return "{1} << {2}";
    case Fn::Shr: return "{1} >> {2}";
    case Fn::Select: return "select({3}, {2}, {1})";
    case Fn::Cast: return "{0}({1})";
    case Fn::Bitcast: return "bitcast<{0}>({1})";
    case Fn::PackHalves: return "pack2x16float(vec2({1}, {2}))";
    case Fn::LowHalf: return "unpack2x16float({1}).x";
    case Fn::HighHalf: return "unpack2x16float({1}).y";
    case Fn::PackWords: return "bitcast<{0}>(u64({1}) | (u64({2}) << 32u))";
    case Fn::LowWord: return "u32(bitcast<u64>({1}))";
    case Fn::HighWord: return "u32(bitcast<u64>({1}) >> 32u)";
    default: fail<InternalError>("internal error: {} was not lowered", name_of(fn));
  }
}

class Printer {
 public:
  explicit Printer(const Kernel& kernel) : kernel_(kernel) {}

  std::string module() {
    block(kernel_.body, "  ");
    std::string text = format("// {}\n", kernel_.name);
    if (uses_f16_) text += "enable f16;\n";
    if (uses_subgroups_) text += "enable subgroups;\n";
    text += declarations();
    text += "fn from_bits(bits: u32) -> f32 { return bitcast<f32>(bits); }\n";
    // WGSL leaves the result for a NaN open, and SwiftShader's is infinity.
    if (body_.contains("power_of_two")) {
      text +=
          "fn power_of_two(x: f32) -> f32 {\n"
          "  return select(exp2(x), x, (bitcast<u32>(x) & 0x7fffffffu) > 0x7f800000u);\n}\n";
    }
    text += format("@compute @workgroup_size({})\n", kernel_.threads);
    text +=
        "fn main(@builtin(local_invocation_index) thread: u32, @builtin(workgroup_id) group: vec3<u32>) {\n";
    return text + body_ + "}\n";
  }

 private:
  std::string declarations() const {
    std::string text;
    int binding = 0;
    for (std::size_t i = 0; i < kernel_.buffers.size(); ++i) {
      const Buffer& buffer = kernel_.buffers[i];
      const Type type =
          buffer.element_bytes == 2 ? Type{DType::F16} : Type{DType::U32, buffer.element_bytes / 4};
      const std::string element = buffer.floats   ? "atomic<f32>"
                                  : buffer.atomic ? "atomic<u32>"
                                                  : type_name(type);
      if (!buffer.is_bound()) {
        text +=
            format("var<{}> b{}: array<{}, {}>;\n", buffer.access == Access::Shared ? "workgroup" : "private",
                   i, element, buffer.bytes / buffer.element_bytes);
      } else {
        text += format("@group(0) @binding({}) var<storage, {}> b{}: array<{}>;\n", binding++,
                       buffer.access == Access::Read ? "read" : "read_write", i, element);
      }
    }
    if (!kernel_.parameters.empty()) {
      text += format("@group(0) @binding({}) var<uniform> parameters: array<vec4<u32>, {}>;\n", binding,
                     (kernel_.parameters.size() + 3) / 4);
    }
    return text;
  }

  std::string name(Id id) const {
    return kernel_[id].op == Op::Constant ? literal(kernel_[id].constant) : format("v{}", id);
  }
  std::string arg(const Instruction& in, std::size_t i) const {
    return i < in.args.size() ? name(in.args[i]) : "";
  }
  std::string element(const Instruction& in) const { return format("b{}[{}]", in.buffer, arg(in, 0)); }

  std::string expression(const Instruction& in) {
    switch (in.op) {
      case Op::Thread: return "thread";
      case Op::Group: return in.immediate == 0 ? "group.x" : "group.y";
      case Op::Parameter: return format("parameters[{}][{}]", in.immediate / 4, in.immediate % 4);
      case Op::Load:
        return kernel_.buffers[in.buffer].atomic ? format("atomicLoad(&{})", element(in)) : element(in);
      case Op::Extract: return format("{}[{}]", arg(in, 0), in.immediate);
      case Op::Get: return arg(in, 0);
      case Op::Shuffle:
        uses_subgroups_ = true;
        return format("subgroupShuffleXor({}, {}u)", arg(in, 0), in.immediate);
      default: {
        ensure(in.op == Op::Apply, "WGSL can express each instruction");
        const std::array<std::string, 4> parts{type_name(in.type), arg(in, 0), arg(in, 1), arg(in, 2)};
        const std::string_view form = pattern(in.fn, kernel_[in.args[0]].type.dtype);
        return format_arguments(form, fmt::make_format_args(parts[0], parts[1], parts[2], parts[3]));
      }
    }
  }

  std::string statement(Id id) {
    const Instruction& in = kernel_[id];
    switch (in.op) {
      case Op::Store:
        uses_f16_ = uses_f16_ || in.type.dtype == DType::F16;
        if (kernel_.buffers[in.buffer].atomic)
          return format("atomicStore(&{}, {});", element(in), arg(in, 1));
        return format("{} = {}({});", element(in), type_name(in.type),
                      join(std::span(in.args).subspan(1), ", ", [&](Id lane) { return name(lane); }));
      case Op::AtomicAnd: return format("atomicAnd(&{}, {});", element(in), arg(in, 1));
      case Op::AtomicOr: return format("atomicOr(&{}, {});", element(in), arg(in, 1));
      case Op::AtomicAdd: return format("let v{} = atomicAdd(&{}, {});", id, element(in), arg(in, 1));
      case Op::AtomicSwap:
        return format(
            "let v{0} = atomicCompareExchangeWeak(&{1}, {2}, {3}); if v{0}.exchanged {{ break; }} {2} = "
            "v{0}.old_value;",
            id, element(in), arg(in, 1), arg(in, 2));
      case Op::Declare: return format("var v{} = {}();", id, type_name(in.type));
      case Op::Set: return format("{} = {};", arg(in, 0), arg(in, 1));
      case Op::Barrier:
        return in.immediate == 0 ? "workgroupBarrier();" : "storageBarrier(); workgroupBarrier();";
      case Op::Break: return "break;";
      case Op::If: return format("if {} {{", arg(in, 0));
      case Op::Loop: return format("for (var v{0} = 0u; v{0} < {1}; v{0}++) {{", id, arg(in, 0));
      case Op::Return: return "return;";
      default: return format("let v{} = {};", id, expression(in));
    }
  }

  void block(const Block& ids, const std::string& indent) {
    for (const Id id : ids) {
      body_ += indent + statement(id) + "\n";
      if (kernel_[id].op != Op::If && kernel_[id].op != Op::Loop) continue;
      block(kernel_[id].body, indent + "  ");
      body_ += indent + "}\n";
    }
  }

  const Kernel& kernel_;
  std::string body_;
  bool uses_f16_ = false;
  bool uses_subgroups_ = false;
};

}  // namespace

std::string wgsl(const Kernel& kernel) { return Printer(kernel).module(); }

}  // namespace treadle::emit
