#pragma once

#include <llvm/IR/DataLayout.h>
#include <llvm/IR/Function.h>

#include <map>

#include "kernel/definition.hpp"
#include "scalars.hpp"

namespace treadle::bridge {

/// A pointer is two U32: the number of a buffer, and bytes from its start.
struct Pointer {
  /// The LLVM value that it comes from, which tells the buffers that it may be in.
  const llvm::Value* origin;
  Value buffer;
  Value offset;

  Pointer operator+(Value bytes) const { return {origin, buffer, offset + bytes}; }
  Pointer operator+(int64_t bytes) const { return {origin, buffer, offset + bytes}; }
};

/// Gives each object that a kernel points into a buffer, and makes accesses through pointers.
class Memory {
 public:
  /// Declares the variables that `function` uses, and its constants.
  Memory(kernel::CustomBuilder& b, const llvm::Function& function);

  void add_object(const llvm::Value* object, int buffer, int64_t offset = 0) {
    objects_[object] = {buffer, offset};
  }
  /// The pointer to an object's start, if `value` is one.
  std::optional<Values> start_of(const llvm::Value* value) const;
  /// Calls `body` with each buffer that `pointer` may be in, where it is.
  void in_buffer(const Pointer& pointer, const std::function<void(int)>& body) const;

  /// `alignment` is in bytes.
  Values load(const Pointer& pointer, llvm::Type* type, int64_t alignment) const;
  void store(const Pointer& pointer, llvm::Type* type, int64_t alignment,
             std::span<const Value> values) const;
  /// The position of the access of `bytes` at `pointer`.
  static Value index(const Pointer& pointer, int64_t bytes);

  const llvm::DataLayout& layout;

 private:
  std::vector<int> buffers_behind(const llvm::Value* pointer) const;
  void for_each_member(llvm::Type* type, const std::function<void(llvm::Type*, int64_t)>& visit) const;

  kernel::CustomBuilder& b_;
  std::map<const llvm::Value*, std::pair<int, int64_t>> objects_;
};

/// How many of a kernel's values stand for one of this type.
int count_of(const llvm::Type* type);

}  // namespace treadle::bridge
