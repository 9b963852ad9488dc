#include "scalars.hpp"

#include <llvm/Support/raw_ostream.h>

#include "base/check.hpp"

namespace treadle::bridge {
namespace {

using llvm::Instruction;

constexpr int64_t kSignBit = std::numeric_limits<int64_t>::min();

Value joined(Value low, Value high) { return low.builder->apply(Fn::PackWords, DType::I64, {low, high}); }
Value word_of(Fn half, Value x) { return x.builder->apply(half, DType::U32, {x}); }

/// An I64 shifts its sign in, so that is cleared.
Value logical_right(Value x, Value bits) {
  if (x.dtype() != DType::I64) return x >> bits;
  return x >> bits & ~(like(x, kSignBit) >> bits << 1);
}

Value unsigned_quotient(Value x, Value y, unsigned bits) {
  if (bits != 64) return x / y;
  // Half of the dividend is not negative, and its quotient, doubled, is at most 1 too small.
  const Value guess = select(y < 0, 0, logical_right(x, x.builder->u32(1)) / y << 1);
  return guess + select(integer_less(x - guess * y, y, 64, false), like(x, 0), 1);
}

DType stored_as(const llvm::Type* type) {
  const unsigned bits = width_of(type);
  check<UnsupportedError>(bits == 1 || (bits >= 8 && std::has_single_bit(bits)), "{} cannot be stored",
                          text_of(type));
  if (bits == 16) return type->isFPOrFPVectorTy() ? DType::F16 : DType::U16;
  return bits == 8 ? DType::U8 : held_as(type);
}

}  // namespace

std::string text_of(const llvm::Type* type) {
  std::string text;
  llvm::raw_string_ostream(text) << *type;
  return text;
}

int lanes_of(const llvm::Type* type) {
  const auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(type);
  return vector != nullptr ? static_cast<int>(vector->getNumElements()) : 1;
}

unsigned width_of(const llvm::Type* type) { return type->getScalarSizeInBits(); }

DType held_as(const llvm::Type* type) {
  const llvm::Type* scalar = type->getScalarType();
  if (scalar->isHalfTy() || scalar->isFloatTy()) return DType::F32;
  if (scalar->isDoubleTy()) return DType::F64;
  check<UnsupportedError>(scalar->isIntegerTy() && width_of(type) <= 64, "the type {} is not supported",
                          text_of(type));
  return width_of(type) == 1 ? DType::Bool : width_of(type) <= 32 ? DType::U32 : DType::I64;
}

Value zero_above(Value x, unsigned bits) {
  if (bits == 1 || bits == 32 || bits == 64) return x;
  return x & static_cast<int64_t>((std::uint64_t{1} << bits) - 1);
}

Value as_signed(Value x, unsigned bits) {
  if (bits == 1) return select(x, x.builder->constant(Scalar::of_int(DType::I32, -1)), 0);
  const unsigned spare = (bits <= 32 ? 32 : 64) - bits;
  return (bits <= 32 ? bitcast(x, DType::I32) : x) << spare >> spare;
}

Value low_word(Value x, int depth) {
  if (x.dtype() == DType::Bool) return select(x, x.builder->u32(1), 0);
  if (x.dtype() != DType::I64) return bitcast(x, DType::U32);
  const kernel::Instruction in = x.instruction();
  if (in.op != kernel::Op::Apply || in.args.size() != 2 || depth == 0) return word_of(Fn::LowWord, x);
  const Value first{x.builder, in.args[0]};
  const Value second{x.builder, in.args[1]};
  if (in.fn == Fn::Shl && second.is_constant() && second.instruction().constant.as_int() < 32)
    return low_word(first, depth - 1) << second;
  // This is how LLVM extends the sign of a low word.
  if (const kernel::Instruction& inner = first.instruction();
      in.fn == Fn::Shr && second.is(32) && inner.op == kernel::Op::Apply && inner.fn == Fn::Shl &&
      inner.args[1] == second.id)
    return low_word({x.builder, inner.args[0]}, depth - 1);
  if (!std::ranges::contains(std::array{Fn::Add, Fn::Sub, Fn::Mul, Fn::And, Fn::Or, Fn::Xor}, in.fn))
    return word_of(Fn::LowWord, x);
  return kernel::call(in.fn, {low_word(first, depth - 1), low_word(second, depth - 1)});
}

Value resized(Value x, unsigned bits) {
  if (bits == 1) return x.dtype() == DType::Bool ? x : 0 < (low_word(x) & 1);
  if (bits <= 32) return zero_above(low_word(x), bits);
  if (x.dtype() == DType::I64) return zero_above(x, bits);
  return zero_above(joined(low_word(x), x.dtype() == DType::I32 ? low_word(x >> 31) : x.builder->u32(0)),
                    bits);
}

Value integer_less(Value x, Value y, unsigned bits, bool is_signed) {
  if (is_signed) return as_signed(x, bits) < as_signed(y, bits);
  if (bits == 1) return ~x & y;
  return bits == 64 ? (x ^ kSignBit) < (y ^ kSignBit) : x < y;
}

Value rounded(Value x, const llvm::Type* type) {
  return width_of(type) == 16 ? kernel::call(Fn::RoundHalf, {x}) : x;
}

Value binary(unsigned opcode, Value x, Value y, const llvm::Type* type) {
  const unsigned bits = width_of(type);
  if (bits == 1 && !Instruction::isBitwiseLogicOp(opcode))
    return resized(binary(opcode, low_word(x), low_word(y), llvm::Type::getInt32Ty(type->getContext())), 1);
  const auto count = [&] { return low_word(y) & (bits <= 32 ? 31 : 63); };
  switch (opcode) {
    case Instruction::FAdd: return rounded(x + y, type);
    case Instruction::FSub: return rounded(x - y, type);
    case Instruction::FMul: return rounded(x * y, type);
    case Instruction::FDiv: return rounded(x / y, type);
    case Instruction::FRem: return x % y;
    case Instruction::Add: return zero_above(x + y, bits);
    case Instruction::Sub: return zero_above(x - y, bits);
    case Instruction::Mul: return zero_above(x * y, bits);
    case Instruction::UDiv: return unsigned_quotient(x, y, bits);
    case Instruction::URem: return bits == 64 ? x - unsigned_quotient(x, y, bits) * y : x % y;
    case Instruction::SDiv: return resized(as_signed(x, bits) / as_signed(y, bits), bits);
    case Instruction::SRem: return resized(as_signed(x, bits) % as_signed(y, bits), bits);
    case Instruction::Shl: return zero_above(x << count(), bits);
    case Instruction::LShr: return logical_right(x, count());
    case Instruction::AShr: return resized(as_signed(x, bits) >> count(), bits);
    case Instruction::And: return x & y;
    case Instruction::Or: return x | y;
    default: return x ^ y;
  }
}

Value compare(llvm::CmpInst::Predicate predicate, Value x, Value y, const llvm::Type* type) {
  using P = llvm::CmpInst;
  if (P::isUnordered(predicate) || predicate == P::FCMP_TRUE || predicate == P::ICMP_NE ||
      (P::isIntPredicate(predicate) && P::isNonStrictPredicate(predicate)))
    return ~compare(P::getInversePredicate(predicate), x, y, type);
  switch (predicate) {
    case P::FCMP_FALSE: return x.builder->boolean(false);
    case P::FCMP_ORD: return ~(is_nan(x) | is_nan(y));
    case P::FCMP_ONE: return (x < y) | (y < x);
    case P::FCMP_OLT: return x < y;
    case P::FCMP_OGT: return y < x;
    case P::FCMP_OLE: return x <= y;
    case P::FCMP_OGE: return y <= x;
    case P::ICMP_SLT:
    case P::ICMP_ULT: return integer_less(x, y, width_of(type), P::isSigned(predicate));
    case P::ICMP_SGT:
    case P::ICMP_UGT: return integer_less(y, x, width_of(type), P::isSigned(predicate));
    default: return x == y;
  }
}

Value convert(unsigned opcode, Value x, const llvm::Type* from, const llvm::Type* to) {
  const unsigned bits = width_of(to);
  const DType dtype = held_as(to);
  switch (opcode) {
    case Instruction::SExt: return resized(as_signed(x, width_of(from)), bits);
    case Instruction::FPTrunc:
    case Instruction::FPExt: return rounded(cast(x, dtype), to);
    case Instruction::FPToSI: return resized(cast(x, bits <= 32 ? DType::I32 : DType::I64), bits);
    case Instruction::FPToUI:
      if (bits <= 32) return resized(cast(x, DType::U32), bits);
      return select(x < 0x1p63, cast(x, DType::I64), cast(x - 0x1p63, DType::I64) ^ kSignBit);
    case Instruction::SIToFP: return rounded(cast(as_signed(x, width_of(from)), dtype), to);
    case Instruction::UIToFP:
      if (width_of(from) < 64) return rounded(cast(x, dtype), to);
      return rounded(
          select(x < 0, cast(logical_right(x, x.builder->u32(1)) | (x & 1), dtype) * 2, cast(x, dtype)), to);
    default: return resized(x, bits);
  }
}

Values pack(const Values& lanes, const llvm::Type* type) {
  if (width_of(type) > 1 || lanes.size() == 1) {
    if (type->isIntOrIntVectorTy() && width_of(type) <= 32 && lanes.size() == 1) return {low_word(lanes[0])};
    return to_words(lanes, stored_as(type));
  }
  Value word = lanes[0].builder->u32(0);
  for (std::size_t i = 0; i < lanes.size(); ++i) word = word | low_word(lanes[i]) << i;
  return {word};
}

Values unpack(const Values& words, const llvm::Type* type) {
  const unsigned bits = width_of(type);
  Values lanes;
  if (bits < 8) {
    for (int i = 0; i < lanes_of(type); ++i) lanes.push_back(resized(words[0] >> i * bits, bits));
    return lanes;
  }
  lanes = from_words(words, stored_as(type), lanes_of(type));
  for (Value& lane : lanes) lane = bitcast(lane, held_as(type));
  return lanes;
}

}  // namespace treadle::bridge
