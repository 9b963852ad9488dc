// Cooley and Tukey's splitting, down to lengths that one kernel transforms, or one product with a matrix.
#include <bit>
#include <cmath>
#include <numbers>

#include "base/check.hpp"
#include "ops/ops.hpp"

namespace treadle::ops {
namespace {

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
  const int last = x.real->rank() - 1;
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
  const Complex convolved =
      fourier(times(fourier(signal, last, false), fourier(filter, 0, false), operator*), last, true);
  return times(convolved.moved([&](Value v) { return graph::slice(v, last, 0, length); }), chirp, operator*);
}

Complex in_one_kernel(const Complex& x, int axis, int64_t length, bool inverse) {
  const Complex turns = roots(x.real, 2, length, length, false).moved([&](Value v) {
    return ops::reshape(graph::slice(v, 0, 1, 1), {length, 1});
  });
  const Value pairs =
      graph::fourier(x.real, x.imaginary ? x.imaginary : expand(like(x.real, 0), x.real->shape),
                     graph::concat({turns.real, turns.imaginary}, 1), axis, inverse);
  const auto part = [&](int i) { return squeeze(graph::slice(pairs, x.real->rank(), i, 1), {-1}); };
  return {part(0), part(1)};
}

/// The factor to transform first: the least that one kernel takes and that leaves as few passes as can be.
int64_t first_factor(int64_t length, DType dtype) {
  constexpr int64_t kMostInPass = 512;
  const double passes = std::ceil(std::log(length) / std::log(kMostInPass));
  const double even = std::pow(length, 1 / std::max(passes, 2.0)) - 0.5;
  int64_t best = 0;
  for (int64_t factor = 2; factor <= kMostInPass && static_cast<double>(best) < even; ++factor) {
    if (length % factor == 0 && graph::is_one_transform(factor, dtype)) best = factor;
  }
  return best;
}

}  // namespace

Complex times(const Complex& a, const Complex& b, Value (*multiply)(Value, Value)) {
  if (!a.imaginary) return {multiply(a.real, b.real), multiply(a.real, b.imaginary)};
  return {multiply(a.real, b.real) - multiply(a.imaginary, b.imaginary),
          multiply(a.real, b.imaginary) + multiply(a.imaginary, b.real)};
}

Complex fourier(const Complex& x, int axis, bool inverse) {
  const Shape shape = x.real->shape;
  const int last = x.real->rank() - 1;
  const int64_t length = fixed(shape[axis]);
  check<UnsupportedError>(length <= kLongest, "a transform may have at most {} elements", kLongest);
  if (graph::is_one_transform(length, x.real->dtype)) return in_one_kernel(x, axis, length, inverse);

  const int64_t first = first_factor(length, x.real->dtype);
  if (first == 0) {
    const Complex rows = x.moved([&](Value v) { return move_axis(v, axis, last); });
    return (length > kLargestFactor ? by_convolution(rows, length, inverse)
                                    : times(rows, roots(x.real, length, length, length, inverse), matmul))
        .moved([&](Value v) { return move_axis(v, last, axis); });
  }
  Shape grid = shape;
  grid[axis] = length / first;
  grid.insert(grid.begin() + axis, first);
  const Complex columns = fourier(x.moved([&](Value v) { return ops::reshape(v, grid); }), axis, inverse);
  Shape turns(grid.size() - axis, 1);
  std::copy_n(grid.begin() + axis, 2, turns.begin());
  const Complex turned =
      times(columns, roots(x.real, first, length / first, length, inverse).moved([&](Value v) {
        return ops::reshape(v, turns);
      }),
                     operator*);
  return fourier(turned.moved([&](Value v) { return move_axis(v, axis, axis + 1); }), axis, inverse)
      .moved([&](Value v) { return ops::reshape(v, shape); });
}

}  // namespace treadle::ops
