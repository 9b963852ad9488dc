#include "memory.hpp"

#include <llvm/Analysis/ConstantFolding.h>
#include <llvm/Analysis/ValueTracking.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/Instructions.h>

#include <numeric>

#include "modules.hpp"

namespace treadle::bridge {
namespace {

constexpr int64_t kWidest = 16;
constexpr int64_t kMostConstantBytes = 1 << 20;

/// `x / divisor`, where the way that `x` is computed shows that it is a multiple.
std::optional<Value> exact_quotient(Value x, int64_t divisor, int depth = 8) {
  if (divisor == 1) return x;
  const kernel::Instruction in = x.instruction();
  if (x.is_constant()) {
    const auto value = static_cast<std::int32_t>(in.constant.word());
    return value % divisor == 0 ? std::optional(like(x, value / divisor)) : std::nullopt;
  }
  if (in.op != kernel::Op::Apply || in.args.size() != 2 || depth == 0) return {};
  const Value first{x.builder, in.args[0]};
  Value second{x.builder, in.args[1]};
  if (in.fn == Fn::Add || in.fn == Fn::Sub) {
    const auto left = exact_quotient(first, divisor, depth - 1);
    const auto right = exact_quotient(second, divisor, depth - 1);
    return left && right ? std::optional(kernel::call(in.fn, {*left, *right})) : std::nullopt;
  }
  if ((in.fn != Fn::Mul && in.fn != Fn::Shl) || !second.is_constant()) return {};
  if (in.fn == Fn::Shl) second = like(x, 1) << second;
  const int64_t common = std::gcd<int64_t>(second.instruction().constant.word(), divisor);
  const auto rest = exact_quotient(first, divisor / common, depth - 1);
  return rest ? std::optional(*rest * *exact_quotient(second, common)) : std::nullopt;
}

bool is_used_in(const llvm::Value& value, const llvm::Function& function) {
  return std::ranges::any_of(value.users(), [&](const llvm::User* user) {
    const auto* instruction = llvm::dyn_cast<llvm::Instruction>(user);
    return instruction != nullptr ? instruction->getFunction() == &function
                                  : !llvm::isa<llvm::GlobalValue>(user) && is_used_in(*user, function);
  });
}

/// The widest accesses that cover `bytes`.
int64_t piece_for(int64_t bytes, int64_t alignment) { return std::gcd(std::gcd(bytes, alignment), kWidest); }
DType dtype_of_piece(int64_t piece) { return piece == 1 ? DType::U8 : piece == 2 ? DType::U16 : DType::U32; }

}  // namespace

int count_of(const llvm::Type* type) {
  if (type->isArrayTy())
    return static_cast<int>(type->getArrayNumElements()) * count_of(type->getArrayElementType());
  if (!type->isStructTy()) return type->isPointerTy() ? 2 : lanes_of(type);
  return std::ranges::fold_left(type->subtypes(), 0,
                                [](int sum, const llvm::Type* x) { return sum + count_of(x); });
}

Memory::Memory(kernel::CustomBuilder& b, const llvm::Function& function)
    : layout(function.getParent()->getDataLayout()), b_(b) {
  const auto bytes_of = [&](llvm::Type* type) { return static_cast<int64_t>(layout.getTypeAllocSize(type)); };
  for (const llvm::Instruction& instruction : llvm::instructions(function)) {
    const auto* array = llvm::dyn_cast<llvm::AllocaInst>(&instruction);
    if (array == nullptr) continue;
    const auto bits = array->getAllocationSizeInBits(layout);
    check<UnsupportedError>(bits.has_value(), "{}: an array's size must be fixed", location_of(instruction));
    add_object(array, b.array(std::max<int64_t>(static_cast<int64_t>(*bits) / 8, 1)));
  }
  std::vector<std::byte> constants;
  std::vector<std::pair<const llvm::Value*, int64_t>> tables;
  for (const llvm::GlobalVariable& variable : function.getParent()->globals()) {
    if (!is_used_in(variable, function)) continue;
    const int64_t bytes = bytes_of(variable.getValueType());
    if (variable.getAddressSpace() == kLocal) {
      add_object(&variable, b.shared(bytes));
      continue;
    }
    const auto refuse = [&](std::string_view why) {
      fail<UnsupportedError>("function '{}': the variable '{}' {}", function.getName().str(),
                             variable.getName().str(), why);
    };
    if (!variable.hasInitializer() || (!variable.isConstant() && variable.getAddressSpace() != kConstant))
      refuse("outlives a launch; pass it as a buffer");
    if (bytes > kMostConstantBytes) refuse("has more than 1 MiB; pass it as a buffer");
    tables.emplace_back(&variable, constants.size());
    for (int64_t at = 0; at < bytes; ++at) {
      const llvm::Constant* byte = llvm::ConstantFoldLoadFromConst(
          const_cast<llvm::Constant*>(variable.getInitializer()),
          llvm::Type::getInt8Ty(function.getContext()), llvm::APInt(64, at), layout);
      const auto* number = llvm::dyn_cast_or_null<llvm::ConstantInt>(byte);
      if (number == nullptr && !llvm::isa_and_nonnull<llvm::UndefValue>(byte)) refuse("holds a pointer");
      constants.push_back(static_cast<std::byte>(number != nullptr ? number->getZExtValue() : 0));
    }
    constants.resize(round_up(constants.size(), kWidest));
  }
  const int buffer = constants.empty() ? -1 : b.constants(Bytes::copy_of(constants));
  for (const auto& [variable, offset] : tables) add_object(variable, buffer, offset);
}

std::optional<Values> Memory::start_of(const llvm::Value* value) const {
  const auto found = objects_.find(value);
  if (found == objects_.end()) return {};
  return Values{b_.u32(found->second.first), b_.u32(found->second.second)};
}

std::vector<int> Memory::buffers_behind(const llvm::Value* pointer) const {
  llvm::SmallVector<const llvm::Value*> objects;
  llvm::getUnderlyingObjects(pointer, objects, nullptr, 0);
  std::vector<int> buffers;
  for (const llvm::Value* object : objects) {
    if (llvm::isa<llvm::UndefValue, llvm::ConstantPointerNull>(object)) continue;
    check<UnsupportedError>(objects_.contains(object),
                            "a pointer whose buffer is not known cannot be expressed");
    if (const int buffer = objects_.at(object).first; !std::ranges::contains(buffers, buffer))
      buffers.push_back(buffer);
  }
  return buffers;
}

void Memory::in_buffer(const Pointer& pointer, const std::function<void(int)>& body) const {
  const std::vector<int> buffers = buffers_behind(pointer.origin);
  for (const int buffer : buffers)
    b_.when(buffers.size() == 1 ? b_.boolean(true) : pointer.buffer == buffer, [&] { body(buffer); });
}

Value Memory::index(const Pointer& pointer, int64_t bytes) {
  const auto exact = exact_quotient(pointer.offset, bytes);
  return exact ? *exact : pointer.offset / bytes;
}

void Memory::for_each_member(llvm::Type* type, const std::function<void(llvm::Type*, int64_t)>& visit) const {
  auto* record = llvm::dyn_cast<llvm::StructType>(type);
  for (unsigned i = 0; i < (record != nullptr ? record->getNumElements() : type->getArrayNumElements());
       ++i) {
    llvm::Type* member = record != nullptr ? record->getElementType(i) : type->getArrayElementType();
    visit(member, static_cast<int64_t>(record != nullptr ? layout.getStructLayout(record)->getElementOffset(i)
                                                         : i * layout.getTypeAllocSize(member)));
  }
}

Values Memory::load(const Pointer& pointer, llvm::Type* type, int64_t alignment) const {
  check<UnsupportedError>(!type->isPtrOrPtrVectorTy(),
                          "a pointer whose buffer is not known cannot be expressed: it is kept in memory");
  Values values;
  if (type->isAggregateType()) {
    for_each_member(type, [&](llvm::Type* member, int64_t at) {
      values.append_range(load(pointer + at, member, std::gcd(alignment, at)));
    });
    return values;
  }
  const auto bytes = static_cast<int64_t>(layout.getTypeStoreSize(type));
  const int64_t piece = piece_for(bytes, alignment);
  const auto read = [&](int buffer) {
    Values words(ceil_div(bytes, 4), b_.u32(0));
    for (int64_t at = 0; at < bytes; at += piece) {
      const Values parts =
          b_.load(buffer, dtype_of_piece(piece), ceil_div<int>(piece, 4), index(pointer, piece) + at / piece);
      for (int64_t i = 0; i < std::ssize(parts); ++i)
        words[at / 4 + i] = words[at / 4 + i] | low_word(parts[i]) << at % 4 * 8;
    }
    return words;
  };
  if (const std::vector<int> buffers = buffers_behind(pointer.origin); buffers.size() == 1)
    return unpack(read(buffers[0]), type);
  const auto words = variables(Values(ceil_div(bytes, 4), b_.u32(0)));
  in_buffer(pointer, [&](int buffer) { set(words, read(buffer)); });
  return unpack(get(words), type);
}

void Memory::store(const Pointer& pointer, llvm::Type* type, int64_t alignment,
                   std::span<const Value> values) const {
  check<UnsupportedError>(!type->isPtrOrPtrVectorTy(),
                          "a pointer whose buffer is not known cannot be expressed: it is kept in memory");
  if (type->isAggregateType()) {
    return for_each_member(type, [&](llvm::Type* member, int64_t at) {
      store(pointer + at, member, std::gcd(alignment, at), values.first(count_of(member)));
      values = values.subspan(count_of(member));
    });
  }
  const auto bytes = static_cast<int64_t>(layout.getTypeStoreSize(type));
  const int64_t piece = piece_for(bytes, alignment);
  const Values words = pack({std::from_range, values}, type);
  in_buffer(pointer, [&](int buffer) {
    for (int64_t at = 0; at < bytes; at += piece) {
      const auto first = words.begin() + at / 4;
      b_.store(
          buffer, dtype_of_piece(piece), index(pointer, piece) + at / piece,
          piece < 4 ? Values{bitcast(*first >> at % 4 * 8, DType::I32)} : Values(first, first + piece / 4));
    }
  });
}

}  // namespace treadle::bridge
