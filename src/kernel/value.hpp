// Arithmetic on kernel values. A number beside a value becomes a constant of that value's dtype.
#pragma once

#include <concepts>

#include "kernel/builder.hpp"

#pragma GCC visibility push(default)
namespace treadle::kernel {

inline Value like(Value, Value value) { return value; }
inline Value like(Value model, std::integral auto number) {
  return model.builder->constant(Scalar::of_int(model.dtype(), static_cast<int64_t>(number)));
}
inline Value like(Value model, std::floating_point auto number) {
  return model.builder->constant(Scalar::of_float(model.dtype(), number));
}

template <class T>
concept Operand = std::same_as<T, Value> || std::is_arithmetic_v<T>;
template <class A, class B>
concept Operands = Operand<A> && Operand<B> && (std::same_as<A, Value> || std::same_as<B, Value>);

template <class A, class B>
Values pair_of(A a, B b) {
  if constexpr (std::same_as<A, Value>) {
    return {a, like(a, b)};
  } else {
    return {like(b, a), b};
  }
}

inline Value call(Fn fn, const Values& args) {
  const bool compares = fn == Fn::Eq || fn == Fn::Lt || fn == Fn::Le || fn == Fn::IsNan;
  return args[0].builder->apply(fn, compares ? DType::Bool : args.back().dtype(), args);
}

#define TREADLE_BINARY(name, fn)    \
  template <class A, class B>       \
    requires Operands<A, B>         \
  Value name(A a, B b) {            \
    return call(fn, pair_of(a, b)); \
  }
TREADLE_BINARY(operator+, Fn::Add)
TREADLE_BINARY(operator-, Fn::Sub)
TREADLE_BINARY(operator*, Fn::Mul)
TREADLE_BINARY(operator/, Fn::Div)
TREADLE_BINARY(operator%, Fn::Rem)
TREADLE_BINARY(operator&, Fn::And)
TREADLE_BINARY(operator|, Fn::Or)
TREADLE_BINARY(operator^, Fn::Xor)
TREADLE_BINARY(operator==, Fn::Eq)
TREADLE_BINARY(operator<, Fn::Lt)
TREADLE_BINARY(operator<=, Fn::Le)
#undef TREADLE_BINARY

inline Value operator-(Value x) { return call(Fn::Neg, {x}); }
inline Value operator~(Value x) { return call(Fn::Not, {x}); }
inline Value shift(Fn fn, Value x, Operand auto bits) {
  return x.builder->apply(fn, x.dtype(), {x, like(x.builder->u32(0), bits)});
}
inline Value operator<<(Value x, Operand auto bits) { return shift(Fn::Shl, x, bits); }
inline Value operator>>(Value x, Operand auto bits) { return shift(Fn::Shr, x, bits); }

template <class A, class B>
  requires Operands<A, B>
Value select(Value condition, A a, B b) {
  const Values choices = pair_of(a, b);
  return call(Fn::Select, {condition, choices[0], choices[1]});
}

inline Value fma(Value a, Operand auto b, Operand auto c) {
  return call(Fn::Fma, {a, like(a, b), like(a, c)});
}
inline Value abs(Value x) { return call(Fn::Abs, {x}); }
inline Value is_nan(Value x) { return call(Fn::IsNan, {x}); }
inline Value cast(Value x, DType to) { return x.builder->apply(Fn::Cast, to, {x}); }
inline Value bitcast(Value x, DType to) { return x.builder->apply(Fn::Bitcast, to, {x}); }

/// The 32-bit words that hold `lanes` as memory holds `dtype`; a part of a word is in its low bits.
Values to_words(const Values& lanes, DType dtype);
/// The first `lanes` elements of `dtype` in `words`.
Values from_words(const Values& words, DType dtype, int lanes);

/// An I32 as the short integer `dtype` holds it.
Value wrap(Value x, DType dtype);

/// Replaces a word of memory by `change` of it, which runs again if another thread came between.
void update_atomically(int buffer, Value index, const std::function<Value(Value)>& change);

/// Adds a U32, or an F32 where the device has `float_atomics`, to a word of memory, and gives what that held.
Value atomic_add(int buffer, Value index, Value word);

std::vector<Variable> variables(const Values& initial);
Values get(const std::vector<Variable>& variables);
void set(const std::vector<Variable>& variables, const Values& values);

}  // namespace treadle::kernel
#pragma GCC visibility pop
