#include <cmath>
#include <numbers>

#include "ops/distributions.hpp"

namespace treadle::ops {
namespace {

using std::numbers::pi;

/// From this shape on, Stirling's series is exact enough, and so is a fixed quadrature of the density.
constexpr double kLarge = 16;

/// (1 + d) log(1 + d) - d.
Value deviance(Value d) {
  const auto smooth = [](long double v) { return ((1 + v) * std::log1p(v) - v) / (v * v); };
  return where(less(abs(d), 0.5), d * d * fitted(smooth, -0.5, 0.5, d), (1 + d) * log1p(d) - d);
}

/// Gauss and Legendre's nodes on [0, 1], and their weights.
std::array<Value, 2> quadrature(Value model) {
  const unsigned count = model->dtype == DType::F64 ? 40 : 20;
  std::array<std::vector<double>, 2> columns;
  for (unsigned i = 0; i < count; ++i) {
    double t = std::cos(pi * (i + 0.75) / (count + 0.5));
    const auto slope = [&] {
      return count * (t * std::legendre(count, t) - std::legendre(count - 1, t)) / (t * t - 1);
    };
    for (int step = 0; step < 6; ++step) t -= std::legendre(count, t) / slope();
    columns[0].push_back((t + 1) / 2);
    columns[1].push_back(1 / ((1 - t * t) * slope() * slope()));
  }
  return {table_of(*model->graph, model->dtype, {count}, columns[0]),
          table_of(*model->graph, model->dtype, {count}, columns[1])};
}

/// Which tail is computed; the other is its complement.
Value takes_lower(Value a, Value x) { return less(x, where(less(a, kLarge), a + 1, a)); }

/// The lower or upper tail, over the Poisson term of `a` and `x`.
Value tail_ratio(Value a, Value x, Value lower) {
  Value series = like(a, 1);
  Value fraction = like(a, 0);
  for (int n = a->dtype == DType::F64 ? 96 : 32; n > 0; --n) {
    series = 1 + series * x / (a + n);
    fraction = n * (a - n) / (x - a + (2 * n + 1) + fraction);
  }
  // Outwards from x, until the density has fallen by e^40 or e^20.
  const double fall = a->dtype == DType::F64 ? 40 : 20;
  const Value reach =
      minimum(fall / abs(1 - (a - 1) / x), sqrt(a * (2 * fall)) + where(lower, 0, like(a, fall)));
  const Value step = where(lower, -minimum(reach, x), reach) / x;
  const auto [nodes, weights] = quadrature(a);
  const auto spread = [](Value v) { return unsqueeze(v, {-1}); };
  const Value d = spread(step) * nodes;
  const Value densities = exp(spread(a - 1 - x) * d - spread(a - 1) * (d * d - deviance(d)) / (1 + d));
  const Value integral =
      squeeze(ops::reduce(Reduction::Sum, densities * weights, {-1}), {-1}) * abs(step) * a;
  return where(less(a, kLarge), where(lower, series, a / (x - a + 1 + fraction)), integral);
}

}  // namespace

Value log_poisson(Value k, Value rate) {
  const Value plain = where(equal(k, 0), 0, k * log(rate)) - rate - log_gamma(k + 1);
  const Value r = 1 / (k * k);
  const Value stirling =
      (1.0 / 12 - r * (1.0 / 360 - r * (1.0 / 1260 - r * (1.0 / 1680 - r * (1.0 / 1188))))) / k;
  const Value d = (k - rate) / rate;
  const Value distance = where(less(abs(d), 0.5), rate * deviance(d), k * log(k / rate) + (rate - k));
  return where(less(k, kLarge), plain, -distance - log(k * (2 * pi)) * 0.5 - stirling);
}

Value incomplete_gamma(Value a, Value x, bool above) {
  const Value lower = takes_lower(a, x);
  const Value vanishes = equal(a, 0) | equal(x, 0) | is_inf(a) | is_inf(x);
  const Value tail = where(vanishes, 0, exp(log_poisson(a, x)) * tail_ratio(a, x, lower));
  const Value is_below = lower & ~equal(a, 0);
  const Value undefined = less(a, 0) | less(x, 0) | is_nan(a) | is_nan(x) | (vanishes & equal(a, x));
  return where(undefined, NAN, where(above ? ~is_below : is_below, tail, 1 - tail));
}

// A tail changes with the shape, and the sample moves to make up for it.
Value gamma_sample_gradient(Value a, Value x) {
  const Value lower = takes_lower(a, x);
  const Value h = minimum(a, sqrt(a)) * (a->dtype == DType::F64 ? 0x1p-16 : 0x1p-5);
  const Value change = (tail_ratio(a + h, x, lower) - tail_ratio(a - h, x, lower)) / ((a + h) - (a - h));
  const Value slope = change + tail_ratio(a, x, lower) * (log(x) - digamma(a + 1));
  return where(lower, -slope, slope) * x / a;
}

}  // namespace treadle::ops
