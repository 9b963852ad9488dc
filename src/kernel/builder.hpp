#pragma once

#include <functional>
#include <map>

#include "kernel/ir.hpp"

#pragma GCC visibility push(default)
namespace treadle::kernel {

class Builder;

/// The result of an instruction in a kernel that is being built.
struct Value {
  Builder* builder = nullptr;
  Id id = -1;

  const Instruction& instruction() const;
  Type type() const { return instruction().type; }
  DType dtype() const { return type().dtype; }
  bool is_constant() const { return instruction().op == Op::Constant; }
  /// Whether this is the constant `number`.
  bool is(double number) const { return is_constant() && instruction().constant.is(number); }
};
using Values = std::vector<Value>;

/// A mutable variable of one thread.
struct Variable {
  Value declaration;

  Value get() const;
  void set(Value value) const;
};

/// Builds a kernel in program order. It folds constants and reuses equal values as it goes.
class Builder {
 public:
  Builder(std::string name, int threads, const Sym& groups);
  /// Starts with the signature of `like` and an empty body.
  explicit Builder(const Kernel& like);
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  Kernel& kernel() { return kernel_; }
  Kernel finish();

  int add_buffer(Buffer buffer);
  Value add(Instruction instruction);

  Value constant(Scalar value);
  Value u32(int64_t value) { return constant(Scalar::of_int(DType::U32, value)); }
  Value f32(double value) { return constant(Scalar::of_float(DType::F32, value)); }
  Value boolean(bool value) { return constant(Scalar::of_int(DType::Bool, value ? 1 : 0)); }
  Value parameter(const Sym& value);
  Value apply(Fn fn, DType result, const Values& args);

  /// Reads `lanes` elements that start at element `index * lanes`.
  Values load(int buffer, DType dtype, int lanes, Value index);
  Values load(int buffer, DType dtype, int lanes, Value index, Value predicate);
  void store(int buffer, DType dtype, Value index, const Values& lanes);
  Variable declare(Type type);
  Variable variable(Value initial);
  Value shuffle(Value value, int mask);
  void barrier() { add({Op::Barrier}); }

  void when(Value condition, const std::function<void()>& body);
  void loop(Value count, const std::function<void(Value)>& body);

  /// A loop that runs until `leave`.
  void forever(const std::function<void()>& body);
  void leave() { add({Op::Break}); }

  // Index arithmetic is symbolic, so that it simplifies; these cross between the two worlds.
  Sym thread();
  Sym group();
  /// Names a U32 that is known to be below `extent`.
  Sym bind(Value value, const Sym& extent);
  /// `value`, or `extent - 1` if that is less.
  Sym clamp(const Sym& value, const Sym& extent);
  Value index(const Sym& value);
  Value nonnegative(const Sym& value);
  Value less(const Sym& a, const Sym& b) { return nonnegative(b - a - 1); }
  /// A loop with a symbolic counter.
  void repeat(const Sym& count, const std::function<void(const Sym&)>& body);

 private:
  struct Scope {
    Block block;
    std::map<Instruction, Id> known;
  };

  Value append(Instruction instruction);
  void nest(Value owner, const std::function<void()>& body);
  Value atom(const Atom& atom);

  Kernel kernel_;
  std::vector<Scope> scopes_{1};
  Values bound_;
};

/// A simpler value that equals `fn(args...)`, if the rules know one.
std::optional<Value> simplify(Fn fn, DType result, const Values& args);

}  // namespace treadle::kernel
#pragma GCC visibility pop
