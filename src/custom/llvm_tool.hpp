// treadle-llvm is a program of its own, so that the core needs no LLVM, and LLVM's aborts end nothing else.
#pragma once

#include "kernel/definition.hpp"

namespace treadle::custom {

/// A .treadle file, or whatever the tool reads.
kernel::Definition read_kernel(const std::filesystem::path& path, const std::string& name,
                               const std::vector<std::string>& clang_options);

/// `form` is "ll", "bc" or "spv".
Bytes export_kernels(const std::vector<kernel::Definition>& definitions, const std::string& form);

}  // namespace treadle::custom
