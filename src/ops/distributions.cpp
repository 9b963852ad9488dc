// Samples by rejection, as the first that is accepted of a fixed number of trials. All fail less than once in
// 10^12 samples.
#include "ops/distributions.hpp"

#include <cmath>

#include "base/check.hpp"

namespace treadle::ops {
namespace {

/// Below this mean, a count is found from its distribution function, which is 1 by the last step.
constexpr double kSmallMean = 10;
constexpr int kSteps = 44;

/// The trials of each element lie along a further axis.
class Trials {
 public:
  Trials(Value key, Value model, int count) : key_(key), shape_(model->shape), dtype_(model->dtype) {
    check(is_float(dtype_), "the tensor must be floating-point, not {}", dtype_);
    shape_.emplace_back(count);
  }

  /// In (0, 1].
  Value uniform() { return 1 - random_uniform(next_key(), shape_, dtype_); }
  Value normal() { return random_normal(next_key(), shape_, dtype_); }
  /// One for each element, and not for each trial.
  Value single() { return 1 - random_uniform(next_key(), {shape_.begin(), shape_.end() - 1}, dtype_); }

  static Value first(Value candidates, Value accepted) {
    const Value chosen = ops::reduce(Reduction::ArgMax, cast(accepted, DType::I32), {-1});
    return squeeze(gather_elements(candidates, chosen, -1), {-1});
  }

 private:
  Value next_key() { return key_ = key_ + 0x1p32 + 16; }

  Value key_;
  Shape shape_;
  DType dtype_;
};

Value spread(Value x) { return unsqueeze(x, {-1}); }

/// How many of the running sums of chances lie below `u`. `ratio` is the chance of k over that of k - 1.
Value by_inversion(Value u, Value chance, const std::function<Value(int k)>& ratio) {
  Value count = like(u, 0);
  Value total = chance;
  for (int k = 1; k <= kSteps; ++k) {
    chance = chance * ratio(k);
    // Rounding may keep the sum below 1 for ever.
    count = count + cast(less(total, u) & less(total, total + chance), u->dtype);
    total = total + chance;
  }
  return count;
}

/// Hörmann's transformed rejection: candidates round `centre`, under a hat of shape `a` and width `b`.
Value by_rejection(Trials& trials, Value centre, Value a, Value b, Value height,
                   const std::function<Value(Value)>& log_chance) {
  const Value u = trials.uniform() - 0.5;
  const Value edge = 0.5 - abs(u);
  const Value k = floor((spread(a) * 2 / edge + spread(b)) * u + spread(centre));
  const Value bar = trials.uniform() * spread(height) / (spread(a) / (edge * edge) + spread(b));
  return Trials::first(k, less(-1, k) & less(0, edge) & less(log(bar), log_chance(k)));
}

}  // namespace

// Marsaglia and Tsang's method. A shape below 1 is raised by 1, and a uniform power takes that back.
Value random_log_gamma(Value key, Value shape) {
  Trials trials(key, shape, 10);
  const Value small = less(shape, 1);
  const Value d = where(small, shape + 1, shape) - 1.0 / 3;
  const Value z = trials.normal();
  const Value e = z / sqrt(spread(d) * 9);
  const Value cube = e * (3 + e * (3 + e));
  const Value accepted =
      less(-1, e) & less(log(trials.uniform()), z * z * 0.5 + spread(d) * (log1p(e) * 3 - cube));
  const Value sample = log(d) + log1p(Trials::first(e, accepted)) * 3;
  return where(less(shape, 0), NAN,
               where(equal(shape, 0), -INFINITY, sample + where(small, log(trials.single()) / shape, 0)));
}

Value random_poisson(Value key, Value rate) {
  Trials trials(key, rate, 20);
  const Value few = by_inversion(trials.single(), exp(-rate), [&](int k) { return rate * (1.0 / k); });
  const Value b = 0.931 + 2.53 * sqrt(rate);
  const Value many = by_rejection(trials, rate + 0.43, 0.02483 * b - 0.059, b, 1.1239 + 1.1328 / (b - 3.4),
                                  [&](Value k) { return log_poisson(k, spread(rate)); });
  return where(less(rate, 0), NAN, where(less(rate, kSmallMean), few, many));
}

Value random_binomial(Value key, Value count, Value chance) {
  const Value n = expand(count, broadcast_shapes(*key->graph, count->shape, chance->shape));
  const Value p = expand(minimum(chance, 1 - chance), n->shape);
  Trials trials(key, n, 24);
  const Value few = by_inversion(trials.single(), exp(n * log1p(-p)),
                                 [&](int k) { return p / (1 - p) * relu(n + (1 - k)) * (1.0 / k); });
  const Value deviation = sqrt(n * p * (1 - p));
  const Value b = 1.15 + 2.53 * deviation;
  // A binomial is two Poisson counts, given their sum.
  const auto log_chance = [](Value k, Value all, Value share) {
    return log_poisson(k, all * share) + log_poisson(all - k, all * (1 - share));
  };
  const Value peak = log_chance(floor((n + 1) * p), n, p);
  const Value many = by_rejection(
      trials, n * p + 0.5, 0.0248 * b + 0.01 * p - 0.0873, b, (2.83 + 5.1 / b) * deviation, [&](Value k) {
        return where(less(spread(n), k), -INFINITY, log_chance(k, spread(n), spread(p)) - spread(peak));
      });
  const Value rarer = where(less(n * p, kSmallMean), few, many);
  return where(less(n, 0) | less(p, 0), NAN, where(less(0.5, chance), n - rarer, rarer));
}

}  // namespace treadle::ops
