// OpenCL's built-in functions, and LLVM's intrinsics.
#pragma once

#include <llvm/IR/Instructions.h>

#include "memory.hpp"

namespace treadle::bridge {

struct Call {
  Call(const llvm::CallInst& instruction, std::vector<Values> arguments, kernel::CustomBuilder& b,
       const Memory& memory);

  llvm::Type* type_of(unsigned argument) const { return instruction.getArgOperand(argument)->getType(); }
  Pointer pointer(unsigned argument) const {
    return {instruction.getArgOperand(argument), arguments[argument][0], arguments[argument][1]};
  }

  const llvm::CallInst& instruction;
  std::vector<Values> arguments;
  kernel::CustomBuilder& b;
  const Memory& memory;
  /// With no mangling, and for an intrinsic that of the built-in which does the same.
  std::string name;
  /// Of its first argument, or of what that points to.
  bool is_signed = true;
};

/// Each gives nothing for a function that is not of its kind.
std::optional<Values> arithmetic_builtin(const Call& call);
std::optional<Values> launch_or_memory_builtin(const Call& call);

}  // namespace treadle::bridge
