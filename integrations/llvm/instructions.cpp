#include "instructions.hpp"

#include <llvm/IR/IntrinsicInst.h>

#include "builtins.hpp"
#include "modules.hpp"

namespace treadle::bridge {
namespace {

using llvm::Instruction;

/// Where a member's values start among those of an aggregate.
int position_of(llvm::Type* type, llvm::ArrayRef<unsigned> path) {
  int position = 0;
  for (const unsigned step : path) {
    for (unsigned i = 0; i < step; ++i) position += count_of(llvm::ExtractValueInst::getIndexedType(type, i));
    type = llvm::ExtractValueInst::getIndexedType(type, step);
  }
  return position;
}

}  // namespace

Values Instructions::operator[](const llvm::Value* value) {
  if (auto start = memory_.start_of(value)) return *start;
  const auto* fixed = llvm::dyn_cast<llvm::Constant>(value);
  return fixed != nullptr ? constant(*fixed) : known_.at(value);
}

Pointer Instructions::pointer(const llvm::Value* value) {
  const Values parts = (*this)[value];
  return {value, parts[0], parts[1]};
}

Values Instructions::zeros(llvm::Type* type) { return constant(*llvm::Constant::getNullValue(type)); }

Values Instructions::constant(const llvm::Constant& constant) {
  llvm::Type* type = constant.getType();
  if (llvm::isa<llvm::ConstantExpr>(constant)) return operation(llvm::cast<llvm::Operator>(constant));
  check<UnsupportedError>(!llvm::isa<llvm::GlobalValue>(constant), "a function pointer cannot be expressed");
  if (llvm::isa<llvm::UndefValue>(constant)) return zeros(type);
  if (type->isPointerTy()) return {b_.u32(-1), b_.u32(0)};
  if (const auto* integer = llvm::dyn_cast<llvm::ConstantInt>(&constant)) {
    const DType dtype = held_as(type);
    return {b_.constant(Scalar::of_int(dtype, static_cast<int64_t>(integer->getZExtValue())))};
  }
  if (const auto* real = llvm::dyn_cast<llvm::ConstantFP>(&constant)) {
    const DType dtype = held_as(type);
    return {b_.constant(Scalar::of_float(dtype, real->getValueAPF().convertToDouble()))};
  }
  Values values;
  for (unsigned i = 0; const llvm::Constant* member = constant.getAggregateElement(i); ++i)
    values.append_range((*this)[member]);
  return values;
}

Values Instructions::element_address(const llvm::GEPOperator& in) {
  Values place = (*this)[in.getPointerOperand()];
  const unsigned bits = memory_.layout.getIndexSizeInBits(in.getPointerAddressSpace());
  llvm::MapVector<llvm::Value*, llvm::APInt> strides;
  llvm::APInt fixed(bits, 0);
  check<UnsupportedError>(
      in.getType()->isPointerTy() && in.collectOffset(memory_.layout, bits, strides, fixed),
      "a vector of pointers is not supported");
  for (const auto& [index, stride] : strides)
    place[1] =
        place[1] + low_word(as_signed((*this)[index][0], width_of(index->getType()))) * stride.getSExtValue();
  place[1] = place[1] + fixed.getSExtValue();
  return place;
}

Values Instructions::operation(const llvm::Operator& in) {
  const unsigned opcode = in.getOpcode();
  if (const auto* address = llvm::dyn_cast<llvm::GEPOperator>(&in)) return element_address(*address);
  llvm::Type* from = in.getOperand(0)->getType();
  llvm::Type* to = in.getType();
  Values x = (*this)[in.getOperand(0)];
  check<UnsupportedError>(
      opcode != Instruction::IntToPtr,
      "a pointer whose buffer is not known cannot be expressed: it is made from an integer");
  if (opcode == Instruction::PtrToInt) return {resized(x[1], width_of(to))};
  if (opcode == Instruction::Freeze || (Instruction::isCast(opcode) && to->isPointerTy())) return x;
  if (opcode == Instruction::BitCast) return unpack(pack(x, from), to);
  if (opcode == Instruction::Select) {
    Values chosen = (*this)[in.getOperand(1)];
    const Values other = (*this)[in.getOperand(2)];
    for (std::size_t i = 0; i < chosen.size(); ++i)
      chosen[i] = select(x[x.size() == 1 ? 0 : i], chosen[i], other[i]);
    return chosen;
  }
  const Values y = (*this)[in.getOperand(in.getNumOperands() - 1)];
  const auto* comparison = llvm::dyn_cast<llvm::CmpInst>(&in);
  if (comparison != nullptr && from->isPointerTy()) {
    const llvm::Type* word = llvm::Type::getInt32Ty(to->getContext());
    const auto predicate = comparison->getPredicate();
    // A pointer may stand just before its buffer.
    const auto order = comparison->isEquality() ? predicate : llvm::ICmpInst::getSignedPredicate(predicate);
    return {select(x[0] == y[0], compare(order, x[1], y[1], word), compare(predicate, x[0], y[0], word))};
  }
  check<UnsupportedError>(comparison != nullptr || opcode == Instruction::FNeg ||
                              Instruction::isCast(opcode) || Instruction::isBinaryOp(opcode),
                          "the instruction '{}' is not supported", Instruction::getOpcodeName(opcode));
  for (std::size_t i = 0; i < x.size(); ++i) {
    x[i] = comparison != nullptr         ? compare(comparison->getPredicate(), x[i], y[i], from)
           : opcode == Instruction::FNeg ? -x[i]
           : Instruction::isCast(opcode) ? convert(opcode, x[i], from, to)
                                         : binary(opcode, x[i], y[i], to);
  }
  return x;
}

Values Instructions::rearrangement(const Instruction& in) {
  Values x = (*this)[in.getOperand(0)];
  if (const auto* extraction = llvm::dyn_cast<llvm::ExtractValueInst>(&in)) {
    const auto first = x.begin() + position_of(in.getOperand(0)->getType(), extraction->getIndices());
    return {first, first + count_of(in.getType())};
  }
  const Values y = (*this)[in.getOperand(1)];
  if (const auto* insertion = llvm::dyn_cast<llvm::InsertValueInst>(&in)) {
    std::ranges::copy(y, x.begin() + position_of(in.getType(), insertion->getIndices()));
    return x;
  }
  if (const auto* shuffle = llvm::dyn_cast<llvm::ShuffleVectorInst>(&in)) {
    x.append_range(y);
    Values chosen;
    for (const int lane : shuffle->getShuffleMask()) chosen.push_back(x[std::max(lane, 0)]);
    return chosen;
  }
  const Value lane = low_word((*this)[in.getOperand(in.getNumOperands() - 1)][0]);
  const bool inserts = in.getOpcode() == Instruction::InsertElement;
  Value found = x[0];
  for (std::size_t i = 0; i < x.size(); ++i) {
    found = select(lane == i, x[i], found);
    if (inserts) x[i] = select(lane == i, y[0], x[i]);
  }
  return inserts ? x : Values{found};
}

Values Instructions::call(const llvm::CallInst& in) {
  if (const auto* intrinsic = llvm::dyn_cast<llvm::IntrinsicInst>(&in);
      intrinsic != nullptr && intrinsic->isAssumeLikeIntrinsic())
    return {};
  std::vector<Values> arguments;
  for (const llvm::Use& argument : in.args()) arguments.push_back((*this)[argument]);
  const Call builtin(in, std::move(arguments), b_, memory_);
  for (const auto kind : {launch_or_memory_builtin, arithmetic_builtin}) {
    if (auto result = kind(builtin)) return *result;
  }
  fail<UnsupportedError>("the function '{}' is not supported", builtin.name);
}

void Instructions::add(const Instruction& in) {
  const auto compute = [&]() -> Values {
    if (llvm::isa<llvm::AllocaInst>(in)) return {};
    check<UnsupportedError>(!in.isAtomic(),
                            "LLVM's own atomics are not supported; use OpenCL's, such as atomic_add");
    if (const auto* load = llvm::dyn_cast<llvm::LoadInst>(&in))
      return memory_.load(pointer(load->getPointerOperand()), in.getType(),
                          static_cast<int64_t>(load->getAlign().value()));
    if (const auto* store = llvm::dyn_cast<llvm::StoreInst>(&in)) {
      memory_.store(pointer(store->getPointerOperand()), store->getValueOperand()->getType(),
                    static_cast<int64_t>(store->getAlign().value()), (*this)[store->getValueOperand()]);
      return {};
    }
    if (const auto* invocation = llvm::dyn_cast<llvm::CallInst>(&in)) return call(*invocation);
    if (llvm::isa<llvm::ExtractValueInst, llvm::InsertValueInst, llvm::ShuffleVectorInst,
                  llvm::ExtractElementInst, llvm::InsertElementInst>(in))
      return rearrangement(in);
    return operation(llvm::cast<llvm::Operator>(in));
  };
  define(&in, with_context([&] { return location_of(in); }, compute));
}

}  // namespace treadle::bridge
