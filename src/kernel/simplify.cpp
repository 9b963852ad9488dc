#include <algorithm>
#include <bit>

#include "kernel/value.hpp"

namespace treadle::kernel {
namespace {

/// Argument `position` of `value`, if that applies `fn`.
std::optional<Value> argument(Value value, Fn fn, std::size_t position = 0) {
  const Instruction& in = value.instruction();
  if (in.op != Op::Apply || in.fn != fn) return std::nullopt;
  return Value{value.builder, in.args[position]};
}

/// The value that `args` were split from by `low` and `high`.
std::optional<Value> rejoined(const Values& args, Fn low, Fn high) {
  const auto first = argument(args[0], low);
  const auto second = argument(args[1], high);
  return first && second && first->id == second->id ? first : std::nullopt;
}

/// The other argument, where one is the constant `identity`.
std::optional<Value> beside(const Values& args, double identity) {
  if (args[1].is(identity)) return args[0];
  if (args[0].is(identity)) return args[1];
  return std::nullopt;
}

std::optional<Value> absorbing(const Values& args, double constant) {
  const auto found = std::ranges::find_if(args, [&](Value arg) { return arg.is(constant); });
  return found == args.end() ? std::nullopt : std::optional(*found);
}

std::optional<Value> simplify_integer(Fn fn, DType result, const Values& args) {
  switch (fn) {
    case Fn::Add:
    case Fn::Xor: return beside(args, 0);
    case Fn::Or: return result == DType::Bool && absorbing(args, 1) ? absorbing(args, 1) : beside(args, 0);
    case Fn::And: return result == DType::Bool && beside(args, 1) ? beside(args, 1) : absorbing(args, 0);
    case Fn::Mul: return absorbing(args, 0) ? absorbing(args, 0) : beside(args, 1);
    case Fn::Sub:
    case Fn::Shl:
    case Fn::Shr: return args[1].is(0) ? std::optional(args[0]) : std::nullopt;
    case Fn::Div:
    case Fn::Rem: {
      if (result != DType::U32 || !args[1].is_constant()) return std::nullopt;
      const std::uint32_t divisor = args[1].instruction().constant.word();
      if (!std::has_single_bit(divisor)) return std::nullopt;
      return fn == Fn::Div ? args[0] >> std::countr_zero(divisor) : args[0] & (divisor - 1);
    }
    case Fn::PackHalves: return rejoined(args, Fn::LowHalf, Fn::HighHalf);
    case Fn::PackBfloats: return rejoined(args, Fn::LowBfloat, Fn::HighBfloat);
    case Fn::LowWord: return argument(args[0], Fn::PackWords, 0);
    case Fn::HighWord: return argument(args[0], Fn::PackWords, 1);
    default: return std::nullopt;
  }
}

}  // namespace

std::optional<Value> simplify(Fn fn, DType result, const Values& args) {
  const Value x = args[0];
  if (fn == Fn::Select) {
    return x.is_constant() || args[1].id == args[2].id ? std::optional(args[x.is(0) ? 2 : 1]) : std::nullopt;
  }
  if (fn != Fn::Random && std::ranges::all_of(args, &Value::is_constant)) {
    std::vector<Scalar> constants;
    for (const Value arg : args) constants.push_back(arg.instruction().constant);
    return x.builder->constant(evaluate(fn, result, constants));
  }
  if ((fn == Fn::Cast || fn == Fn::Bitcast || fn == Fn::Narrow) && x.dtype() == result) return x;
  if (fn == Fn::Bitcast) {
    if (const auto inner = argument(x, Fn::Bitcast)) return bitcast(*inner, result);
  }
  if (fn == Fn::PackWords) {
    const auto whole = rejoined(args, Fn::LowWord, Fn::HighWord);
    return whole && whole->dtype() == result ? whole : std::nullopt;
  }
  if (!is_float(result)) return simplify_integer(fn, result, args);
  if (fn == Fn::Mul) return beside(args, 1);
  const HalfFns half = half_fns(fn == Fn::RoundHalf ? DType::F16 : DType::BF16);
  const bool exact = argument(x, half.low) || argument(x, half.high) || argument(x, half.round);
  return fn == half.round && exact ? std::optional(x) : std::nullopt;
}

}  // namespace treadle::kernel
