// LLVM modules: to and from files, and to and from kernels.
#pragma once

#include <llvm/IR/Module.h>

#include "base/check.hpp"
#include "kernel/definition.hpp"

namespace treadle::bridge {

// files.cpp
/// OpenCL C if the name ends in .cl, and otherwise LLVM IR or SPIR-V.
std::unique_ptr<llvm::Module> read_module(llvm::LLVMContext& context, const std::string& path,
                                          const std::vector<std::string>& clang_options);
/// `form` is "ll", "bc" or "spv".
std::string write_module(llvm::Module& module, const std::string& form);

// prepare.cpp
void run_passes(llvm::Module& module, llvm::StringRef pipeline);
/// Gives the kernel with its helpers inlined. Each branch then skips a region, or ends a loop at its latch.
llvm::Function& prepare(llvm::Module& module, const std::string& name);
/// The function that it was written in, and the line if that is known.
std::string location_of(const llvm::Instruction& instruction);

// import.cpp
kernel::Definition import_kernel(llvm::Function& function);
// export.cpp
void export_kernel(llvm::Module& module, const kernel::Definition& definition);

/// The name of a constant that holds the threads of a kernel's whole grid, if those are fixed.
inline std::string items_name(llvm::StringRef kernel) { return kernel.str() + "_global_size"; }

enum AddressSpace : std::uint8_t { kPrivate, kGlobal, kConstant, kLocal };

}  // namespace treadle::bridge
