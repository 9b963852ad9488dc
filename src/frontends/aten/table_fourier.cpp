// Fourier transforms.
#include <cmath>

#include "frontends/aten/complex.hpp"

namespace treadle::aten {
namespace {

using namespace ops;
using C = Complex;

enum class Signal : std::uint8_t { Real, Complex };

/// A spectrum of `length`, from its first half.
C whole_spectrum(const C& half, int axis, int64_t length) {
  return half.moved([&, imaginary = false](Value x) mutable {
    const Value mirror = graph::slice(x, axis, (length - 1) / 2, (length - 1) / 2, -1);
    return ops::concat(
        {graph::slice(x, axis, 0, length / 2 + 1), std::exchange(imaginary, true) ? -mirror : mirror}, axis);
  });
}

/// The last of the axes is the one of which a real signal has half a spectrum, so it is next to that signal.
Row transform(Signal from, Signal to) {
  return [=](Call& in) {
    const DType dtype = in[0]->dtype;
    check(is_float(dtype), "the input must be floating-point, not {}", dtype);
    C z = from == Signal::Real ? C{widen(in[0]), {}} : operand(in, 0, dtype);
    std::vector<int> axes;
    for (const int64_t axis : in.integers("dim")) axes.push_back(normalize_axis(axis, in[0]->rank()));
    if (from == Signal::Real) std::ranges::reverse(axes);
    for (const int axis : axes) {
      if (to == Signal::Real && axis == axes.back()) z = whole_spectrum(z, axis, in.integer("last_dim_size"));
      const int64_t length = fixed(z.real->shape[axis]);
      check(length > 0, "a transform needs at least one element");
      const double scale = std::pow(length, -0.5 * in.real("normalization"));
      const int64_t kept = in.flag("onesided") && axis == axes[0] ? length / 2 + 1 : length;
      z = fourier(z.moved([&](Value x) { return scale == 1 ? x : x * scale; }), axis,
                  to == Signal::Real || (from == Signal::Complex && !in.flag("forward")))
              .moved([&](Value x) { return graph::slice(x, axis, 0, kept); });
    }
    if (!z.imaginary) z = from_real(z.real);
    return to == Signal::Real ? joined(z.real, dtype) : joined(z, dtype);
  };
}

}  // namespace

Table fourier_table() {
  return {
      {"_fft_c2c", transform(Signal::Complex, Signal::Complex)},
      {"_fft_c2r", transform(Signal::Complex, Signal::Real)},
      {"_fft_r2c", transform(Signal::Real, Signal::Complex)},
  };
}

}  // namespace treadle::aten
