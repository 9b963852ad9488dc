#pragma once

#include <array>
#include <string>
#include <vector>

#include "base/scalar.hpp"
#include "base/sym.hpp"

#pragma GCC visibility push(default)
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
  AtomicAdd,    // (index, a U32, or an F32 where the device adds floats). It gives what memory held.
  AtomicSwap,   // (index, variable, word): if memory equals the variable, writes the word and leaves the
                // innermost loop. Otherwise sets the variable to what memory holds.
  Declare,      // A variable that starts at zero.
  Get,          // (variable)
  Set,          // (variable, value)
  Shuffle,      // (value): that of the thread whose number differs in the bits `immediate`.
  AwaitInputs,  // Until earlier launches are done. It opens every path of a kernel that has one.
  Barrier,      // For the workgroup and its shared memory, and with an `immediate` its buffers too.
  If,           // (condition) body
  Loop,         // (count) body. Its result is the counter.
  Break,        // Leaves the innermost loop.
  Return,

  // Asynchronous copies from buffer `source` to shared memory.
  CopyAsync,     // (index, source index, predicate): one access of `type`, or zeros.
  CommitCopies,  // Ends a batch of this thread's CopyAsync.
  AwaitCopies,   // Until at most `immediate` batches are unfinished.
  InitSignal,    // (index): an 8-byte signal, which completes a phase when the expected bytes have arrived.
  ExpectBytes,   // (index): `immediate` of them.
  AwaitSignal,   // (index, the phase's parity)
  TensorCopy,    // (index, signal's index, coordinates...): a box of `Kernel::maps[immediate]`. Both count 16
                 // bytes.
  FenceShared,   // Shows this thread's writes to TensorCopy and GroupFma.

  // Whole subgroups run these together. Their indices count 16 bytes.
  MatrixLoad,    // (index): `immediate` is the pitch.
  MatrixStore,   // (index, matrix)
  MatrixFma,     // (left, right, sum)
  FragmentLoad,  // (index): each thread names a row of four 8 x 8 matrices of halves, and gets a word of
                 // each.
  FragmentFma,   // (4 words, 2 words, 4 sums): 16 x 16 by 16 x 8, for the dtype `immediate`.
  GroupFma,  // (right, left or 4 words, variables...): four subgroups add 64 x 16 by 16 x n, asynchronously.
  GroupStart,   // Comes before a batch of GroupFma.
  GroupCommit,  // Ends one.
  GroupAwait,   // Until at most `immediate` batches are unfinished.
};

/// The bits of a GroupFma's `immediate`. An operand in memory is its index, plus 2^16 times the distance
/// between its swizzled panels.
enum GroupFlags : std::uint8_t { kLeftTransposed = 1, kRightTransposed = 2, kLeftInRegisters = 4 };

struct Instruction {
  Op op;
  Type type{};
  std::vector<Id> args{};
  Fn fn = Fn::Add;
  int buffer = -1;
  int source = -1;
  int immediate = 0;
  bool transposed = false;  // A matrix or fragment load reads columns, not rows.
  Scalar constant{};
  Block body{};

  friend auto operator<=>(const Instruction&, const Instruction&) = default;
};

enum class Access : std::uint8_t { Read, Write, Shared, Private };

/// Untyped memory: a range of a launch's operand, or the workgroup's or the thread's own.
struct Buffer {
  Access access;
  Sym bytes;
  int operand = -1;
  int64_t offset = 0;
  bool contended = false;  ///< Several threads may store to one element, and one of their values must stay.
  bool constant = false;   ///< No launch writes it, so it may be read before AwaitInputs.
  /// Set by `lower_memory`: the size of every access (2 for an F16, else words), and whether it is atomic.
  int element_bytes = 0;
  bool atomic = false;
  bool floats = false;  ///< Its atomics add F32s.

  bool is_bound() const { return access <= Access::Write; }
};

/// A strided view of 16-bit elements, from which TensorCopy takes boxes that are 64 wide and swizzles them.
struct TensorMap {
  int buffer;
  Sym offset;                ///< In bytes.
  std::vector<Sym> extents;  ///< The innermost first. Elements outside are zero.
  std::vector<Sym> strides;  ///< In bytes, for all but the innermost.
  int lines = 0;             ///< Of a box.
};

/// One entry point. Before `lower`, it may use any Fn and any access, and a grid of one axis may have any
/// length.
struct Kernel {
  std::string name;
  int threads = 1;
  std::array<Sym, 2> grid{1, 1};
  std::vector<Buffer> buffers{};  ///< Those that are operands are bound in this order.
  std::vector<Sym> parameters{};  ///< Evaluated on the host and passed as U32.
  std::vector<TensorMap> maps{};
  int resident = 1;  ///< How many workgroups a core should have registers for.
  /// A user wrote it, and answers for which threads reach a barrier. Its stores stay where they are.
  bool custom = false;
  std::vector<Instruction> instructions{};
  Block body{};

  static constexpr int kMaxParameters = 32;
  /// The count of a loop that only a Break ends.
  static constexpr std::uint32_t kEndless = 0xffffffff;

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

/// Where each shared buffer starts if they share one block, and then where the last ends.
std::vector<int> shared_offsets(const Kernel& kernel);

/// Whether an instruction must run even if nothing uses its result.
bool has_effect(Op op);

std::string_view name_of(Op op);
std::string to_string(const Kernel& kernel);

/// Checks scopes and types, and that every thread reaches each barrier, shuffle and matrix operation.
void verify(const Kernel& kernel);

}  // namespace treadle::kernel
#pragma GCC visibility pop
