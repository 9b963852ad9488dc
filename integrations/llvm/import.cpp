// A kernel's signature and its control flow.
#include <llvm/Analysis/LoopInfo.h>
#include <llvm/Analysis/PostDominators.h>

#include "instructions.hpp"
#include "modules.hpp"

namespace treadle::bridge {
namespace {

using llvm::BasicBlock;

std::string metadata_text(const llvm::Argument& argument, llvm::StringRef kind) {
  const llvm::MDNode* node = argument.getParent()->getMetadata(kind);
  if (node == nullptr || argument.getArgNo() >= node->getNumOperands()) return "";
  const auto* text = llvm::dyn_cast_or_null<llvm::MDString>(node->getOperand(argument.getArgNo()));
  return text != nullptr ? text->getString().str() : "";
}

/// From a name such as "float4*". A pointer to bytes or to a struct takes any elements.
std::optional<DType> element_named(std::string name) {
  static const std::map<std::string_view, DType> kNames{
      {"short", DType::I16}, {"ushort", DType::U16}, {"int", DType::I32},
      {"uint", DType::U32},  {"long", DType::I64},   {"ulong", DType::I64},
      {"half", DType::F16},  {"float", DType::F32},  {"double", DType::F64}};
  name.erase(std::min(name.find_first_of("0123456789* "), name.size()));
  return kNames.contains(name) ? std::optional(kNames.at(name)) : std::nullopt;
}

std::array<int, 3> required_workgroup(const llvm::Function& function) {
  std::array<int, 3> local{};
  const llvm::MDNode* node = function.getMetadata("reqd_work_group_size");
  for (unsigned axis = 0; node != nullptr && axis < 3; ++axis) {
    const auto* extent = axis < node->getNumOperands()
                             ? llvm::mdconst::dyn_extract<llvm::ConstantInt>(node->getOperand(axis))
                             : nullptr;
    local[axis] = extent != nullptr ? static_cast<int>(extent->getLimitedValue(1025)) : 1;
  }
  return local;
}

class Importer {
 public:
  explicit Importer(llvm::Function& function)
      : function_(function),
        b_(function.getName().str(), required_workgroup(function)),
        memory_(b_, function),
        values_(b_, memory_),
        loops_(llvm::DominatorTree(function)),
        followers_(function) {}

  kernel::Definition run() {
    for (const llvm::Argument& argument : function_.args()) {
      with_context(
          [&] {
            return format("function '{}', argument {}", function_.getName().str(), argument.getArgNo() + 1);
          },
          [&] { declare(argument); });
    }
    for (const BasicBlock& block : function_) {
      for (const llvm::PHINode& phi : block.phis())
        phis_[&phi] = with_context([&] { return location_of(phi); },
                                   [&] { return variables(values_.zeros(phi.getType())); });
    }
    follow(&function_.getEntryBlock(), nullptr, nullptr);
    return b_.define();
  }

 private:
  void declare(const llvm::Argument& argument) {
    std::string name = metadata_text(argument, "kernel_arg_name");
    if (name.empty())
      name = argument.hasName() ? argument.getName().str() : format("argument{}", argument.getArgNo() + 1);
    const std::string type_name = metadata_text(argument, "kernel_arg_base_type");
    check<UnsupportedError>(!type_name.starts_with("image") && !type_name.starts_with("sampler"),
                            "images are not supported");
    llvm::Type* type = argument.getType();
    if (argument.hasByValAttr()) {
      const auto bytes = static_cast<int>(memory_.layout.getTypeAllocSize(argument.getParamByValType()));
      const int copy = b_.array(bytes);
      for (int i = 0; const Value word : b_.scalars(name, {}, ceil_div(bytes, 4)))
        b_.store(copy, DType::U32, b_.u32(i++), {word});
      return memory_.add_object(&argument, copy);
    }
    if (type->isPointerTy()) {
      return memory_.add_object(&argument, type->getPointerAddressSpace() == kLocal
                                               ? b_.local(name)
                                               : b_.buffer(name, element_named(type_name)));
    }
    const unsigned bits = width_of(type);
    const bool is_real = is_float(held_as(type));
    const DType dtype = is_real     ? (bits == 16 ? DType::F16 : held_as(type))
                        : bits > 32 ? DType::I64
                        : bits > 16 ? DType::I32
                        : bits > 8  ? DType::I16
                                    : DType::I8;
    Values lanes = b_.scalars(name, dtype, lanes_of(type));
    for (Value& lane : lanes) lane = is_real ? lane : resized(lane, bits);
    values_.define(&argument, lanes);
  }

  /// Takes an edge. Gives the block to go on with, or null if the edge ends a round of `loop`, or leaves it.
  const BasicBlock* jump(const BasicBlock* from, const BasicBlock* to, const llvm::Loop* loop) {
    for (const llvm::PHINode& phi : to->phis()) {
      const llvm::Value* incoming = phi.getIncomingValueForBlock(from);
      if (!llvm::isa<llvm::UndefValue>(incoming)) set(phis_.at(&phi), values_[incoming]);
    }
    if (loop != nullptr && !loop->contains(to)) b_.leave();
    return loop == nullptr || (loop->contains(to) && to != loop->getHeader()) ? to : nullptr;
  }

  /// Adds the blocks from `block` to just before `end`, which are in `loop` or in loops inside it.
  void follow(const BasicBlock* block, const BasicBlock* end, const llvm::Loop* loop) {
    while (block != nullptr && block != end) {
      if (const llvm::Loop* inner = loops_.getLoopFor(block); inner != loop) {
        check<UnsupportedError>(inner != nullptr && inner->getUniqueExitBlock() != nullptr,
                                "{}: a loop that never ends cannot be expressed",
                                location_of(*block->getTerminator()));
        b_.forever([&] { follow(block, nullptr, inner); });
        block = inner->getUniqueExitBlock();
        continue;
      }
      for (const llvm::Instruction& instruction : *block) {
        if (const auto* phi = llvm::dyn_cast<llvm::PHINode>(&instruction)) {
          values_.define(phi, get(phis_.at(phi)));
        } else if (!instruction.isTerminator()) {
          values_.add(instruction);
        }
      }
      const auto* branch = llvm::dyn_cast<llvm::BranchInst>(block->getTerminator());
      block = branch == nullptr ? nullptr : after(*branch, loop);
    }
  }

  const BasicBlock* after(const llvm::BranchInst& branch, const llvm::Loop* loop) {
    const BasicBlock* from = branch.getParent();
    if (branch.isUnconditional()) return jump(from, branch.getSuccessor(0), loop);
    const Value condition = values_[branch.getCondition()][0];
    const std::array taken{condition, ~condition};
    for (const unsigned side : {0, 1}) {
      if (loop == nullptr || loop->contains(branch.getSuccessor(side))) continue;
      b_.when(taken[side], [&] { jump(from, branch.getSuccessor(side), loop); });
      return jump(from, branch.getSuccessor(1 - side), loop);
    }
    const BasicBlock* meeting = followers_.getNode(from)->getIDom()->getBlock();
    // What goes straight to where the sides meet needs no condition: the other side sets the same variables
    // again.
    const unsigned first = branch.getSuccessor(1) == meeting ? 1 : 0;
    for (const unsigned side : {first, 1 - first}) {
      const BasicBlock* next = branch.getSuccessor(side);
      b_.when(next == meeting ? b_.boolean(true) : taken[side],
              [&] { follow(jump(from, next, loop), meeting, loop); });
    }
    return meeting;
  }

  llvm::Function& function_;
  kernel::CustomBuilder b_;
  Memory memory_;
  Instructions values_;
  llvm::LoopInfo loops_;
  llvm::PostDominatorTree followers_;
  std::map<const llvm::PHINode*, std::vector<kernel::Variable>> phis_;
};

}  // namespace

kernel::Definition import_kernel(llvm::Function& function) {
  kernel::Definition definition = Importer(function).run();
  const llvm::GlobalVariable* items = function.getParent()->getNamedGlobal(items_name(function.getName()));
  if (items != nullptr && items->hasInitializer()) {
    if (const auto* count = llvm::dyn_cast<llvm::ConstantInt>(items->getInitializer()))
      definition.items = static_cast<int64_t>(count->getLimitedValue(INT32_MAX));
  }
  return definition;
}

}  // namespace treadle::bridge
