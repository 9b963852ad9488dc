// LLVM's scalars as a kernel's. An i1 is a Bool, and other integers are a U32 or an I64 with zeros above
// their width. A half is an F32. Vectors and aggregates are their scalars in order.
#pragma once

#include <llvm/IR/InstrTypes.h>

#include "kernel/value.hpp"

namespace treadle::bridge {

using kernel::Value;
using kernel::Values;

/// Of a type's scalars.
DType held_as(const llvm::Type* type);
unsigned width_of(const llvm::Type* type);

Value zero_above(Value x, unsigned bits);
/// As an I32 or an I64.
Value as_signed(Value x, unsigned bits);
/// Any integer, as one of `bits`.
Value resized(Value x, unsigned bits);
/// The low 32 bits, with the arithmetic that leads to them done in 32 bits too.
Value low_word(Value x, int depth = 8);
Value integer_less(Value x, Value y, unsigned bits, bool is_signed);
/// To the precision of `type`.
Value rounded(Value x, const llvm::Type* type);

Value binary(unsigned opcode, Value x, Value y, const llvm::Type* type);
Value compare(llvm::CmpInst::Predicate predicate, Value x, Value y, const llvm::Type* type);
Value convert(unsigned opcode, Value x, const llvm::Type* from, const llvm::Type* to);

/// A scalar or a vector as the words that memory holds, and back.
Values pack(const Values& lanes, const llvm::Type* type);
Values unpack(const Values& words, const llvm::Type* type);

int lanes_of(const llvm::Type* type);
std::string text_of(const llvm::Type* type);

}  // namespace treadle::bridge
