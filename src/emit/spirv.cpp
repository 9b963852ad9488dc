#include <spirv/unified1/GLSL.std.450.h>

#include "base/check.hpp"
#include "emit/emit.hpp"
#include "emit/spirv_module.hpp"

namespace treadle::emit {
namespace {

using namespace kernel;
using enum SpirvModule::Section;

/// The instruction for a function of each kind of operand.
struct Opcodes {
  Word for_float;
  Word for_signed;
  Word for_unsigned;
  Word for_bool = spv::OpNop;
  bool extended = false;  // From GLSL.std.450.
};

Opcodes opcodes(Fn fn) {
  using namespace spv;
  const auto glsl = [](Word f, Word s = 0, Word u = 0) { return Opcodes{f, s, u, OpNop, true}; };
  switch (fn) {
    case Fn::Add: return {OpFAdd, OpIAdd, OpIAdd};
    case Fn::Sub: return {OpFSub, OpISub, OpISub};
    case Fn::Mul: return {OpFMul, OpIMul, OpIMul};
    case Fn::Div: return {OpFDiv, OpSDiv, OpUDiv};
    case Fn::Rem: return {OpNop, OpNop, OpUMod};
    case Fn::Neg: return {OpFNegate, OpSNegate, OpSNegate};
    case Fn::Abs: return glsl(GLSLstd450FAbs, GLSLstd450SAbs);
    case Fn::Floor: return glsl(GLSLstd450Floor);
    case Fn::Ceil: return glsl(GLSLstd450Ceil);
    case Fn::Round: return glsl(GLSLstd450RoundEven);
    case Fn::Sqrt: return glsl(GLSLstd450Sqrt);
    case Fn::Exp2: return glsl(GLSLstd450Exp2);
    case Fn::Fma: return glsl(GLSLstd450Fma);
    case Fn::FastMin: return glsl(GLSLstd450FMin, GLSLstd450SMin, GLSLstd450UMin);
    case Fn::FastMax: return glsl(GLSLstd450FMax, GLSLstd450SMax, GLSLstd450UMax);
    case Fn::Eq: return {OpFOrdEqual, OpIEqual, OpIEqual, OpLogicalEqual};
    case Fn::Lt: return {OpFOrdLessThan, OpSLessThan, OpULessThan};
    case Fn::Le: return {OpFOrdLessThanEqual, OpSLessThanEqual, OpULessThanEqual};
    case Fn::And: return {OpNop, OpBitwiseAnd, OpBitwiseAnd, OpLogicalAnd};
    case Fn::Or: return {OpNop, OpBitwiseOr, OpBitwiseOr, OpLogicalOr};
    case Fn::Xor: return {OpNop, OpBitwiseXor, OpBitwiseXor, OpLogicalNotEqual};
    case Fn::Not: return {OpNop, OpNot, OpNot, OpLogicalNot};
    case Fn::Shl: return {OpNop, OpShiftLeftLogical, OpShiftLeftLogical};
    case Fn::Shr: return {OpNop, OpShiftRightArithmetic, OpShiftRightLogical};
    case Fn::Select: return {OpNop, OpNop, OpNop, OpSelect};
    case Fn::Bitcast: return {OpBitcast, OpBitcast, OpBitcast};
    default: return {OpNop, OpNop, OpNop};
  }
}

class Printer {
 public:
  explicit Printer(const Kernel& kernel) : kernel_(kernel), ids_(kernel.instructions.size()) {}

  std::string module(const Capabilities& capabilities) {
    m_.require(spv::CapabilityShader);
    if (capabilities.vulkan_memory_model) m_.require(spv::CapabilityVulkanMemoryModel);
    glsl_ = m_.define(Header, spv::OpExtInstImport, 0, SpirvModule::with_text({}, "GLSL.std.450"));
    declare_buffers();
    declare_parameters();
    const Word nothing = m_.unique(spv::OpTypeVoid, 0, {});
    const Word main =
        m_.define(Entry, spv::OpFunction, nothing, {0, m_.unique(spv::OpTypeFunction, 0, {nothing})});
    m_.add(Names, spv::OpName, SpirvModule::with_text({main}, kernel_.name));
    m_.define(Entry, spv::OpLabel, 0, {});
    block(kernel_.body);
    m_.add(Code, spv::OpReturn, {});
    m_.add(Code, spv::OpFunctionEnd, {});

    const bool vulkan_model = m_.has(spv::CapabilityVulkanMemoryModel);
    m_.add(Header, spv::OpMemoryModel,
           {spv::AddressingModelLogical, vulkan_model ? spv::MemoryModelVulkan : spv::MemoryModelGLSL450});
    Words entry = SpirvModule::with_text({spv::ExecutionModelGLCompute, main}, "main");
    entry.insert(entry.end(), interface_.begin(), interface_.end());
    m_.add(Header, spv::OpEntryPoint, entry);
    m_.add(Header, spv::OpExecutionMode,
           {main, spv::ExecutionModeLocalSize, static_cast<Word>(kernel_.threads), 1, 1});
    if (capabilities.float_controls) {
      m_.require(spv::CapabilitySignedZeroInfNanPreserve);
      m_.add(Header, spv::OpExecutionMode, {main, spv::ExecutionModeSignedZeroInfNanPreserve, 32});
    }
    return m_.bytes();
  }

 private:
  Word type(Type t) {
    if (t.use != MatrixUse::None) {
      m_.require(spv::CapabilityCooperativeMatrixKHR, "SPV_KHR_cooperative_matrix");
      if (t.dtype == DType::BF16) m_.require(spv::CapabilityBFloat16CooperativeMatrixKHR);
      const int use = static_cast<int>(t.use) - static_cast<int>(MatrixUse::Left);
      return m_.unique(spv::OpTypeCooperativeMatrixKHR, 0,
                       {type({t.dtype}), u32(spv::ScopeSubgroup), u32(t.lanes), u32(t.lanes), u32(use)});
    }
    if (t.lanes > 1) return m_.unique(spv::OpTypeVector, 0, {type({t.dtype}), static_cast<Word>(t.lanes)});
    const Word bits = 8 * size_of(t.dtype);
    if (t.dtype == DType::Bool) return m_.unique(spv::OpTypeBool, 0, {});
    if (t.dtype == DType::BF16) {
      m_.require(spv::CapabilityBFloat16TypeKHR, "SPV_KHR_bfloat16");
      return m_.unique(spv::OpTypeFloat, 0, {bits, spv::FPEncodingBFloat16KHR});
    }
    if (t.dtype == DType::I64) m_.require(spv::CapabilityInt64);
    if (t.dtype == DType::F64) m_.require(spv::CapabilityFloat64);
    if (t.dtype == DType::F16) m_.require(spv::CapabilityFloat16);
    if (is_float(t.dtype)) return m_.unique(spv::OpTypeFloat, 0, {bits});
    return m_.unique(spv::OpTypeInt, 0, {bits, t.dtype == DType::U32 ? 0U : 1U});
  }

  Word pointer(spv::StorageClass storage, Word to) { return m_.unique(spv::OpTypePointer, 0, {storage, to}); }
  Word u32(int64_t value) { return constant(Scalar::of_int(DType::U32, value)); }

  Word constant(const Scalar& value) {
    const Word t = type({value.dtype()});
    if (value.dtype() == DType::Bool)
      return m_.unique(value.is(0) ? spv::OpConstantFalse : spv::OpConstantTrue, t, {});
    if (size_of(value.dtype()) < 8) return m_.unique(spv::OpConstant, t, {value.word()});
    return m_.unique(spv::OpConstant, t,
                     {static_cast<Word>(value.words()), static_cast<Word>(value.words() >> 32)});
  }

  Word global(spv::StorageClass storage, Word of) {
    return interface_.emplace_back(m_.define(Globals, spv::OpVariable, pointer(storage, of), {storage}));
  }

  Word element_type(const Buffer& buffer) {
    if (buffer.floats) {
      m_.require(spv::CapabilityAtomicFloat32AddEXT, "SPV_EXT_shader_atomic_float_add");
      return type({DType::F32});
    }
    if (buffer.element_bytes > 2) return type({DType::U32, buffer.element_bytes / 4});
    m_.require(spv::CapabilityStorageBuffer16BitAccess);
    return type({DType::F16});
  }

  /// A block whose one member is the array `array`.
  Word block_of(Word array, int stride) {
    m_.add(Decorations, spv::OpDecorate, {array, spv::DecorationArrayStride, static_cast<Word>(stride)});
    const Word block = m_.define(Globals, spv::OpTypeStruct, 0, {array});
    m_.add(Decorations, spv::OpDecorate, {block, spv::DecorationBlock});
    m_.add(Decorations, spv::OpMemberDecorate, {block, 0, spv::DecorationOffset, 0});
    return block;
  }

  static spv::StorageClass storage_of(const Buffer& buffer) {
    if (buffer.is_bound()) return spv::StorageClassStorageBuffer;
    return buffer.access == Access::Shared ? spv::StorageClassWorkgroup : spv::StorageClassPrivate;
  }

  void declare_buffers() {
    Word binding = 0;
    for (const Buffer& buffer : kernel_.buffers) {
      const Word element = element_type(buffer);
      if (!buffer.is_bound()) {
        const Word length = u32(buffer.bytes.constant() / buffer.element_bytes);
        buffers_.push_back(global(storage_of(buffer), m_.unique(spv::OpTypeArray, 0, {element, length})));
        continue;
      }
      const Word array = m_.define(Globals, spv::OpTypeRuntimeArray, 0, {element});
      const Word variable = global(spv::StorageClassStorageBuffer, block_of(array, buffer.element_bytes));
      m_.add(Decorations, spv::OpDecorate, {variable, spv::DecorationDescriptorSet, 0});
      m_.add(Decorations, spv::OpDecorate, {variable, spv::DecorationBinding, binding++});
      m_.add(Decorations, spv::OpDecorate, {variable, spv::DecorationRestrict});
      if (buffer.access == Access::Read)
        m_.add(Decorations, spv::OpDecorate, {variable, spv::DecorationNonWritable});
      buffers_.push_back(variable);
    }
  }

  void declare_parameters() {
    if (kernel_.parameters.empty()) return;
    const Word array =
        m_.define(Globals, spv::OpTypeArray, 0, {type({}), u32(std::ssize(kernel_.parameters))});
    parameters_ = global(spv::StorageClassPushConstant, block_of(array, sizeof(Word)));
  }

  Word code(spv::Op op, Type result, const Words& operands) {
    return m_.define(Code, op, type(result), operands);
  }

  Word builtin(spv::BuiltIn which, Type of) {
    Word& variable = builtins_[which];
    if (variable == 0) {
      variable = global(spv::StorageClassInput, type(of));
      m_.add(Decorations, spv::OpDecorate, {variable, spv::DecorationBuiltIn, which});
    }
    return code(spv::OpLoad, of, {variable});
  }

  Word variable(Type of) {
    const Word id = m_.define(Entry, spv::OpVariable, pointer(spv::StorageClassFunction, type(of)),
                              {spv::StorageClassFunction});
    const Word zero = of.use == MatrixUse::None ? m_.unique(spv::OpConstantNull, type(of), {})
                                                : m_.unique(spv::OpConstantComposite, type(of),
                                                            {constant(Scalar::of_int(of.dtype, 0))});
    m_.add(Code, spv::OpStore, {id, zero});
    return id;
  }

  Word address(const Instruction& in, Word index) {
    const Buffer& buffer = kernel_.buffers[in.buffer];
    const Word result = pointer(storage_of(buffer), element_type(buffer));
    const Word base = buffers_[in.buffer];
    return m_.define(Code, spv::OpAccessChain, result,
                     buffer.is_bound() ? Words{base, u32(0), index} : Words{base, index});
  }

  /// Under Vulkan's memory model, barriers order only the accesses that are marked as shared among threads.
  Words marked(const Instruction& in, Words operands) const {
    const Access access = kernel_.buffers[in.buffer].access;
    if (m_.has(spv::CapabilityVulkanMemoryModel) &&
        (access == Access::Shared || (kernel_.custom && access == Access::Write))) {
      operands.push_back(spv::MemoryAccessNonPrivatePointerMask);
    }
    return operands;
  }

  Word extended(Word instruction, Type result, Words operands) {
    operands.insert(operands.begin(), {glsl_, instruction});
    return code(spv::OpExtInst, result, operands);
  }

  Word convert(Word value, DType from, DType to) {
    if (is_float(from) && is_float(to)) return code(spv::OpFConvert, {to}, {value});
    if (is_float(from))
      return code(to == DType::U32 ? spv::OpConvertFToU : spv::OpConvertFToS, {to}, {value});
    if (is_float(to))
      return code(from == DType::U32 ? spv::OpConvertUToF : spv::OpConvertSToF, {to}, {value});
    if (size_of(from) == size_of(to)) return code(spv::OpBitcast, {to}, {value});
    ensure(from != DType::U32, "a U32 is widened by PackWords");
    return code(spv::OpSConvert, {to}, {value});
  }

  Word apply(const Instruction& in, const Words& args) {
    const DType operand = kernel_[in.args[0]].type.dtype;
    const Type floats{DType::F32, 2};
    const Type words{DType::U32, 2};
    const Word half = in.fn == Fn::HighHalf || in.fn == Fn::HighWord ? 1 : 0;
    switch (in.fn) {
      case Fn::Cast: return convert(args[0], operand, in.type.dtype);
      case Fn::PackHalves:
        return extended(GLSLstd450PackHalf2x16, in.type, {code(spv::OpCompositeConstruct, floats, args)});
      case Fn::PackWords:
        return code(spv::OpBitcast, in.type, {code(spv::OpCompositeConstruct, words, args)});
      case Fn::LowHalf:
      case Fn::HighHalf:
        return code(spv::OpCompositeExtract, in.type,
                    {extended(GLSLstd450UnpackHalf2x16, floats, args), half});
      case Fn::LowWord:
      case Fn::HighWord:
        return code(spv::OpCompositeExtract, in.type, {code(spv::OpBitcast, words, args), half});
      default: break;
    }
    const Opcodes choices = opcodes(in.fn);
    Word opcode = operand == DType::U32 ? choices.for_unsigned : choices.for_signed;
    if (operand == DType::Bool) opcode = choices.for_bool;
    if (is_float(operand)) opcode = choices.for_float;
    ensure(opcode != spv::OpNop, "SPIR-V has each function that is left after lowering");
    return choices.extended ? extended(opcode, in.type, args)
                            : code(static_cast<spv::Op>(opcode), in.type, args);
  }

  void label(Word id) { m_.add(Code, spv::OpLabel, {id}); }
  void jump(Word to) { m_.add(Code, spv::OpBranch, {to}); }

  void branch(const Instruction& in, Word condition) {
    const Word body = m_.new_id();
    const Word merge = m_.new_id();
    m_.add(Code, spv::OpSelectionMerge, {merge, spv::SelectionControlMaskNone});
    m_.add(Code, spv::OpBranchConditional, {condition, body, merge});
    label(body);
    block(in.body);
    jump(merge);
    label(merge);
  }

  void loop(Id id, Word count) {
    const Word counter = variable({});
    const Word header = m_.new_id();
    const Word body = m_.new_id();
    const Word next = m_.new_id();
    const Word merge = m_.new_id();
    jump(header);
    label(header);
    ids_[id] = code(spv::OpLoad, {}, {counter});
    const Word more = code(spv::OpULessThan, {DType::Bool}, {ids_[id], count});
    m_.add(Code, spv::OpLoopMerge, {merge, next, spv::LoopControlMaskNone});
    m_.add(Code, spv::OpBranchConditional, {more, body, merge});
    label(body);
    const Word outer_end = std::exchange(loop_end_, merge);
    block(kernel_[id].body);
    loop_end_ = outer_end;
    jump(next);
    label(next);
    m_.add(Code, spv::OpStore, {counter, code(spv::OpIAdd, {}, {ids_[id], u32(1)})});
    jump(header);
    label(merge);
  }

  Word value(const Instruction& in, const Words& args) {
    const auto immediate = static_cast<Word>(in.immediate);
    switch (in.op) {
      case Op::Thread: return builtin(spv::BuiltInLocalInvocationIndex, {});
      case Op::Group:
        return code(spv::OpCompositeExtract, {},
                    {builtin(spv::BuiltInWorkgroupId, {DType::U32, 3}), immediate});
      case Op::Parameter: {
        const Word to = pointer(spv::StorageClassPushConstant, type({}));
        return code(spv::OpLoad, {},
                    {m_.define(Code, spv::OpAccessChain, to, {parameters_, u32(0), u32(immediate)})});
      }
      case Op::Load: return code(spv::OpLoad, in.type, marked(in, {address(in, args[0])}));
      case Op::Extract: return code(spv::OpCompositeExtract, in.type, {args[0], immediate});
      case Op::Declare: return variable(in.type);
      case Op::Get: return code(spv::OpLoad, in.type, args);
      case Op::Shuffle:
        m_.require(spv::CapabilityGroupNonUniformShuffle);
        return code(spv::OpGroupNonUniformShuffleXor, in.type,
                    {u32(spv::ScopeSubgroup), args[0], u32(immediate)});
      case Op::MatrixLoad:
        return code(spv::OpCooperativeMatrixLoadKHR, in.type,
                    marked(in, {address(in, args[0]), u32(in.transposed ? 1 : 0), u32(immediate)}));
      case Op::MatrixFma: return code(spv::OpCooperativeMatrixMulAddKHR, in.type, args);
      default: return apply(in, args);
    }
  }

  void atomic(Id id, const Words& args) {
    const Instruction& in = kernel_[id];
    const Word scope =
        u32(m_.has(spv::CapabilityVulkanMemoryModel) ? spv::ScopeQueueFamily : spv::ScopeDevice);
    const Word place = address(in, args[0]);
    if (in.op != Op::AtomicSwap) {
      ids_[id] = code(in.op == Op::AtomicAnd        ? spv::OpAtomicAnd
                      : in.op == Op::AtomicOr       ? spv::OpAtomicOr
                      : in.type.dtype == DType::F32 ? spv::OpAtomicFAddEXT
                                                    : spv::OpAtomicIAdd,
                      in.type, {place, scope, u32(0), args[1]});
      return;
    }
    const Word expected = code(spv::OpLoad, {}, {args[1]});
    const Word seen =
        code(spv::OpAtomicCompareExchange, {}, {place, scope, u32(0), u32(0), args[2], expected});
    m_.add(Code, spv::OpStore, {args[1], seen});
    const Word again = m_.new_id();
    m_.add(Code, spv::OpBranchConditional,
           {code(spv::OpIEqual, {DType::Bool}, {seen, expected}), loop_end_, again});
    label(again);
  }

  void effect(Id id, const Words& args) {
    const Instruction& in = kernel_[id];
    switch (in.op) {
      case Op::Store: {
        Word stored = args[1];
        if (in.type.dtype == DType::F16) stored = code(spv::OpFConvert, in.type, {stored});
        if (in.type.lanes > 1)
          stored = code(spv::OpCompositeConstruct, in.type, {args.begin() + 1, args.end()});
        return m_.add(Code, spv::OpStore, marked(in, {address(in, args[0]), stored}));
      }
      case Op::AtomicAnd:
      case Op::AtomicOr:
      case Op::AtomicAdd:
      case Op::AtomicSwap: return atomic(id, args);
      case Op::Set: return m_.add(Code, spv::OpStore, args);
      case Op::Barrier: {
        Word semantics = spv::MemorySemanticsAcquireReleaseMask | spv::MemorySemanticsWorkgroupMemoryMask;
        if (in.immediate != 0) semantics |= spv::MemorySemanticsUniformMemoryMask;
        if (m_.has(spv::CapabilityVulkanMemoryModel)) {
          semantics |= spv::MemorySemanticsMakeAvailableMask | spv::MemorySemanticsMakeVisibleMask;
        }
        return m_.add(Code, spv::OpControlBarrier,
                      {u32(spv::ScopeWorkgroup), u32(spv::ScopeWorkgroup), u32(semantics)});
      }
      case Op::If: return branch(in, args[0]);
      case Op::Loop: return loop(id, args[0]);
      case Op::MatrixStore:
        return m_.add(Code, spv::OpCooperativeMatrixStoreKHR,
                      marked(in, {address(in, args[0]), args[1], u32(0), u32(in.immediate)}));
      case Op::Break: jump(loop_end_); return label(m_.new_id());
      default: m_.add(Code, spv::OpReturn, {}); label(m_.new_id());
    }
  }

  void block(const Block& ids) {
    for (const Id id : ids) {
      Words args;
      for (const Id arg : kernel_[id].args) {
        args.push_back(kernel_[arg].op == Op::Constant ? constant(kernel_[arg].constant) : ids_[arg]);
      }
      if (has_effect(kernel_[id].op)) {
        effect(id, args);
      } else {
        ids_[id] = value(kernel_[id], args);
      }
    }
  }

  const Kernel& kernel_;
  SpirvModule m_;
  Words ids_;
  Words buffers_;
  Words interface_;
  std::map<spv::BuiltIn, Word> builtins_;
  Word parameters_ = 0;
  Word glsl_ = 0;
  Word loop_end_ = 0;
};

}  // namespace

std::string spirv(const Kernel& kernel, const kernel::Capabilities& capabilities) {
  return Printer(kernel).module(capabilities);
}

}  // namespace treadle::emit
