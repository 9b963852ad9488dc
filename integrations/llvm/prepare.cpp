#include <llvm/IR/DebugInfoMetadata.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Transforms/Utils/BasicBlockUtils.h>

#include <set>

#include "modules.hpp"

namespace treadle::bridge {
namespace {

llvm::Function& find_kernel(llvm::Module& module, const std::string& name) {
  std::vector<llvm::Function*> kernels;
  for (llvm::Function& function : module) {
    if (function.getCallingConv() == llvm::CallingConv::SPIR_KERNEL && !function.isDeclaration())
      kernels.push_back(&function);
  }
  check(!kernels.empty(), "the file has no kernel");
  for (llvm::Function* kernel : kernels) {
    if (kernel->getName() == name || (name.empty() && kernels.size() == 1)) return *kernel;
  }
  fail("{}; the file's kernels are {}",
       name.empty() ? "name a kernel" : format("there is no kernel '{}'", name),
       join(kernels, ", ", [](const llvm::Function* kernel) { return kernel->getName().str(); }));
}

/// Marks each function that `function` reaches to be inlined. `callers` holds those on the way to it.
void mark_callees(llvm::Function& function, std::set<llvm::Function*>& callers,
                  std::set<llvm::Function*>& done) {
  if (!done.insert(&function).second) return;
  callers.insert(&function);
  function.removeFnAttr(llvm::Attribute::OptimizeNone);
  function.removeFnAttr(llvm::Attribute::NoInline);
  function.addFnAttr(llvm::Attribute::AlwaysInline);
  for (llvm::Instruction& instruction : llvm::instructions(function)) {
    auto* call = llvm::dyn_cast<llvm::CallBase>(&instruction);
    if (call == nullptr) continue;
    llvm::Function* callee = call->getCalledFunction();
    check<UnsupportedError>(callee != nullptr, "{}: a call through a function pointer cannot be expressed",
                            location_of(instruction));
    check<UnsupportedError>(!callers.contains(callee),
                            "{}: recursion, by the call of '{}', cannot be expressed",
                            location_of(instruction), callee->getName().str());
    call->removeFnAttr(llvm::Attribute::NoInline);
    if (!callee->isDeclaration()) mark_callees(*callee, callers, done);
  }
  callers.erase(&function);
}

}  // namespace

std::string location_of(const llvm::Instruction& instruction) {
  const llvm::DILocation* place = instruction.getDebugLoc();
  if (place == nullptr || place->getLine() == 0)
    return format("function '{}'", instruction.getFunction()->getName().str());
  return format("function '{}', line {}", place->getScope()->getSubprogram()->getName().str(),
                place->getLine());
}

void run_passes(llvm::Module& module, llvm::StringRef pipeline) {
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager components;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder;
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(components);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, components, modules);
  llvm::ModulePassManager passes;
  llvm::cantFail(builder.parsePassPipeline(passes, pipeline));
  passes.run(module, modules);
}

llvm::Function& prepare(llvm::Module& module, const std::string& name) {
  llvm::Function& kernel = find_kernel(module, name);
  std::set<llvm::Function*> callers;
  std::set<llvm::Function*> reached;
  mark_callees(kernel, callers, reached);
  for (llvm::Function& function : module) {
    if (!reached.contains(&function) && !function.isDeclaration()) function.deleteBody();
  }
  kernel.setLinkage(llvm::GlobalValue::ExternalLinkage);
  run_passes(module,
             "always-inline,function(sroa,early-cse,instcombine,simplifycfg,loop-mssa(loop-rotate,licm),loop-"
             "unroll<O3>,"
             "sroa,early-cse<memssa>,instcombine,simplifycfg,adce)");
  for (llvm::BasicBlock& block : kernel) {
    if (llvm::isa<llvm::UnreachableInst>(block.getTerminator()))
      llvm::ReplaceInstWithInst(block.getTerminator(), llvm::ReturnInst::Create(module.getContext()));
  }
  run_passes(module,
             "function(lowerswitch,mergereturn,fix-irreducible,loop-simplify,unify-loop-exits,structurizecfg,"
             "loop-simplify,lcssa)");
  return kernel;
}

}  // namespace treadle::bridge
