#include <LLVMSPIRVLib.h>
#include <llvm/Bitcode/BitcodeWriter.h>
#include <llvm/IR/Verifier.h>
#include <llvm/IRReader/IRReader.h>
#include <llvm/Support/FileUtilities.h>
#include <llvm/Support/Program.h>
#include <llvm/Support/SourceMgr.h>

#include <sstream>

#include "modules.hpp"

namespace treadle::bridge {
namespace {

/// For 32-bit addresses, which is all that kernels have.
Bytes compile_c(const std::string& path, const std::vector<std::string>& options) {
  const auto clang = llvm::sys::findProgramByName("clang-15");
  check<UnsupportedError>(static_cast<bool>(clang),
                          "OpenCL C needs clang-15 on the path: apt-get install clang-15");
  llvm::SmallString<128> output;
  check(!llvm::sys::fs::createTemporaryFile("treadle", "bc", output), "cannot make a temporary file");
  const llvm::FileRemover remover(output);
  const std::string source = path.starts_with('-') || path.starts_with('@') ? "./" + path : path;
  std::vector<llvm::StringRef> words{
      *clang,       "-target", "spir", "-cl-std=CL1.2",      "-cl-kernel-arg-info",
      "-emit-llvm", "-c",      "-O2",  "-gline-tables-only", "-o",
      output};
  words.insert(words.end(), options.begin(), options.end());
  words.emplace_back(source);
  check(llvm::sys::ExecuteAndWait(*clang, words) == 0, "Clang cannot compile '{}'", path);
  return read_file(output.str().str());
}

}  // namespace

std::unique_ptr<llvm::Module> read_module(llvm::LLVMContext& context, const std::string& path,
                                          const std::vector<std::string>& clang_options) {
  const Bytes bytes = path.ends_with(".cl") ? compile_c(path, clang_options) : read_file(path);
  std::string content(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  if (content.starts_with("\xef\xbb\xbf")) content.erase(0, 3);
  std::unique_ptr<llvm::Module> module;
  std::string problem;
  if (content.starts_with("\x03\x02\x23\x07")) {
    // OpCapability Kernel.
    check(content.contains(std::string_view("\x11\0\x02\0\x06\0\0\0", 8)),
          "'{}' is SPIR-V for a graphics API, and only OpenCL's flavour is read", path);
    context.setOpaquePointers(false);
    std::istringstream stream(content);
    llvm::Module* read = nullptr;
    if (llvm::readSpirv(context, stream, read, problem)) module.reset(read);
  } else {
    llvm::SMDiagnostic diagnostic;
    module = llvm::parseIR({content, path}, diagnostic, context);
    problem = format("line {}: {}", diagnostic.getLineNo(), diagnostic.getMessage().str());
  }
  check(module && !llvm::verifyModule(*module, &llvm::errs()), "LLVM 15 cannot read '{}': {}", path, problem);
  check<UnsupportedError>(module->getTargetTriple().starts_with("spir"),
                          "'{}' is for the target '{}', not spir or spir64", path, module->getTargetTriple());
  return module;
}

std::string write_module(llvm::Module& module, const std::string& form) {
  std::string text;
  if (form == "spv") {
    std::ostringstream stream;
    check<UnsupportedError>(llvm::writeSpirv(&module, stream, text), "the SPIR-V translator failed: {}",
                            text);
    return stream.str();
  }
  llvm::raw_string_ostream stream(text);
  if (form == "bc") {
    llvm::WriteBitcodeToFile(module, stream);
  } else {
    module.print(stream, nullptr);
  }
  return text;
}

}  // namespace treadle::bridge
