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
    if (const auto special = math::against_finite_math(in.fn, x, y)) return {*special};
    switch (in.fn) {
      case Fn::Rem: return {x.dtype() == DType::U32 ? x % y : x - x / y * y};
      case Fn::Min:
      case Fn::Max:
        if (capabilities_.architecture >= 80 && is_float(x.dtype())) return copy(in);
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
      case Fn::RoundHalf: return {math::round_half(x)};
      case Fn::PackHalves: return {b.apply(in.fn, DType::U32, {packable(x), packable(y)})};
      case Fn::RoundBfloat: return {math::round_bfloat(x)};
      case Fn::LowBfloat: return {bitcast(x << 16, DType::F32)};
      case Fn::HighBfloat: return {bitcast(x & 0xffff0000U, DType::F32)};
      case Fn::PackBfloats:
        if (capabilities_.bf16) return copy(in);
        return {bitcast(math::round_bfloat(x), DType::U32) >> 16 |
                bitcast(math::round_bfloat(y), DType::U32)};
      case Fn::Cast:
        if (x.dtype() == DType::Bool) return {select(x, b.constant(Scalar::of_int(in.type.dtype, 1)), 0)};
        if (in.type.dtype != DType::Bool) return copy(in);
        return {is_float(x.dtype()) ? 0 < bitcast(x, DType::U32) << 1 : ~(x == 0)};
      default: return copy(in);
    }
  }

  Value packable(Value x) const { return capabilities_.rounds_halves ? x : math::round_half(x); }

  const Capabilities& capabilities_;
};

}  // namespace

Kernel lower_math(const Kernel& kernel, const Capabilities& capabilities) {
  return LowerMath(kernel, capabilities).run();
}

}  // namespace treadle::kernel
