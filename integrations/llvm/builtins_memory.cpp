// Names, and the built-ins for work-items, barriers, atomics and copies.
#include <llvm/Demangle/Demangle.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/Support/Regex.h>

#include "builtins.hpp"
#include "modules.hpp"

namespace treadle::bridge {
namespace {

using kernel::Op;
using kernel::Place;

std::optional<Values> work_item(const Call& call) {
  static const std::map<std::string_view, Place> kPlaces{
      {"get_global_id", Place::Item},   {"get_global_size", Place::Items},
      {"get_local_id", Place::Thread},  {"get_local_size", Place::Threads},
      {"get_group_id", Place::Group},   {"get_enqueued_local_size", Place::Threads},
      {"get_num_groups", Place::Groups}};
  const unsigned bits = width_of(call.instruction.getType());
  if (call.name == "get_global_offset") return Values{resized(call.b.u32(0), bits)};
  if (!kPlaces.contains(call.name)) return {};
  const Place place = kPlaces.at(call.name);
  Value result =
      call.b.u32(place == Place::Items || place == Place::Threads || place == Place::Groups ? 1 : 0);
  for (int axis = 0; axis < 3; ++axis) {
    if (const Value chosen = call.arguments[0][0] == axis; !chosen.is(0))
      result = select(chosen, call.b.place(place, axis), result);
  }
  return Values{resized(result, bits)};
}

Value swap_if_equal(int buffer, Value index, Value expected, Value word) {
  kernel::Builder& b = *index.builder;
  const kernel::Variable seen = b.variable(expected);
  // WGSL's exchange may fail though the words are equal.
  b.forever([&] {
    b.add({.op = Op::AtomicSwap, .args = {index.id, seen.declaration.id, word.id}, .buffer = buffer});
    b.when(~(seen.get() == expected), [&] { b.leave(); });
  });
  return seen.get();
}

std::optional<Values> atomic(const Call& call) {
  if (!call.name.starts_with("atomic_") && !call.name.starts_with("atom_")) return {};
  const std::string name = call.name.substr(call.name.find('_') + 1);
  constexpr std::array kKnown{"add", "sub", "inc", "dec",  "and",    "or",
                              "xor", "min", "max", "xchg", "cmpxchg"};
  if (!std::ranges::contains(kKnown, name)) return {};
  llvm::Type* type = call.instruction.getType();
  check<UnsupportedError>(width_of(type) == 32, "atomics take 32 bits, not {}", text_of(type));
  const Value index = Memory::index(call.pointer(0), 4);
  const Value x = call.arguments.size() > 1 ? bitcast(call.arguments[1][0], DType::U32) : call.b.u32(1);
  const kernel::Variable old = call.b.declare({});
  call.memory.in_buffer(call.pointer(0), [&](int buffer) {
    if (name == "add" || name == "inc") return old.set(atomic_add(buffer, index, x));
    if (name == "sub" || name == "dec") return old.set(atomic_add(buffer, index, 0 - x));
    if (name == "cmpxchg") return old.set(swap_if_equal(buffer, index, x, call.arguments[2][0]));
    if ((name == "and" || name == "or") && call.instruction.use_empty())
      return void(call.b.add(
          {.op = name == "and" ? Op::AtomicAnd : Op::AtomicOr, .args = {index.id, x.id}, .buffer = buffer}));
    update_atomically(buffer, index, [&](Value word) {
      old.set(word);
      if (name == "min" || name == "max")
        return select(integer_less(word, x, 32, call.is_signed), name == "min" ? word : x,
                      name == "min" ? x : word);
      return name == "and" ? word & x : name == "or" ? word | x : name == "xor" ? word ^ x : x;
    });
  });
  return Values{bitcast(old.get(), held_as(type))};
}

/// vload4, vstore_half and the like.
std::optional<Values> vector_access(const Call& call) {
  llvm::SmallVector<llvm::StringRef> parts;
  if (!llvm::Regex("^v(load|store)(_half)?[0-9]*(_rte)?$").match(call.name, &parts)) return {};
  const bool loads = parts[1] == "load";
  llvm::Type* type = loads ? call.instruction.getType() : call.type_of(0);
  const bool narrows = !parts[2].empty();
  if (narrows) type = type->getWithNewType(llvm::Type::getHalfTy(type->getContext()));
  const unsigned first = loads ? 0 : 1;
  const int64_t element = width_of(type) / 8;
  const Pointer place =
      call.pointer(first + 1) + low_word(call.arguments[first][0]) * (element * lanes_of(type));
  if (loads) return call.memory.load(place, type, element);
  Values lanes = call.arguments[0];
  for (Value& lane : lanes) lane = narrows ? cast(lane, DType::F32) : lane;
  call.memory.store(place, type, element, lanes);
  return Values();
}

void fill_or_copy(const Call& call, const llvm::MemIntrinsic& instruction) {
  const auto* transfer = llvm::dyn_cast<llvm::MemTransferInst>(&instruction);
  const Value bytes = low_word(call.arguments[2][0]);
  const bool in_words = bytes.is_constant() && bytes.instruction().constant.word() % 4 == 0 &&
                        instruction.getDestAlignment() >= 4 &&
                        (transfer == nullptr || transfer->getSourceAlignment() >= 4);
  const int piece = in_words ? 4 : 1;
  llvm::Type* type = llvm::Type::getIntNTy(instruction.getContext(), 8 * piece);
  call.b.loop(bytes / piece, [&](Value i) {
    const Pointer to = call.pointer(0);
    if (transfer == nullptr)
      return call.memory.store(to + i * piece, type, piece,
                               Values{call.arguments[1][0] * (in_words ? 0x01010101 : 1)});
    const Pointer from = call.pointer(1);
    // Ranges that may overlap are copied from the end that is safe.
    if (llvm::isa<llvm::MemMoveInst>(instruction))
      i = select(from.offset < to.offset, bytes / piece - 1 - i, i);
    call.memory.store(to + i * piece, type, piece, call.memory.load(from + i * piece, type, piece));
  });
}

}  // namespace

Call::Call(const llvm::CallInst& instruction, std::vector<Values> arguments, kernel::CustomBuilder& b,
           const Memory& memory)
    : instruction(instruction), arguments(std::move(arguments)), b(b), memory(memory) {
  static const std::map<std::string_view, std::string_view> kIntrinsics{
      {"smin", "min"},         {"smax", "max"},         {"umin", "min"},         {"umax", "max"},
      {"minnum", "fmin"},      {"maxnum", "fmax"},      {"fmuladd", "fma"},      {"ctpop", "popcount"},
      {"ctlz", "clz"},         {"cttz", "ctz"},         {"nearbyint", "rint"},   {"uadd.sat", "add_sat"},
      {"sadd.sat", "add_sat"}, {"usub.sat", "sub_sat"}, {"ssub.sat", "sub_sat"}, {"powi", "pown"}};
  const llvm::Function& callee = *instruction.getCalledFunction();
  if (callee.isIntrinsic()) {
    name = llvm::Intrinsic::getBaseName(callee.getIntrinsicID()).drop_front(5).str();
    is_signed = !name.starts_with('u');
    if (kIntrinsics.contains(name)) name = kIntrinsics.at(name);
    return;
  }
  const std::string signature = llvm::demangle(callee.getName().str());
  name = signature.substr(0, signature.find('('));
  is_signed = !signature.starts_with(name + "(unsigned");
}

std::optional<Values> launch_or_memory_builtin(const Call& call) {
  if (const auto* instruction = llvm::dyn_cast<llvm::MemIntrinsic>(&call.instruction)) {
    fill_or_copy(call, *instruction);
    return Values();
  }
  if (call.name == "barrier" || call.name == "work_group_barrier") {
    constexpr int kGlobalFence = 2;
    call.b.add({.op = Op::Barrier, .immediate = (call.arguments[0][0] & kGlobalFence).is(0) ? 0 : 1});
    return Values();
  }
  if (call.name == "prefetch") return Values();
  for (const auto kind : {work_item, atomic, vector_access}) {
    if (auto result = kind(call)) return result;
  }
  return {};
}

}  // namespace treadle::bridge
