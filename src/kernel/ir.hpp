#pragma once

#include <array>
#include <string>
#include <vector>

#include "base/scalar.hpp"
#include "base/sym.hpp"

namespace treadle::kernel {

/// An instruction's position in `Kernel::instructions`, which also names its result.
using Id = int;
using Block = std::vector<Id>;

enum class MatrixUse : std::uint8_t { None, Left, Right, Sum };

/// A scalar; the vector that a Load gives; or a square cooperative matrix with `lanes` rows.
struct Type {
  DType dtype = DType::U32;
  int lanes = 1;
  MatrixUse use = MatrixUse::None;

  friend auto operator<=>(const Type&, const Type&) = default;
};

/// The dtype in which a kernel computes on values that are stored as `dtype`.
constexpr DType computed_as(DType dtype) { return dtype == DType::F16 ? DType::F32 : dtype; }

enum class Op : std::uint8_t {
  Constant,     // `constant`. It belongs to no block.
  Thread,       // The thread's number in its workgroup.
  Group,        // The workgroup's number along grid axis `immediate`.
  Parameter,    // `Kernel::parameters[immediate]`.
  Apply,        // fn(args...). Matrices take Mul, which is element by element.
  Load,         // (index[, predicate]). Zero, with no access, where the predicate is false.
  Extract,      // (vector): lane `immediate`.
  Store,        // (index, lanes...). Here and in Load, the index counts whole accesses of `type`.
  AtomicAnd,    // (index, word)
  AtomicOr,     // (index, word)
  Declare,      // A variable that starts at zero.
  Get,          // (variable)
  Set,          // (variable, value)
  Shuffle,      // (value): that of the thread whose number differs in the bits `immediate`.
  Barrier,      // For the workgroup and its shared memory.
  If,           // (condition) body
  Loop,         // (count) body. Its result is the counter.
  Return,       //
  MatrixLoad,   // (index): `immediate` is the pitch. Both count 16 bytes.
  MatrixStore,  // (index, matrix)
  MatrixFma,    // (left, right, sum)
};

struct Instruction {
  Op op;
  Type type{};
  std::vector<Id> args{};
  Fn fn = Fn::Add;
  int buffer = -1;
  int immediate = 0;
  bool transposed = false;  // MatrixLoad reads columns, not rows.
  Scalar constant{};
  Block body{};

  friend auto operator<=>(const Instruction&, const Instruction&) = default;
};

enum class Access : std::uint8_t { Read, Write, Shared };

/// Untyped memory: a range of a launch's operand, or the workgroup's own.
struct Buffer {
  Access access;
  Sym bytes;
  int operand = -1;
  int64_t offset = 0;
  /// Set by `lower_memory`: the size of every access (2 for an F16, else words), and whether it is atomic.
  int element_bytes = 0;
  bool atomic = false;
};

/// One entry point. Before `lower`, it has a one-dimensional grid and may use any Fn and any access.
struct Kernel {
  std::string name;
  int threads = 1;
  std::array<Sym, 2> grid{1, 1};
  std::vector<Buffer> buffers{};  ///< Those that are not shared are bound in this order.
  std::vector<Sym> parameters{};  ///< Evaluated on the host and passed as U32.
  std::vector<Instruction> instructions{};
  Block body{};

  static constexpr int kMaxParameters = 32;

  const Instruction& operator[](Id id) const { return instructions[id]; }

  /// Calls `visit` with the id of each instruction in `block` and in the blocks inside it, in order.
  template <class Visit>
  void walk(const Block& block, const Visit& visit) const {
    for (const Id id : block) {
      visit(id);
      walk(instructions[id].body, visit);
    }
  }
};

/// Whether an instruction must run even if nothing uses its result.
bool has_effect(Op op);

std::string to_string(const Kernel& kernel);

/// Checks scopes and types, and that every thread reaches each barrier, shuffle and matrix operation.
void verify(const Kernel& kernel);

}  // namespace treadle::kernel
