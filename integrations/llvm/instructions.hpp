#pragma once

#include <llvm/IR/Operator.h>

#include "memory.hpp"

namespace treadle::bridge {

/// Knows the kernel's values for each of LLVM's, and adds the instructions that are not control flow.
class Instructions {
 public:
  Instructions(kernel::CustomBuilder& b, const Memory& memory) : b_(b), memory_(memory) {}

  Values operator[](const llvm::Value* value);
  void define(const llvm::Value* value, Values values) { known_[value] = std::move(values); }
  void add(const llvm::Instruction& instruction);
  Values zeros(llvm::Type* type);

 private:
  Values constant(const llvm::Constant& constant);
  /// Of an instruction, or of a constant expression.
  Values operation(const llvm::Operator& in);
  Values element_address(const llvm::GEPOperator& in);
  Values rearrangement(const llvm::Instruction& in);
  Values call(const llvm::CallInst& in);
  Pointer pointer(const llvm::Value* value);

  kernel::CustomBuilder& b_;
  const Memory& memory_;
  std::map<const llvm::Value*, Values> known_;
};

}  // namespace treadle::bridge
