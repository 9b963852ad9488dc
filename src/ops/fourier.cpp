// Cooley and Tukey's splitting, down to lengths that are one product with a matrix.
#include <bit>
#include <cmath>
#include <numbers>

#include "base/check.hpp"
#include "ops/ops.hpp"

namespace treadle::ops {
namespace {

constexpr int64_t kWholeLength = 32;
constexpr int64_t kLargestFactor = 256;
constexpr int64_t kLongest = 1 << 24;

/// sin(2 pi n / d), exactly zero at each half turn.
double sine(int64_t n, int64_t d) {
  return 2 * n % d == 0
             ? 0
             : std::sin(2 * std::numbers::pi * static_cast<double>(n % d) / static_cast<double>(d));
}

/// At [j, k], the `length`-th root of unity to the power of j k.
Complex roots(Value model, int64_t rows, int64_t columns, int64_t length, bool inverse) {
  std::vector<double> cosines;
  std::vector<double> sines;
  for (int64_t j = 0; j < rows; ++j) {
    for (int64_t k = 0; k < columns; ++k) {
      cosines.push_back(sine(4 * j * k + length, 4 * length));
      sines.push_back(sine(j * k, length) * (inverse ? 1 : -1));
    }
  }
  return {table_of(*model->graph, model->dtype, {rows, columns}, cosines),
          table_of(*model->graph, model->dtype, {rows, columns}, sines)};
}

/// Bluestein's: a transform of any length is a convolution with a chirp, which may be padded.
Complex by_convolution(const Complex& x, int64_t length, bool inverse) {
  const auto padded = static_cast<int64_t>(std::bit_ceil(static_cast<std::uint64_t>(2 * length - 1)));
  std::vector<double> cosines;
  std::vector<double> sines;
  for (int64_t j = 0; j < length; ++j) {
    cosines.push_back(sine(2 * j * j + length, 4 * length));
    sines.push_back(sine(j * j, 2 * length) * (inverse ? 1 : -1));
  }
  graph::Graph& graph = *x.real->graph;
  const Complex chirp{table_of(graph, x.real->dtype, {length}, cosines),
                      table_of(graph, x.real->dtype, {length}, sines)};
  const auto lengthened = [&](Value v, int64_t to) {
    Shape after(v->rank());
    after.back() = to - length;
    return pad(v, Shape(v->rank()), after, Padding::Constant, like(v, 0));
  };
  const Complex filter = Complex{chirp.real, -chirp.imaginary}.moved([&](Value v) {
    return ops::concat({lengthened(v, padded - length + 1), graph::slice(v, 0, length - 1, length - 1, -1)},
                       0) /
           static_cast<double>(padded);
  });
  const Complex signal = times(x, chirp, operator*).moved([&](Value v) { return lengthened(v, padded); });
  const Complex convolved = fourier(times(fourier(signal, false), fourier(filter, false), operator*), true);
  return times(convolved.moved([&](Value v) { return graph::slice(v, v->rank() - 1, 0, length); }),
               chirp, operator*);
}

}  // namespace

Complex times(const Complex& a, const Complex& b, Value (*multiply)(Value, Value)) {
  if (!a.imaginary) return {multiply(a.real, b.real), multiply(a.real, b.imaginary)};
  return {multiply(a.real, b.real) - multiply(a.imaginary, b.imaginary),
          multiply(a.real, b.imaginary) + multiply(a.imaginary, b.real)};
}

Complex fourier(const Complex& x, bool inverse) {
  const Shape shape = x.real->shape;
  const int64_t length = fixed(shape.back());
  check<UnsupportedError>(length <= kLongest, "a transform may have at most {} elements", kLongest);
  int64_t first = std::min(length, kWholeLength);
  while (length % first != 0) --first;
  while (length > 1 && (first == 1 || length % first != 0)) ++first;
  if (first == length && length > kLargestFactor) return by_convolution(x, length, inverse);
  if (first == length) return times(x, roots(x.real, length, length, length, inverse), matmul);

  const int64_t rest = length / first;
  Shape grid = shape;
  grid.back() = first;
  grid.emplace_back(rest);
  const Complex columns =
      fourier(x.moved([&](Value v) { return swap_last_axes(ops::reshape(v, grid)); }), inverse);
  const Complex turned = times(columns, roots(x.real, rest, first, length, inverse), operator*);
  const Complex rows =
      fourier(turned.moved([](Value v) { return graph::stored(swap_last_axes(v)); }), inverse);
  return rows.moved([&](Value v) { return ops::reshape(swap_last_axes(v), shape); });
}

}  // namespace treadle::ops
