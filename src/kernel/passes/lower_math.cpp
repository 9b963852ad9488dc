#include "kernel/math.hpp"
#include "kernel/passes/passes.hpp"
#include "kernel/passes/rewriter.hpp"

namespace treadle::kernel {
namespace {

class LowerMath final : public Rewriter {
 public:
  LowerMath(const Kernel& kernel, const Capabilities& capabilities)
      : Rewriter(kernel), capabilities_(capabilities) {}

 private:
  Values rewrite(const Instruction& in) override {
    if (in.op == Op::Store && in.type.dtype == DType::F16) {
      b.store(in.buffer, DType::F16, args(in)[0], {packable(args(in)[1])});
      return {};
    }
    if (in.op != Op::Apply) return copy(in);
    const Value x = args(in).front();
    const Value y = args(in).back();
    if (x.dtype() == DType::F64) {
      if (const auto result = math::of_double(in.fn, x)) return {*result};
    }
    if (const auto special = math::against_finite_math(in.fn, x, y)) return {*special};
    switch (in.fn) {
      case Fn::Rem:
        if (is_float(x.dtype())) return {math::remainder(x, y)};
        return {x.dtype() == DType::U32 ? x % y : x - x / y * y};
      case Fn::Quotient:
        if (capabilities_.target == Target::Ptx) return copy(in);
        return {capabilities_.rounds_quotients ? x / y : math::quotient(x, y)};
      case Fn::Random: return {math::random(x, args(in)[1], y)};
      case Fn::Neg: return x.dtype() == DType::U32 ? Values{0 - x} : copy(in);
      case Fn::Abs: return x.dtype() == DType::U32 ? Values{x} : copy(in);
      case Fn::Shl:
      case Fn::Shr: return {shift(in.fn, x, convert(y, DType::U32))};
      case Fn::Min:
      case Fn::Max:
        if (capabilities_.architecture >= 80 && x.dtype() == DType::F32) return copy(in);
        return {in.fn == Fn::Min ? math::min(x, y) : math::max(x, y)};
      case Fn::IsNan: return {math::is_nan(x)};
      case Fn::Sqrt: return {math::sqrt(x)};
      case Fn::Exp: return {math::exp(x)};
      case Fn::Log: return {math::log(x)};
      case Fn::Log1p: return {math::log1p(x)};
      case Fn::Tanh: return {math::tanh(x)};
      case Fn::Erf: return {math::erf(x)};
      case Fn::Sin: return {math::sin(x)};
      case Fn::Cos: return {math::cos(x)};
      case Fn::Pow: return {math::pow(x, y)};
      case Fn::RoundHalf:
        if (capabilities_.target != Target::Ptx) return {math::round_half(x)};
        return {b.apply(Fn::LowHalf, DType::F32, {b.apply(Fn::PackHalves, DType::U32, {x, x})})};
      case Fn::PackHalves: return {pack_halves(packable(x), packable(y))};
      case Fn::RoundBfloat:
        if (capabilities_.architecture < 80) return {math::round_bfloat(x)};
        return {bitcast(b.apply(Fn::PackBfloats, DType::U32, {b.f32(0), x}), DType::F32)};
      case Fn::LowBfloat: return {bitcast(x << 16, DType::F32)};
      case Fn::HighBfloat: return {bitcast(x & 0xffff0000U, DType::F32)};
      case Fn::PackBfloats:
        if (capabilities_.architecture >= 80) return copy(in);
        return {bitcast(math::round_bfloat(x), DType::U32) >> 16 |
                bitcast(math::round_bfloat(y), DType::U32)};
      case Fn::Cast:
      case Fn::Narrow: return {convert(x, in.type.dtype)};
      default: return copy(in);
    }
  }

  /// Targets convert between numbers, and widen only signed integers.
  Value convert(Value x, DType to) {
    const DType from = x.dtype();
    if (from == to) return x;
    if (from == DType::Bool) return select(x, b.constant(Scalar::of_int(to, 1)), 0);
    if (to == DType::Bool) return is_float(from) ? ~math::is_zero(x) : ~(x == 0);
    if (from == DType::U32 && to == DType::I64) return b.apply(Fn::PackWords, to, {x, b.u32(0)});
    // NVIDIA's shader compiler gives a sign-extended word times 2^31 the wrong sign.
    if (from == DType::I32 && to == DType::I64 && capabilities_.target != Target::Ptx)
      return b.apply(Fn::PackWords, to, {bitcast(x, DType::U32), bitcast(x >> 31, DType::U32)});
    if (from == DType::I64 && to == DType::U32) return b.apply(Fn::LowWord, to, {x});
    return cast(x, to);
  }

  /// WGSL leaves the result open unless both are finite, so the bits of the others are set apart.
  Value pack_halves(Value low, Value high) {
    if (capabilities_.target != Target::Wgsl || capabilities_.rounds_halves)
      return b.apply(Fn::PackHalves, DType::U32, {low, high});
    const auto split = [](Value x) {
      const Value bits = bitcast(x, DType::U32);
      const Value is_finite = (bits & 0x7fffffffU) < 0x7f800000U;
      const Value special = (bits >> 16 & 0x8000U) | 0x7c00U;
      return std::pair(select(is_finite, x, 0),
                       select(is_finite, 0, select(math::is_nan(x), special | 0x200U, special)));
    };
    const auto [first, first_bits] = split(low);
    const auto [second, second_bits] = split(high);
    return b.apply(Fn::PackHalves, DType::U32, {first, second}) | first_bits | second_bits << 16;
  }

  Value packable(Value x) const { return capabilities_.rounds_halves ? x : math::round_half(x); }

  const Capabilities& capabilities_;
};

}  // namespace

Kernel lower_math(const Kernel& kernel, const Capabilities& capabilities) {
  return LowerMath(kernel, capabilities).run();
}

}  // namespace treadle::kernel
