// treadle-llvm RESULT import FILE KERNEL [CLANG OPTION...]
// treadle-llvm RESULT ll|bc|spv KERNEL.treadle...
// It ends with 1 for an input that is wrong, and with 2 for one that is not supported.
#include <llvm/IR/Verifier.h>

#include <fstream>
#include <iostream>

#include "file/kernels.hpp"
#include "modules.hpp"

namespace {

using namespace treadle;
using namespace treadle::bridge;

std::string convert(const std::vector<std::string>& words) {
  llvm::LLVMContext context;
  if (words.at(0) == "import") {
    const auto module = read_module(context, words.at(1), {words.begin() + 3, words.end()});
    const Bytes file = file::encode_kernel(import_kernel(prepare(*module, words.at(2))));
    return {reinterpret_cast<const char*>(file.data()), file.size()};
  }
  context.setOpaquePointers(false);  // The translator needs their types.
  llvm::Module module("treadle", context);
  for (const std::string& path : std::span(words).subspan(1))
    export_kernel(module, file::decode_kernel(read_file(path)));
  run_passes(module, "function(mem2reg,dce,unreachableblockelim)");
  ensure(!llvm::verifyModule(module, &llvm::errs()), "an exported module is valid");
  return write_module(module, words[0]);
}

}  // namespace

int main(int argc, char** argv) {
  try {
    check(argc > 3, "this program serves the Treadle library; use `treadle translate`");
    std::ofstream result(argv[1], std::ios::binary);
    check(static_cast<bool>(result << convert({argv + 2, argv + argc}) << std::flush), "cannot write {}",
          argv[1]);
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return dynamic_cast<const InputError*>(&error) != nullptr ? 1 : 2;
  }
}
