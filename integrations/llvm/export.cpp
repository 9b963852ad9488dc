// A kernel as an OpenCL one for spir64. Its buffers are pointers to bytes, since they hold any elements.
#include <llvm/IR/IRBuilder.h>

#include "kernel/passes/passes.hpp"
#include "modules.hpp"

namespace treadle::bridge {
namespace {

using namespace kernel;
using V = llvm::Value*;

class Exporter {
 public:
  Exporter(llvm::Module& module, const Definition& definition)
      : module_(module),
        definition_(definition),
        kernel_(lower_for_opencl(definition.code)),
        ir_(module.getContext()),
        values_(kernel_.instructions.size()) {}

  void run() {
    declare_function();
    ir_.SetInsertPoint(new_block());
    for (const Buffer& buffer : kernel_.buffers) buffers_.push_back(memory_of(buffer));
    block(kernel_.body);
    ir_.CreateRetVoid();
    if (definition_.items > 0)
      global(ir_.getInt32(definition_.items), kConstant, items_name(kernel_.name))
          ->setLinkage(llvm::GlobalValue::ExternalLinkage);
  }

 private:
  llvm::Type* type_of(Type type) {
    llvm::Type* scalar = type.dtype == DType::F64   ? ir_.getDoubleTy()
                         : type.dtype == DType::F16 ? ir_.getHalfTy()
                         : is_float(type.dtype)
                             ? ir_.getFloatTy()
                             : ir_.getIntNTy(type.dtype == DType::Bool ? 1 : 8 * size_of(type.dtype));
    return type.lanes == 1 ? scalar : llvm::FixedVectorType::get(scalar, type.lanes);
  }

  /// Scalars are passed as kernels compute on them.
  Type type_of_scalar(const Argument& x) const {
    return {x.dtype == DType::Bool ? DType::U32 : x.passed_as(), x.lanes};
  }

  void declare_function() {
    std::vector<llvm::Type*> types;
    std::vector<llvm::Metadata*> spaces;
    for (const Argument& x : definition_.arguments) {
      const unsigned space = x.role == Role::Buffer ? kGlobal : x.role == Role::Local ? kLocal : kPrivate;
      check<UnsupportedError>(x.role != Role::Scalar || x.dtype,
                              "argument '{}' is a struct, which cannot be exported", x.name);
      types.push_back(x.role == Role::Scalar ? type_of(type_of_scalar(x)) : ir_.getInt8PtrTy(space));
      spaces.push_back(llvm::ConstantAsMetadata::get(ir_.getInt32(space)));
    }
    function_ = llvm::Function::Create(llvm::FunctionType::get(ir_.getVoidTy(), types, false),
                                       llvm::GlobalValue::ExternalLinkage, kernel_.name, module_);
    function_->setCallingConv(llvm::CallingConv::SPIR_KERNEL);
    function_->setMetadata("kernel_arg_addr_space", llvm::MDNode::get(ir_.getContext(), spaces));
    for (llvm::Argument& argument : function_->args())
      argument.setName(definition_.arguments[argument.getArgNo()].name);
    if (definition_.local[0] == 0) return;
    std::vector<llvm::Metadata*> extents;
    for (const int extent : definition_.local)
      extents.push_back(llvm::ConstantAsMetadata::get(ir_.getInt32(extent)));
    function_->setMetadata("reqd_work_group_size", llvm::MDNode::get(ir_.getContext(), extents));
  }

  llvm::GlobalVariable* global(llvm::Constant* initial, unsigned space, const std::string& name) {
    auto* variable = new llvm::GlobalVariable(module_, initial->getType(), space == kConstant,
                                              llvm::GlobalValue::InternalLinkage, initial, name, nullptr,
                                              llvm::GlobalValue::NotThreadLocal, space);
    variable->setAlignment(llvm::Align(16));
    return variable;
  }

  V memory_of(const Buffer& buffer) {
    if (buffer.operand >= 0 && buffer.operand < std::ssize(definition_.arguments))
      return function_->getArg(buffer.operand);
    if (buffer.is_bound()) {
      const Bytes& table = definition_.constants.value();
      const llvm::ArrayRef bytes(reinterpret_cast<const std::uint8_t*>(table.data()), table.size());
      return global(llvm::ConstantDataArray::get(ir_.getContext(), bytes), kConstant, "constants");
    }
    llvm::Type* array = llvm::ArrayType::get(ir_.getInt8Ty(), buffer.bytes.constant());
    if (buffer.access == Access::Shared)
      return global(llvm::UndefValue::get(array), kLocal, kernel_.name + ".shared");
    llvm::AllocaInst* own = ir_.CreateAlloca(array);
    own->setAlignment(llvm::Align(16));
    return own;
  }

  llvm::BasicBlock* new_block() { return llvm::BasicBlock::Create(ir_.getContext(), "", function_); }

  /// Goes on in `next`, which then follows the blocks so far.
  void enter(llvm::BasicBlock* next) {
    next->moveAfter(ir_.GetInsertBlock());
    ir_.SetInsertPoint(next);
  }

  V variable(Type type) {
    llvm::BasicBlock& entry = function_->getEntryBlock();
    V place = llvm::IRBuilder<>(&entry, entry.begin()).CreateAlloca(type_of(type));
    ir_.CreateStore(llvm::Constant::getNullValue(type_of(type)), place);
    return place;
  }

  /// `signature` is the mangled list of the parameters.
  V builtin(std::string_view name, std::string_view signature, llvm::Type* result,
            const std::vector<V>& arguments) {
    std::vector<llvm::Type*> types;
    for (V argument : arguments) types.push_back(argument->getType());
    llvm::FunctionCallee callee = module_.getOrInsertFunction(
        format("_Z{}{}{}", name.size(), name, signature), llvm::FunctionType::get(result, types, false));
    auto& function = *llvm::cast<llvm::Function>(callee.getCallee());
    function.setCallingConv(llvm::CallingConv::SPIR_FUNC);
    function.setConvergent();
    llvm::CallInst* call = ir_.CreateCall(callee, arguments);
    call->setCallingConv(llvm::CallingConv::SPIR_FUNC);
    return call;
  }

  V place(Place which, int axis) {
    constexpr std::array kNames{"get_global_id",  "get_global_size", "get_local_id",
                                "get_local_size", "get_group_id",    "get_num_groups"};
    return ir_.CreateTrunc(
        builtin(kNames[std::to_underlying(which)], "j", ir_.getInt64Ty(), {ir_.getInt32(axis)}),
        ir_.getInt32Ty());
  }

  V parameter(const Sym& which) {
    const auto [named, axis, argument] = meaning_of(which);
    if (named) return place(*named, axis);
    const Argument& declared = definition_.arguments[argument];
    const int each = declared.words() / declared.lanes;
    V lane = function_->getArg(argument);
    if (declared.lanes > 1) lane = ir_.CreateExtractElement(lane, axis / each);
    return each == 1 ? ir_.CreateBitCast(lane, ir_.getInt32Ty()) : word_of(lane, axis % 2);
  }

  V word_of(V wide, int which) {
    return ir_.CreateTrunc(ir_.CreateLShr(ir_.CreateBitCast(wide, ir_.getInt64Ty()), 32 * which),
                           ir_.getInt32Ty());
  }

  V joined(V low, V high, unsigned bits) {
    llvm::Type* wide = ir_.getIntNTy(2 * bits);
    return ir_.CreateOr(ir_.CreateZExt(low, wide), ir_.CreateShl(ir_.CreateZExt(high, wide), bits));
  }

  V apply(const Instruction& in, const std::vector<V>& x) {
    using I = llvm::Instruction;
    using P = llvm::CmpInst;
    const DType operand = kernel_[in.args.back()].type.dtype;
    const DType first = kernel_[in.args[0]].type.dtype;
    const bool real = is_float(first);
    const bool sign = first == DType::I32 || first == DType::I64;
    llvm::Type* type = type_of(in.type);
    const auto arithmetic = [&](I::BinaryOps of_reals, I::BinaryOps of_signed, I::BinaryOps of_unsigned) {
      return ir_.CreateBinOp(real ? of_reals : sign ? of_signed : of_unsigned, x[0], x[1]);
    };
    const auto comparison = [&](P::Predicate of_reals, P::Predicate of_signed, P::Predicate of_unsigned) {
      return ir_.CreateCmp(real ? of_reals : sign ? of_signed : of_unsigned, x[0], x[1]);
    };
    const auto maths = [&](std::string_view name) {
      const char code = operand == DType::F64   ? 'd'
                        : real                  ? 'f'
                        : operand == DType::I64 ? 'l'
                        : sign                  ? 'i'
                                                : 'j';
      return builtin(name, std::string(x.size(), code), type, x);
    };
    const auto half_bits = [&](V value) {
      return ir_.CreateBitCast(ir_.CreateFPTrunc(value, ir_.getHalfTy()), ir_.getInt16Ty());
    };
    switch (in.fn) {
      case Fn::Add: return arithmetic(I::FAdd, I::Add, I::Add);
      case Fn::Sub: return arithmetic(I::FSub, I::Sub, I::Sub);
      case Fn::Mul: return arithmetic(I::FMul, I::Mul, I::Mul);
      case Fn::Div: return arithmetic(I::FDiv, I::SDiv, I::UDiv);
      case Fn::Rem: return arithmetic(I::FRem, I::SRem, I::URem);
      case Fn::Neg: return real ? ir_.CreateFNeg(x[0]) : ir_.CreateNeg(x[0]);
      case Fn::Abs: return maths(real ? "fabs" : "abs");
      case Fn::Floor: return maths("floor");
      case Fn::Ceil: return maths("ceil");
      case Fn::Round: return maths("rint");
      case Fn::Sqrt: return maths("sqrt");
      case Fn::Exp2: return maths("exp2");
      case Fn::Fma: return maths("fma");
      case Fn::FastMin: return maths(real ? "fmin" : "min");
      case Fn::FastMax: return maths(real ? "fmax" : "max");
      case Fn::Eq: return comparison(P::FCMP_OEQ, P::ICMP_EQ, P::ICMP_EQ);
      case Fn::Lt: return comparison(P::FCMP_OLT, P::ICMP_SLT, P::ICMP_ULT);
      case Fn::Le: return comparison(P::FCMP_OLE, P::ICMP_SLE, P::ICMP_ULE);
      case Fn::And: return ir_.CreateAnd(x[0], x[1]);
      case Fn::Or: return ir_.CreateOr(x[0], x[1]);
      case Fn::Xor: return ir_.CreateXor(x[0], x[1]);
      case Fn::Not: return ir_.CreateNot(x[0]);
      case Fn::Shl:
      case Fn::Shr: {
        // A count past the width, in a lane that nothing uses, would be poison.
        V count = ir_.CreateAnd(ir_.CreateZExt(x[1], type), 8 * size_of(first) - 1);
        return ir_.CreateBinOp(in.fn == Fn::Shl ? I::Shl : sign ? I::AShr : I::LShr, x[0], count);
      }
      case Fn::Select: return ir_.CreateSelect(x[0], x[1], x[2]);
      case Fn::Cast:
        return ir_.CreateCast(llvm::CastInst::getCastOpcode(x[0], sign, type, in.type.dtype != DType::U32),
                              x[0], type);
      case Fn::Bitcast: return ir_.CreateBitCast(x[0], type);
      case Fn::PackHalves: return joined(half_bits(x[0]), half_bits(x[1]), 16);
      case Fn::LowHalf:
      case Fn::HighHalf: {
        V bits = ir_.CreateTrunc(ir_.CreateLShr(x[0], in.fn == Fn::LowHalf ? 0 : 16), ir_.getInt16Ty());
        return ir_.CreateFPExt(ir_.CreateBitCast(bits, ir_.getHalfTy()), type);
      }
      case Fn::PackWords: return ir_.CreateBitCast(joined(x[0], x[1], 32), type);
      default:
        ensure(in.fn == Fn::LowWord || in.fn == Fn::HighWord, "each function has been lowered");
        return word_of(x[0], in.fn == Fn::LowWord ? 0 : 1);
    }
  }

  llvm::Type* element_of(const Instruction& in) {
    return in.immediate != 0 ? ir_.getIntNTy(8 * in.immediate) : type_of({DType::U32, in.type.lanes});
  }

  V address(const Instruction& in, V index) {
    V base = buffers_[in.buffer];
    llvm::Type* element = element_of(in);
    V typed = ir_.CreateBitCast(base, element->getPointerTo(base->getType()->getPointerAddressSpace()));
    return ir_.CreateInBoundsGEP(element, typed, ir_.CreateZExt(index, ir_.getInt64Ty()));
  }

  V atomic(std::string_view name, const Instruction& in, std::vector<V> x) {
    x[0] = address(in, x[0]);
    const std::string signature =
        format("PU3AS{}V{}", x[0]->getType()->getPointerAddressSpace(), std::string(x.size(), 'j'));
    return builtin(name, signature, ir_.getInt32Ty(), x);
  }

  void leave_if(V condition, llvm::BasicBlock* end) {
    llvm::BasicBlock* next = new_block();
    ir_.CreateCondBr(condition, end, next);
    enter(next);
  }

  void loop(Id id, V count) {
    V counter = variable({});
    llvm::BasicBlock* header = new_block();
    ends_.push_back(new_block());
    ir_.CreateBr(header);
    enter(header);
    values_[id] = ir_.CreateLoad(ir_.getInt32Ty(), counter);
    if (count != ir_.getInt32(Kernel::kEndless))
      leave_if(ir_.CreateICmpUGE(values_[id], count), ends_.back());
    block(kernel_[id].body);
    ir_.CreateStore(ir_.CreateAdd(values_[id], ir_.getInt32(1)), counter);
    ir_.CreateBr(header);
    enter(ends_.back());
    ends_.pop_back();
  }

  V statement(Id id, std::vector<V> x) {
    const Instruction& in = kernel_[id];
    switch (in.op) {
      case Op::Thread: return place(Place::Thread, 0);
      case Op::Group: return place(Place::Group, 0);
      case Op::Parameter: return parameter(kernel_.parameters[in.immediate]);
      case Op::Apply: return apply(in, x);
      case Op::Load:
        return ir_.CreateZExt(ir_.CreateLoad(element_of(in), address(in, x[0])), type_of(in.type));
      case Op::Extract: return ir_.CreateExtractElement(x[0], in.immediate);
      case Op::Store: {
        V stored = in.type.lanes == 1 ? x[1] : llvm::UndefValue::get(type_of(in.type));
        for (int i = 0; i < in.type.lanes && in.type.lanes > 1; ++i)
          stored = ir_.CreateInsertElement(stored, x[i + 1], i);
        return ir_.CreateStore(ir_.CreateTrunc(stored, element_of(in)), address(in, x[0]));
      }
      case Op::AtomicAnd: return atomic("atomic_and", in, x);
      case Op::AtomicOr: return atomic("atomic_or", in, x);
      case Op::AtomicAdd: return atomic("atomic_add", in, x);
      case Op::AtomicSwap: {
        V expected = ir_.CreateLoad(ir_.getInt32Ty(), x[1]);
        V seen = atomic("atomic_cmpxchg", in, {x[0], expected, x[2]});
        ir_.CreateStore(seen, x[1]);
        leave_if(ir_.CreateICmpEQ(seen, expected), ends_.back());
        return nullptr;
      }
      case Op::Declare: return variable(in.type);
      case Op::Get: return ir_.CreateLoad(type_of(in.type), x[0]);
      case Op::Set: return ir_.CreateStore(x[1], x[0]);
      case Op::Barrier:
        return builtin("barrier", "j", ir_.getVoidTy(), {ir_.getInt32(in.immediate == 0 ? 1 : 3)});
      case Op::If: {
        llvm::BasicBlock* end = new_block();
        leave_if(ir_.CreateNot(x[0]), end);
        block(in.body);
        ir_.CreateBr(end);
        enter(end);
        return nullptr;
      }
      case Op::Loop: loop(id, x[0]); return nullptr;
      default:
        check<UnsupportedError>(in.op == Op::Break || in.op == Op::Return, "OpenCL has no '{}'",
                                name_of(in.op));
        if (in.op == Op::Break) {
          ir_.CreateBr(ends_.back());
        } else {
          ir_.CreateRetVoid();
        }
        enter(new_block());
        return nullptr;
    }
  }

  V operand(Id id) {
    const Instruction& in = kernel_[id];
    if (in.op != Op::Constant) return values_[id];
    return is_float(in.type.dtype) ? llvm::ConstantFP::get(type_of(in.type), in.constant.as_float())
                                   : llvm::ConstantInt::get(type_of(in.type), in.constant.words());
  }

  void block(const Block& ids) {
    for (const Id id : ids) {
      std::vector<V> x;
      for (const Id arg : kernel_[id].args) x.push_back(operand(arg));
      values_[id] = statement(id, x);
    }
  }

  llvm::Module& module_;
  const Definition& definition_;
  Kernel kernel_;
  llvm::IRBuilder<> ir_;
  llvm::Function* function_ = nullptr;
  std::vector<V> values_;
  std::vector<V> buffers_;
  std::vector<llvm::BasicBlock*> ends_;
};

}  // namespace

void export_kernel(llvm::Module& module, const Definition& definition) {
  if (module.empty()) {
    module.setTargetTriple("spir64-unknown-unknown");
    module.setDataLayout(
        "e-i64:64-v16:16-v24:32-v32:32-v48:64-v96:128-v192:256-v256:256-v512:512-v1024:1024");
    const auto number = [&](int value) {
      return llvm::ConstantAsMetadata::get(llvm::IRBuilder<>(module.getContext()).getInt32(value));
    };
    module.getOrInsertNamedMetadata("opencl.ocl.version")
        ->addOperand(llvm::MDNode::get(module.getContext(), {number(1), number(2)}));
  }
  Exporter(module, definition).run();
}

}  // namespace treadle::bridge
