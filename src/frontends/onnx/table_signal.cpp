// Fourier transforms and filter banks. A last axis of 2 holds complex numbers, and one of 1 real ones.
#include <cmath>

#include "base/check.hpp"
#include "frontends/onnx/call.hpp"

namespace treadle::onnx {
namespace {

using namespace ops;

/// With its last axis cut or padded to `length`.
Value fitted_to(Value x, const Sym& length) {
  Shape after(x->rank());
  after.back() = length - x->shape.back();
  return pad(x, Shape(x->rank()), after, Padding::Constant, {});
}

Value transform(const Call& in, Value x, int axis, int64_t length, bool inverse, bool one_sided) {
  const int64_t parts = fixed(x->shape.back());
  check(is_float(x->dtype) && (parts == 1 || parts == 2) && axis < x->rank() - 1 && length > 0,
        "cannot transform {} elements along axis {} of {}{}", length, axis, x->dtype, shape_text(x->shape));
  const int last = x->rank() - 2;
  const int64_t half = length / 2 + 1;
  const auto part = [&](int i) {
    Value line = move_axis(take(widen(x), in.scalar(i), -1), axis, last);
    if (inverse && one_sided) {
      // Each frequency but the first, and the last of an even length, stands for its mirror image too.
      const Value k = graph::iota(in.graph, DType::I64, half);
      line = fitted_to(line, half) * where(equal(k, 0) | equal(k * 2, in.scalar(length)), 1, like(line, 2));
    }
    return fitted_to(inverse ? line / static_cast<double>(length) : line, length);
  };
  const Complex y = fourier({part(0), parts == 2 ? part(1) : Value()}, last, inverse);
  Values results;
  for (Value line : inverse&& one_sided ? Values{y.real} : Values{y.real, y.imaginary}) {
    if (one_sided && !inverse) line = fitted_to(line, half);
    results.push_back(unsqueeze(move_axis(line, last, axis), {-1}));
  }
  return narrow(ops::concat(results, -1), x->dtype);
}

Value dft(const Call& in) {
  const int axis = normalize_axis(in.opset() < 20  ? in.integer("axis", 1)
                                  : in.optional(2) ? in.one_constant(2)
                                                   : -2,
                                  in[0]->rank());
  const Sym& given = in[0]->shape[axis];
  const int64_t length = in.optional(1)
                             ? in.one_constant(1)
                             : fixed(in.flag("inverse") && in.flag("onesided") ? given * 2 - 2 : given);
  return transform(in, in[0], axis, length, in.flag("inverse"), in.flag("onesided"));
}

Value short_time_transform(const Call& in) {
  const Value signal = in[0]->rank() == 2 ? unsqueeze(in[0], {2}) : in.ranked(0, 3);
  const int64_t step = in.one_constant(1);
  const int64_t length =
      in.optional(3) ? in.one_constant(3) : fixed(in.optional(2) ? in[2]->count() : signal->shape[1]);
  check(step > 0 && length > 0 && !proves_less(signal->shape[1], length),
        "frames of {} in steps of {} do not fit a signal of {}", length, step, signal->shape[1]);
  const Shape shape{signal->shape[0], (signal->shape[1] - length) / step + 1, length, signal->shape[2]};
  const Coordinates at = axes_of(shape);
  Value frames = graph::view(widen(signal), shape, {at[0], at[1] * step + at[2], at[3]});
  if (in.optional(2)) frames = frames * ops::reshape(widen(in[2]), {length, 1});
  return narrow(transform(in, frames, 2, length, false, in.flag("onesided", true)), signal->dtype);
}

Value mel_weights(const Call& in) {
  constexpr int64_t kMostSide = 1 << 16;
  const int64_t bands = in.one_constant(0);
  const int64_t length = in.one_constant(1);
  const int64_t bins = length / 2 + 1;
  const double rate = in.number(2);
  check(bands > 0 && length > 0 && bands < kMostSide && bins < kMostSide && rate > 0,
        "cannot weigh {} bins into {} bands at a rate of {}", bins, bands, rate);
  const double low = std::log1p(in.number(3) / 700);
  const double step = (std::log1p(in.number(4) / 700) - low) / static_cast<double>(bands + 2);
  const auto edges = [&](int64_t first) {
    std::vector<double> found;
    for (int64_t i = first; i < first + bands; ++i) {
      const double hertz = 700 * std::expm1(low + static_cast<double>(i) * step);
      found.push_back(std::floor(static_cast<double>(length + 1) * hertz / rate));
    }
    return table_of(in.graph, DType::F32, {bands}, found);
  };
  const Value bin = unsqueeze(cast(graph::iota(in.graph, DType::I32, bins), DType::F32), {1});
  const Value foot = where(less(bin, edges(1)), edges(0), edges(2));
  const Value slope = where(equal(foot, edges(1)), 0, relu((bin - foot) / (edges(1) - foot)));
  return cast(where(equal(bin, edges(1)), 1, slope), in.dtype("output_datatype", DType::F32));
}

}  // namespace

Table signal_table() {
  return {
      {"DFT", dft},
      {"MelWeightMatrix", mel_weights},
      {"STFT", short_time_transform},
  };
}

}  // namespace treadle::onnx
