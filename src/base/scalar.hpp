#pragma once

#include <compare>
#include <cstddef>
#include <span>

#include "base/text.hpp"

#pragma GCC visibility push(default)
namespace treadle {

/// The dtype in which a kernel computes on values that are stored as `dtype`.
constexpr DType computed_as(DType dtype) {
  return is_half(dtype) ? DType::F32 : is_short(dtype) ? DType::I32 : dtype;
}

/// One value of any dtype. A float is held exactly as its dtype would hold it.
class Scalar {
 public:
  Scalar() = default;
  static Scalar of_float(DType dtype, double value);
  static Scalar of_int(DType dtype, std::int64_t value);
  static Scalar load(DType dtype, const std::byte* source);
  /// The value that no other is below: minus infinity for a float.
  static Scalar lowest(DType dtype);
  static Scalar highest(DType dtype);

  void store(std::byte* target) const;
  DType dtype() const { return dtype_; }
  double as_float() const;
  std::int64_t as_int() const;
  /// The bits of a 32-bit value as memory holds them.
  std::uint32_t word() const;
  /// The same for a 64-bit value.
  std::uint64_t words() const { return static_cast<std::uint64_t>(bits_); }
  bool is(double value) const { return as_float() == value; }

  friend auto operator<=>(const Scalar&, const Scalar&) = default;

 private:
  DType dtype_ = DType::F32;
  std::int64_t bits_ = 0;  // The integer, or the bits of a double.
};

std::string to_string(const Scalar& value);

/// The scalar functions that graphs map over tensors and that kernels apply.
/// The result's dtype is given with each use, which is what tells a conversion its target.
enum class Fn : std::uint8_t {
  // Every target has these.
  Add,
  Sub,
  Mul,
  Div,  // Integers round towards zero.
  Neg,
  Abs,
  Floor,
  Ceil,
  Round,  // Ties go to even.
  Sqrt,
  Exp2,
  Fma,
  FastMin,  // With a NaN, gives either argument.
  FastMax,
  Eq,
  Lt,
  Le,
  And,  // Logical on Bool, bitwise on integers.
  Or,
  Xor,
  Not,
  Shl,
  Shr,
  Select,
  Cast,
  Bitcast,
  PackHalves,  // Two F32 to the U32 that holds them as F16.
  LowHalf,
  HighHalf,
  PackBfloats,  // The same for BF16. Not every target has these.
  LowBfloat,
  HighBfloat,
  PackWords,  // Two U32 to the I64 or F64 that has their bits.
  LowWord,
  HighWord,
  // These are built from those above, in kernel/passes/lower_math.cpp.
  Rem,       // Exact, with the dividend's sign.
  Quotient,  // Of floats, rounded to nearest, which Div need not be.
  Random,    // (counter, stream, key), all U32: 32 random bits.
  Min,       // Propagates NaN.
  Max,
  IsNan,
  Exp,
  Log,
  Log1p,
  Tanh,
  Erf,
  Sin,
  Cos,
  Pow,
  RoundHalf,  // An F32 to the nearest value that an F16 holds.
  RoundBfloat,
  Narrow,  // A cast to a narrower float that may keep its precision until it is stored.
};

std::string_view name_of(Fn fn);

/// The functions that move one of the two 16-bit floats in and out of words.
struct HalfFns {
  Fn pack;
  Fn low;
  Fn high;
  Fn round;
};
constexpr HalfFns half_fns(DType dtype) {
  return dtype == DType::F16 ? HalfFns{Fn::PackHalves, Fn::LowHalf, Fn::HighHalf, Fn::RoundHalf}
                             : HalfFns{Fn::PackBfloats, Fn::LowBfloat, Fn::HighBfloat, Fn::RoundBfloat};
}

/// Applies `fn` on the host, to fold constants.
Scalar evaluate(Fn fn, DType result, std::span<const Scalar> arguments);

}  // namespace treadle
#pragma GCC visibility pop

template <>
struct fmt::formatter<treadle::Scalar>
    : treadle::TextFormatter<treadle::Scalar,
                             static_cast<std::string (*)(const treadle::Scalar&)>(treadle::to_string)> {};
