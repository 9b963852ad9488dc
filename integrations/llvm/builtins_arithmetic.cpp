#include <llvm/Support/Regex.h>

#include <numbers>

#include "builtins.hpp"
#include "custom/functions.hpp"

namespace treadle::bridge {
namespace {

using namespace std::numbers;
using llvm::Instruction;
using X = const Values&;

Value of(Fn fn, Value x) { return kernel::call(fn, {x}); }
Value of(std::string_view name, X x) { return kernel::real_function(name, x).value(); }
Value power(Value x, Value y) { return kernel::call(Fn::Pow, {x, y}); }
/// These give the other argument for a NaN.
Value lesser(Value x, Value y) {
  return select(is_nan(x), y, select(is_nan(y), x, kernel::call(Fn::FastMin, {x, y})));
}
Value greater(Value x, Value y) {
  return select(is_nan(x), y, select(is_nan(y), x, kernel::call(Fn::FastMax, {x, y})));
}
Value clamped(Value x, Value low, Value high) { return lesser(greater(x, low), high); }
Value is_infinite(Value x) { return abs(x) == std::numeric_limits<double>::infinity(); }

Value rounded_away(X x) {
  const Value whole = of("trunc", x);
  return select(0.5 <= abs(x[0] - whole), whole + of("copysign", {like(x[0], 1), x[0]}), whole);
}

Value smooth_step(X x) {
  const Value t = clamped((x[2] - x[0]) / (x[1] - x[0]), like(x[0], 0), like(x[0], 1));
  return t * t * (3 - 2 * t);
}

/// The number of arguments, and the function of one lane.
using Real = std::pair<std::size_t, Value (*)(X)>;
// clang-format off
const std::map<std::string_view, Real> kReal{
    {"cbrt", {1, [](X x) { return of("copysign", {power(abs(x[0]), like(x[0], 1.0 / 3)), x[0]}); }}},
    {"clamp", {3, [](X x) { return clamped(x[0], x[1], x[2]); }}},
    {"cospi", {1, [](X x) { return of("sinpi", {0.5 - abs(x[0]) % 2}); }}},
    {"degrees", {1, [](X x) { return x[0] * (180 / pi); }}},
    {"divide", {2, [](X x) { return x[0] / x[1]; }}},
    {"exp10", {1, [](X x) { return power(like(x[0], 10), x[0]); }}},
    {"fdim", {2, [](X x) { return select(x[0] <= x[1], 0, x[0] - x[1]); }}},
    {"fma", {3, [](X x) { return fma(x[0], x[1], x[2]); }}},
    {"fmax", {2, [](X x) { return greater(x[0], x[1]); }}},
    {"fmin", {2, [](X x) { return lesser(x[0], x[1]); }}},
    {"fmod", {2, [](X x) { return x[0] % x[1]; }}},
    {"isfinite", {1, [](X x) { return ~(is_nan(x[0]) | is_infinite(x[0])); }}},
    {"isinf", {1, [](X x) { return is_infinite(x[0]); }}},
    {"isnan", {1, [](X x) { return is_nan(x[0]); }}},
    {"ldexp", {2, [](X x) { return x[0] * of(Fn::Exp2, cast(as_signed(x[1], 32) / 2, x[0].dtype())) *
                                   of(Fn::Exp2, cast(as_signed(x[1], 32) - as_signed(x[1], 32) / 2, x[0].dtype())); }}},
    {"log10", {1, [](X x) { return of(Fn::Log, x[0]) * log10e; }}},
    {"log2", {1, [](X x) { return of(Fn::Log, x[0]) * log2e; }}},
    {"mad", {3, [](X x) { return fma(x[0], x[1], x[2]); }}},
    {"max", {2, [](X x) { return kernel::call(Fn::FastMax, x); }}},
    {"min", {2, [](X x) { return kernel::call(Fn::FastMin, x); }}},
    {"mix", {3, [](X x) { return fma(x[1] - x[0], x[2], x[0]); }}},
    {"pow", {2, [](X x) { return power(x[0], x[1]); }}},
    {"pown", {2, [](X x) { return power(x[0], cast(as_signed(x[1], 32), x[0].dtype())); }}},
    {"powr", {2, [](X x) { return power(x[0], x[1]); }}},
    {"radians", {1, [](X x) { return x[0] * (pi / 180); }}},
    {"recip", {1, [](X x) { return 1 / x[0]; }}},
    {"round", {1, rounded_away}},
    {"rsqrt", {1, [](X x) { return 1 / of(Fn::Sqrt, x[0]); }}},
    {"sign", {1, [](X x) { return select(is_nan(x[0]), 0, select(x[0] == 0, x[0], of("copysign", {like(x[0], 1), x[0]}))); }}},
    {"signbit", {1, [](X x) { return of("copysign", {like(x[0], 1), x[0]}) < 0; }}},
    {"smoothstep", {3, smooth_step}},
    {"step", {2, [](X x) { return select(x[1] < x[0], like(x[0], 0), 1); }}},
    {"tan", {1, [](X x) { return of(Fn::Sin, x[0]) / of(Fn::Cos, x[0]); }}},
};
// clang-format on

std::optional<Value> real_lane(std::string_view name, X x) {
  static const std::map<std::string_view, Fn> kPlain{
      {"ceil", Fn::Ceil},   {"cos", Fn::Cos},   {"erf", Fn::Erf},     {"exp", Fn::Exp},    {"exp2", Fn::Exp2},
      {"fabs", Fn::Abs},    {"log", Fn::Log},   {"log1p", Fn::Log1p}, {"rint", Fn::Round}, {"sin", Fn::Sin},
      {"floor", Fn::Floor}, {"sqrt", Fn::Sqrt}, {"tanh", Fn::Tanh}};
  for (const std::string_view prefix : {"native_", "half_"})
    name.remove_prefix(name.starts_with(prefix) ? prefix.size() : 0);
  if (kPlain.contains(name)) return of(kPlain.at(name), x[0]);
  if (kReal.contains(name) && kReal.at(name).first == x.size()) return kReal.at(name).second(x);
  return kernel::real_function(name, x);
}

Value ones_in(Value x) {
  if (x.dtype() == DType::I64) return resized(ones_in(low_word(x)) + ones_in(low_word(x >> 32)), 64);
  const Value pairs = x - (x >> 1 & 0x55555555);
  const Value fours = (pairs & 0x33333333) + (pairs >> 2 & 0x33333333);
  return ((fours + (fours >> 4)) & 0x0f0f0f0f) * 0x01010101 >> 24;
}

std::optional<Value> integer_lane(const Call& call, X x) {
  const std::string& name = call.name;
  const llvm::Type* type = call.type_of(0);
  const unsigned bits = width_of(type);
  const auto less = [&](Value a, Value b) { return integer_less(a, b, bits, call.is_signed); };
  const auto op = [&](unsigned opcode, Value a, auto b) { return binary(opcode, a, like(a, b), type); };
  const auto wide = [&](Value a) { return resized(call.is_signed ? as_signed(a, bits) : a, 64); };
  const auto funnel = [&](Value high, Value low, Value count) {
    const Value n = op(Instruction::URem, count, bits);
    return op(Instruction::Shl, high, n) | op(Instruction::LShr, op(Instruction::LShr, low, 1), bits - 1 - n);
  };
  if (name == "abs") return select(less(x[0], like(x[0], 0)), zero_above(0 - x[0], bits), x[0]);
  if (name == "min") return select(less(x[0], x[1]), x[0], x[1]);
  if (name == "max") return select(less(x[0], x[1]), x[1], x[0]);
  if (name == "clamp") return select(less(x[0], x[1]), x[1], select(less(x[2], x[0]), x[2], x[0]));
  if (name == "abs_diff") return zero_above(select(less(x[0], x[1]), x[1] - x[0], x[0] - x[1]), bits);
  if (name == "mul24") return x[0] * x[1];
  if (name == "mad24") return x[0] * x[1] + x[2];
  if (name == "popcount") return ones_in(x[0]);
  if (name == "ctz") return ones_in(zero_above(~x[0] & (x[0] - 1), bits));
  if (name == "rotate") return funnel(x[0], x[0], x[1]);
  if (name == "fshl") return funnel(x[0], x[1], x[2]);
  if (name == "fshr")
    return select(op(Instruction::URem, x[2], bits) == 0, x[1],
                  funnel(x[0], x[1], bits - op(Instruction::URem, x[2], bits)));
  if (name == "clz") {
    Value smeared = x[0];
    for (unsigned step = 1; step < bits; step *= 2) smeared = smeared | op(Instruction::LShr, smeared, step);
    return bits - ones_in(smeared);
  }
  if (name == "bswap" || name == "bitreverse") {
    const unsigned unit = name == "bswap" ? 8 : 1;
    Value result = like(x[0], 0);
    for (unsigned at = 0; at < bits; at += unit) result = result << unit | (x[0] >> at & ((1 << unit) - 1));
    return result;
  }
  if (bits > 32 || x.size() != 2) return {};
  if (name == "mul_hi") return resized(wide(x[0]) * wide(x[1]) >> bits, bits);
  if (name == "hadd" || name == "rhadd")
    return resized((wide(x[0]) + wide(x[1]) + (name == "rhadd" ? 1 : 0)) >> 1, bits);
  if (name != "add_sat" && name != "sub_sat") return {};
  const Value exact = name == "add_sat" ? wide(x[0]) + wide(x[1]) : wide(x[0]) - wide(x[1]);
  const int64_t least = call.is_signed ? -(int64_t{1} << (bits - 1)) : 0;
  const int64_t most = least + (int64_t{1} << bits) - 1;
  return resized(select(exact < least, least, select(most < exact, most, exact)), bits);
}

/// convert_uchar4_sat_rte and the like.
std::optional<Value> conversion_lane(const Call& call, Value x) {
  llvm::SmallVector<llvm::StringRef> parts;
  if (!llvm::Regex("^convert_(u?)[a-z]+[0-9]*(_sat)?(_rt[ezpn])?$").match(call.name, &parts)) return {};
  const llvm::Type* from = call.type_of(0);
  const llvm::Type* to = call.instruction.getType();
  const bool from_real = from->isFPOrFPVectorTy();
  const bool to_signed = parts[1].empty();
  if (to->isFPOrFPVectorTy()) {
    if (!parts[3].empty() && parts[3] != "_rte") return {};
    return convert(from_real        ? Instruction::FPExt
                   : call.is_signed ? Instruction::SIToFP
                                    : Instruction::UIToFP,
                   x, from, to);
  }
  if (from_real && !parts[3].empty() && parts[3] != "_rtz")
    x = of(parts[3] == "_rte" ? Fn::Round : parts[3] == "_rtp" ? Fn::Ceil : Fn::Floor, x);
  const unsigned opcode = from_real ? (to_signed ? Instruction::FPToSI : Instruction::FPToUI)
                                    : (call.is_signed ? Instruction::SExt : Instruction::ZExt);
  const Value plain = convert(opcode, x, from, to);
  if (parts[2].empty()) return plain;

  const unsigned digits = width_of(to) - (to_signed ? 1 : 0);
  const Value most = like(plain, static_cast<int64_t>(~std::uint64_t{0} >> (64 - digits)));
  const Value least = to_signed ? zero_above(~most, width_of(to)) : like(plain, 0);
  if (from_real) {
    const double limit = std::ldexp(1, static_cast<int>(digits));
    return select(is_nan(x), 0,
                  select(limit <= x, most, select(x <= (to_signed ? -limit : 0), least, plain)));
  }
  const Value back = convert(to_signed ? Instruction::SExt : Instruction::ZExt, plain, to, from);
  const Value was_negative = integer_less(x, like(x, 0), width_of(from), call.is_signed);
  const Value is_negative = integer_less(plain, like(plain, 0), width_of(to), to_signed);
  return select((back == x) & (was_negative == is_negative), plain, select(was_negative, least, most));
}

std::optional<Value> lane(const Call& call, X x) {
  const llvm::Type* type = call.instruction.getType();
  if (call.name.starts_with("convert_")) return conversion_lane(call, x[0]);
  if (call.name == "select") {
    const Value chosen = type->isVectorTy() ? as_signed(x[2], width_of(call.type_of(2))) < 0 : ~(x[2] == 0);
    return select(chosen, x[1], x[0]);
  }
  if (call.name == "bitselect" && type->isIntOrIntVectorTy()) return (x[0] & ~x[2]) | (x[1] & x[2]);
  if (!call.type_of(0)->isFPOrFPVectorTy()) return integer_lane(call, x);
  const auto result = real_lane(call.name, x);
  if (!result || result->dtype() != DType::Bool)
    return result ? std::optional(rounded(*result, type)) : result;
  // True is 1 for a scalar, and -1 in a vector.
  return resized(type->isVectorTy() ? as_signed(*result, 1) : *result, width_of(type));
}

Value dot(X x, X y) {
  Value sum = x[0] * y[0];
  for (std::size_t i = 1; i < x.size(); ++i) sum = fma(x[i], y[i], sum);
  return sum;
}

/// The functions of whole vectors.
std::optional<Values> geometric(const Call& call) {
  const std::string name = call.name.starts_with("fast_") ? call.name.substr(5) : call.name;
  Values x = call.arguments[0];
  const Values& y = call.arguments.back();
  if (name == "any" || name == "all") {
    Value result = call.b.boolean(name == "all");
    for (const Value lane : x)
      result = kernel::call(name == "all" ? Fn::And : Fn::Or,
                            {result, as_signed(lane, width_of(call.type_of(0))) < 0});
    return Values{low_word(result)};
  }
  if (name == "dot") return Values{dot(x, y)};
  if (name == "cross") {
    Values result(x.size(), like(x[0], 0));
    for (int i = 0; i < 3; ++i) result[i] = x[(i + 1) % 3] * y[(i + 2) % 3] - x[(i + 2) % 3] * y[(i + 1) % 3];
    return result;
  }
  if (name != "length" && name != "distance" && name != "normalize") return {};
  for (std::size_t i = 0; i < x.size() && name == "distance"; ++i) x[i] = x[i] - y[i];
  const Value length = of(Fn::Sqrt, dot(x, x));
  if (name != "normalize") return Values{length};
  for (Value& lane : x) lane = select(length == 0, lane, lane / length);
  return x;
}

/// These give one result, and store another.
std::optional<Values> with_two_results(const Call& call) {
  if (call.name != "sincos" && call.name != "fract" && call.name != "modf") return {};
  Values given;
  Values stored;
  llvm::Type* type = call.type_of(0);
  for (const Value x : call.arguments[0]) {
    const Value other = stored.emplace_back(call.name == "sincos"  ? of(Fn::Cos, x)
                                            : call.name == "fract" ? of(Fn::Floor, x)
                                                                   : of("trunc", {x}));
    const double below_one = 1 - std::ldexp(1, -type->getScalarType()->getFPMantissaWidth());
    const Value rest = select(is_infinite(x), 0, x - other);
    given.push_back(call.name == "sincos" ? of(Fn::Sin, x)
                                          : kernel::call(Fn::Min, {rest, like(x, below_one)}));
  }
  call.memory.store(call.pointer(1), type, width_of(type) / 8, stored);
  return given;
}

}  // namespace

std::optional<Values> arithmetic_builtin(const Call& call) {
  if (call.arguments.empty() || call.type_of(0)->isPointerTy()) return {};
  for (const auto kind : {geometric, with_two_results}) {
    if (auto result = kind(call)) return result;
  }
  Values results;
  for (int i = 0; i < lanes_of(call.instruction.getType()); ++i) {
    Values x;
    for (const Values& argument : call.arguments) x.push_back(argument.at(argument.size() == 1 ? 0 : i));
    const auto result = lane(call, x);
    if (!result) return {};
    results.push_back(*result);
  }
  return results;
}

}  // namespace treadle::bridge
