#include "base/scalar.hpp"

#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/check.hpp"

namespace treadle {
namespace {

using std::int64_t;
using std::uint64_t;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

template <class T>
T read(const std::byte* source) {
  T value;
  std::memcpy(&value, source, sizeof value);
  return value;
}

template <class T>
void write(std::byte* target, T value) {
  std::memcpy(target, &value, sizeof value);
}

uint64_t half_bits(double value) { return std::bit_cast<std::uint16_t>(static_cast<_Float16>(value)); }
double half_value(int64_t bits) { return std::bit_cast<_Float16>(static_cast<std::uint16_t>(bits)); }

double bfloat_value(int64_t bits) { return std::bit_cast<float>(static_cast<std::uint32_t>(bits) << 16); }
uint64_t bfloat_bits(double value) {
  const auto word = std::bit_cast<std::uint32_t>(static_cast<float>(value));
  return std::isnan(value) ? 0x7fc0 : (word + 0x7fff + (word >> 16 & 1)) >> 16;
}

Scalar evaluate_float(Fn fn, DType result, double x, double y, double z) {
  const auto number = [&](double value) { return Scalar::of_float(result, value); };
  const auto truth = [](bool value) { return Scalar::of_int(DType::Bool, value ? 1 : 0); };
  switch (fn) {
    case Fn::Add: return number(x + y);
    case Fn::Sub: return number(x - y);
    case Fn::Mul: return number(x * y);
    case Fn::Div:
    case Fn::Quotient: return number(x / y);
    case Fn::Rem: return number(std::fmod(x, y));
    case Fn::Neg: return number(-x);
    case Fn::Abs: return number(std::abs(x));
    case Fn::Floor: return number(std::floor(x));
    case Fn::Ceil: return number(std::ceil(x));
    case Fn::Round: return number(std::nearbyint(x));
    case Fn::Sqrt: return number(std::sqrt(x));
    case Fn::Exp2: return number(std::exp2(x));
    case Fn::Fma: return number(std::fma(x, y, z));
    case Fn::FastMin:
    case Fn::Min: return number(std::isnan(x) || x < y ? x : y);
    case Fn::FastMax:
    case Fn::Max: return number(std::isnan(x) || x > y ? x : y);
    case Fn::Eq: return truth(x == y);
    case Fn::Lt: return truth(x < y);
    case Fn::Le: return truth(x <= y);
    case Fn::IsNan: return truth(std::isnan(x));
    case Fn::Cast:
    case Fn::Narrow: return number(x);
    case Fn::PackHalves:
      return Scalar::of_int(result, static_cast<int64_t>(half_bits(x) | half_bits(y) << 16));
    case Fn::PackBfloats:
      return Scalar::of_int(result, static_cast<int64_t>(bfloat_bits(x) | bfloat_bits(y) << 16));
    case Fn::RoundBfloat: return number(Scalar::of_float(DType::BF16, x).as_float());
    case Fn::RoundHalf: return number(static_cast<_Float16>(x));
    case Fn::Exp: return number(std::exp(x));
    case Fn::Log: return number(std::log(x));
    case Fn::Log1p: return number(std::log1p(x));
    case Fn::Tanh: return number(std::tanh(x));
    case Fn::Erf: return number(std::erf(x));
    case Fn::Sin: return number(std::sin(x));
    case Fn::Cos: return number(std::cos(x));
    case Fn::Pow: return number(std::pow(x, y));
    default: fail<UnsupportedError>("{} does not take floating-point values", name_of(fn));
  }
}

Scalar evaluate_int(Fn fn, DType result, int64_t x, int64_t y) {
  const auto number = [&](auto value) { return Scalar::of_int(result, static_cast<int64_t>(value)); };
  const auto ux = static_cast<uint64_t>(x);
  const auto uy = static_cast<uint64_t>(y);
  if (fn == Fn::Div || fn == Fn::Rem) check(y != 0, "integer division by zero");
  switch (fn) {
    case Fn::Add: return number(ux + uy);
    case Fn::Sub: return number(ux - uy);
    case Fn::Mul: return number(ux * uy);
    case Fn::Div: return y == -1 ? number(0 - ux) : number(x / y);
    case Fn::Rem: return y == -1 ? number(0) : number(x % y);
    case Fn::Neg: return number(0 - ux);
    case Fn::Abs: return number(x < 0 ? 0 - ux : ux);
    case Fn::FastMin:
    case Fn::Min: return number(std::min(x, y));
    case Fn::FastMax:
    case Fn::Max: return number(std::max(x, y));
    case Fn::Eq: return number(x == y);
    case Fn::Lt: return number(x < y);
    case Fn::Le: return number(x <= y);
    case Fn::And: return number(x & y);
    case Fn::Or: return number(x | y);
    case Fn::Xor: return number(x ^ y);
    case Fn::Not: return result == DType::Bool ? number(x == 0) : number(~x);
    case Fn::Shl: return number(ux << (y & 63));
    case Fn::Shr: return number(x >> (y & 63));
    case Fn::Cast:
    case Fn::Narrow: return number(x);
    case Fn::PackWords:
      return is_float(result) ? Scalar::of_float(result, std::bit_cast<double>(ux | uy << 32))
                              : number(ux | uy << 32);
    case Fn::LowBfloat: return Scalar::of_float(result, bfloat_value(x));
    case Fn::HighBfloat: return Scalar::of_float(result, bfloat_value(x >> 16));
    case Fn::LowHalf: return Scalar::of_float(result, half_value(x));
    case Fn::HighHalf: return Scalar::of_float(result, half_value(x >> 16));
    default: fail<UnsupportedError>("{} does not take integers", name_of(fn));
  }
}

}  // namespace

Scalar Scalar::of_float(DType dtype, double value) {
  if (dtype == DType::Bool) return of_int(dtype, value != 0 ? 1 : 0);
  if (!is_float(dtype)) {
    const bool fits = std::abs(value) < 0x1p63;
    return of_int(dtype, fits ? static_cast<int64_t>(value) : std::numeric_limits<int64_t>::min());
  }
  if (dtype == DType::F16) value = static_cast<_Float16>(value);
  if (dtype == DType::BF16) value = bfloat_value(static_cast<int64_t>(bfloat_bits(value)));
  if (dtype == DType::F32) value = static_cast<float>(value);
  Scalar scalar;
  scalar.dtype_ = dtype;
  scalar.bits_ = std::bit_cast<int64_t>(value);
  return scalar;
}

Scalar Scalar::of_int(DType dtype, int64_t value) {
  if (dtype == DType::F32) return of_float(dtype, static_cast<float>(value));
  if (is_float(dtype)) return of_float(dtype, static_cast<double>(value));
  Scalar scalar;
  scalar.dtype_ = dtype;
  switch (dtype) {
    case DType::Bool: scalar.bits_ = value != 0 ? 1 : 0; break;
    case DType::I8: scalar.bits_ = ((value & 0xff) ^ 0x80) - 0x80; break;
    case DType::U8: scalar.bits_ = value & 0xff; break;
    case DType::I16: scalar.bits_ = static_cast<std::int16_t>(value); break;
    case DType::U16: scalar.bits_ = value & 0xffff; break;
    case DType::I32: scalar.bits_ = static_cast<std::int32_t>(value); break;
    case DType::U32: scalar.bits_ = static_cast<std::uint32_t>(value); break;
    default: scalar.bits_ = value;
  }
  return scalar;
}

Scalar Scalar::load(DType dtype, const std::byte* source) {
  switch (dtype) {
    case DType::Bool:
    case DType::I8:
    case DType::U8: return of_int(dtype, read<std::uint8_t>(source));
    case DType::I16:
    case DType::U16: return of_int(dtype, read<std::uint16_t>(source));
    case DType::I64: return of_int(dtype, read<int64_t>(source));
    case DType::F16: return of_float(dtype, read<_Float16>(source));
    case DType::BF16: return of_float(dtype, bfloat_value(read<std::uint16_t>(source)));
    case DType::F32: return of_float(dtype, read<float>(source));
    case DType::F64: return of_float(dtype, read<double>(source));
    default: return of_int(dtype, read<std::int32_t>(source));
  }
}

Scalar Scalar::lowest(DType dtype) {
  if (is_float(dtype)) return of_float(dtype, -kInfinity);
  return of_int(dtype, dtype == DType::Bool ? 0 : ~highest(dtype).as_int());
}

Scalar Scalar::highest(DType dtype) {
  if (is_float(dtype)) return of_float(dtype, kInfinity);
  return of_int(dtype,
                is_unsigned(dtype) ? -1 : std::numeric_limits<int64_t>::max() >> (64 - 8 * size_of(dtype)));
}

void Scalar::store(std::byte* target) const {
  switch (dtype_) {
    case DType::Bool:
    case DType::I8:
    case DType::U8: write(target, static_cast<std::uint8_t>(bits_)); break;
    case DType::I16:
    case DType::U16: write(target, static_cast<std::uint16_t>(bits_)); break;
    case DType::I64:
    case DType::F64: write(target, bits_); break;
    case DType::F16: write(target, static_cast<_Float16>(as_float())); break;
    case DType::BF16: write(target, static_cast<std::uint16_t>(bfloat_bits(as_float()))); break;
    default: write(target, word());
  }
}

double Scalar::as_float() const {
  return is_float(dtype_) ? std::bit_cast<double>(bits_) : static_cast<double>(bits_);
}

int64_t Scalar::as_int() const { return is_float(dtype_) ? of_float(DType::I64, as_float()).bits_ : bits_; }

std::uint32_t Scalar::word() const {
  return is_float(dtype_) ? std::bit_cast<std::uint32_t>(static_cast<float>(as_float()))
                          : static_cast<std::uint32_t>(bits_);
}

std::string to_string(const Scalar& value) {
  if (value.dtype() == DType::F64) return format("{}", value.as_float());
  return is_float(value.dtype()) ? format("{}", static_cast<float>(value.as_float()))
                                 : format("{}", value.as_int());
}

std::string_view name_of(Fn fn) {
  static constexpr auto kNames = std::to_array<std::string_view>({
      "add",        "sub",          "mul",        "div",         "neg",        "abs",         "floor",
      "ceil",       "round",        "sqrt",       "exp2",        "fma",        "fast_min",    "fast_max",
      "eq",         "lt",           "le",         "and",         "or",         "xor",         "not",
      "shl",        "shr",          "select",     "cast",        "bitcast",    "pack_halves", "low_half",
      "high_half",  "pack_bfloats", "low_bfloat", "high_bfloat", "pack_words", "low_word",    "high_word",
      "rem",        "quotient",     "random",     "min",         "max",        "is_nan",      "exp",
      "log",        "log1p",        "tanh",       "erf",         "sin",        "cos",         "pow",
      "round_half", "round_bfloat", "narrow",
  });
  static_assert(kNames.size() == static_cast<std::size_t>(Fn::Narrow) + 1);
  return kNames[static_cast<std::size_t>(fn)];
}

Scalar evaluate(Fn fn, DType result, std::span<const Scalar> arguments) {
  const Scalar x = arguments[0];
  const Scalar y = arguments.size() > 1 ? arguments[1] : x;
  if (fn == Fn::Select) return x.as_int() != 0 ? y : arguments[2];
  if (fn == Fn::LowWord || fn == Fn::HighWord)
    return Scalar::of_int(result, static_cast<int64_t>(x.words() >> (fn == Fn::LowWord ? 0 : 32)));
  if (fn == Fn::Bitcast) {
    std::array<std::byte, 8> bytes{};
    x.store(bytes.data());
    return Scalar::load(result, bytes.data());
  }
  if (is_float(x.dtype()))
    return evaluate_float(fn, result, x.as_float(), y.as_float(), arguments.back().as_float());
  return evaluate_int(fn, result, x.as_int(), y.as_int());
}

}  // namespace treadle
