#include <algorithm>

#include "base/check.hpp"
#include "kernel/passes/passes.hpp"
#include "kernel/passes/rewriter.hpp"

namespace treadle::kernel {
namespace {

struct Wide {
  Value low;
  Value high;
};

Value as_signed(Value word) { return bitcast(word, DType::I32); }
Value bit(Value condition) { return select(condition, condition.builder->u32(1), 0); }
Value negative(Wide x) { return as_signed(x.high) < 0; }
Value below(Wide x, Wide y) { return (x.high < y.high) | ((x.high == y.high) & (x.low < y.low)); }
Value less(Wide x, Wide y) {
  return (as_signed(x.high) < as_signed(y.high)) | ((x.high == y.high) & (x.low < y.low));
}
Wide choose(Value condition, Wide x, Wide y) {
  return {select(condition, x.low, y.low), select(condition, x.high, y.high)};
}
Wide add(Wide x, Wide y) { return {x.low + y.low, x.high + y.high + bit(x.low + y.low < x.low)}; }
Wide subtract(Wide x, Wide y) { return {x.low - y.low, x.high - y.high - bit(x.low < y.low)}; }
Wide negate(Wide x) { return subtract({like(x.low, 0), like(x.low, 0)}, x); }
Wide magnitude(Wide x) { return choose(negative(x), negate(x), x); }
Wide shift_in(Wide x, Value lowest) { return {x.low << 1 | lowest, x.high << 1 | x.low >> 31}; }

/// By fewer than 64 bits.
Wide shift_left(Wide x, Value bits) {
  const Value n = bits & 31;
  return choose(bits < 32, {x.low << n, x.high << n | x.low >> 1 >> (31 - n)}, {like(n, 0), x.low << n});
}

Wide shift_right(Wide x, Value bits) {
  const Value n = bits & 31;
  const Value high = bitcast(as_signed(x.high) >> n, DType::U32);
  return choose(bits < 32, {x.low >> n | x.high << 1 << (31 - n), high},
                {high, select(negative(x), like(n, -1), 0)});
}

Wide multiply(Wide x, Wide y) {
  const Value middle = (x.low >> 16) * (y.low & 0xffff) + ((x.low & 0xffff) * (y.low & 0xffff) >> 16);
  const Value other = (x.low & 0xffff) * (y.low >> 16) + (middle & 0xffff);
  const Value carry = (x.low >> 16) * (y.low >> 16) + (middle >> 16) + (other >> 16);
  return {x.low * y.low, carry + x.low * y.high + x.high * y.low};
}

/// Long division, one bit a step. The quotient takes the dividend's place.
Wide divide(Builder& b, Wide x, Wide y) {
  const Wide divisor = magnitude(y);
  const auto state = variables({magnitude(x).low, magnitude(x).high, b.u32(0), b.u32(0)});
  b.loop(b.u32(64), [&](Value) {
    const Values now = get(state);
    const Wide shifted = shift_in({now[2], now[3]}, now[1] >> 31);
    const Value fits = ~below(shifted, divisor);
    const Wide quotient = shift_in({now[0], now[1]}, bit(fits));
    const Wide rest = choose(fits, subtract(shifted, divisor), shifted);
    set(state, {quotient.low, quotient.high, rest.low, rest.high});
  });
  const Wide quotient{state[0].get(), state[1].get()};
  return choose(negative(x) ^ negative(y), negate(quotient), quotient);
}

/// Shifts the value into one word, keeping a sticky bit, so that it is rounded once.
Value to_float(Builder& b, Wide x) {
  Wide rest = magnitude(x);
  Value scale = select(negative(x), b.f32(-1), 1);
  for (const int bits : {16, 8, 4, 2, 1, 1}) {
    const Value more = 0 < rest.high >> (bits - 1);
    const Value sticky = bit(0 < (rest.low & ((1 << bits) - 1)));
    rest = choose(more, {rest.low >> bits | rest.high << (32 - bits) | sticky, rest.high >> bits}, rest);
    scale = select(more, scale * (1 << bits), scale);
  }
  return cast(rest.low, DType::F32) * scale;
}

Wide widen(Value x) {
  if (x.dtype() == DType::U32) return {x, like(x, 0)};
  if (x.dtype() == DType::I32) return {bitcast(x, DType::U32), bitcast(x >> 31, DType::U32)};
  const Value high = call(Fn::Floor, {abs(x) * 0x1p-32});
  const Wide whole{cast(abs(x) - high * 0x1p32, DType::U32), cast(high, DType::U32)};
  return choose(x < 0, negate(whole), whole);
}

class LowerInt64 final : public Rewriter {
 public:
  using Rewriter::Rewriter;

 private:
  static Values words(Wide x) { return {x.low, x.high}; }
  Wide wide(Id id) { return {values(id).front(), values(id).back()}; }

  Values rewrite(const Instruction& in) override {
    const auto is_wide = [&](Id id) { return source[id].type.dtype == DType::I64; };
    if (in.type.dtype != DType::I64 && std::ranges::none_of(in.args, is_wide)) return copy(in);
    switch (in.op) {
      case Op::Constant: return {b.u32(in.constant.as_int()), b.u32(in.constant.as_int() >> 32)};
      case Op::Declare: return {b.declare({}).declaration, b.declare({}).declaration};
      case Op::Get: return get(variables_of(in.args[0]));
      case Op::Set: set(variables_of(in.args[0]), values(in.args[1])); return {};
      default: return apply(in);
    }
  }

  std::vector<Variable> variables_of(Id id) { return {{values(id)[0]}, {values(id)[1]}}; }

  Values apply(const Instruction& in) {
    const Wide x = wide(in.args.front());
    const Wide y = wide(in.args.back());
    switch (in.fn) {
      case Fn::Add: return words(add(x, y));
      case Fn::Sub: return words(subtract(x, y));
      case Fn::Mul: return words(multiply(x, y));
      case Fn::Div: return words(divide(b, x, y));
      case Fn::Neg: return words(negate(x));
      case Fn::Abs: return words(magnitude(x));
      case Fn::FastMin: return words(choose(less(x, y), x, y));
      case Fn::FastMax: return words(choose(less(x, y), y, x));
      case Fn::Eq: return {(x.low == y.low) & (x.high == y.high)};
      case Fn::Lt: return {less(x, y)};
      case Fn::Le: return {~less(y, x)};
      case Fn::And:
      case Fn::Or:
      case Fn::Xor: return {call(in.fn, {x.low, y.low}), call(in.fn, {x.high, y.high})};
      case Fn::Not: return {~x.low, ~x.high};
      case Fn::Shl: return words(shift_left(x, y.low));
      case Fn::Shr: return words(shift_right(x, y.low));
      case Fn::Select: return words(choose(x.low, wide(in.args[1]), y));
      case Fn::PackWords: return {x.low, y.low};
      case Fn::LowWord: return {x.low};
      case Fn::HighWord: return {x.high};
      case Fn::Cast:
        if (in.type.dtype == DType::I64) return words(widen(x.low));
        return {is_float(in.type.dtype) ? to_float(b, x) : bitcast(x.low, in.type.dtype)};
      default: fail<UnsupportedError>("{} of int64 needs a device with 64-bit integers", name_of(in.fn));
    }
  }
};

}  // namespace

Kernel lower_int64(const Kernel& kernel) { return LowerInt64(kernel).run(); }

}  // namespace treadle::kernel
