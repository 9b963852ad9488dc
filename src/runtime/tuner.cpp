#include "runtime/tuner.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <cstring>

#include "base/log.hpp"
#include "base/parallel.hpp"
#include "base/scalar.hpp"

namespace treadle::runtime {
namespace {

using Dispatches = std::vector<drivers::Dispatch>;

constexpr int kRepeats = 3;
constexpr std::chrono::milliseconds kWarmUp{700};
constexpr double kLeastGain = 0.98;  // A smaller difference from the default may be noise.

/// Whether two results differ by no more than another order of summing would explain.
bool agree(const Bytes& got, const Bytes& want, DType dtype) {
  if (!is_float(dtype)) return std::ranges::equal(got.span(), want.span());
  constexpr std::size_t kBlock = std::size_t{1} << 16;
  const double tolerance = dtype == DType::F32 ? 1e-4 : dtype == DType::F16 ? 4e-3 : 3e-2;
  std::atomic<bool> all = true;
  parallel_for(ceil_div(want.size(), kBlock), [&](std::size_t block) {
    const std::size_t size = std::min(kBlock, want.size() - block * kBlock);
    if (std::memcmp(got.data() + block * kBlock, want.data() + block * kBlock, size) == 0) return;
    double largest = 0;
    double error = 0;
    for (std::size_t at = block * kBlock; at < block * kBlock + size; at += size_of(dtype)) {
      const double x = Scalar::load(dtype, got.data() + at).as_float();
      const double y = Scalar::load(dtype, want.data() + at).as_float();
      if (x == y || (std::isnan(x) && std::isnan(y))) {
        largest = std::max(largest, std::isfinite(y) ? std::abs(y) : 0);
      } else {
        largest = std::max(largest, std::abs(y));
        error = std::isfinite(x - y) ? std::max(error, std::abs(x - y)) : INFINITY;
      }
    }
    if (std::isinf(error) || error > tolerance * largest) all = false;
  });
  return all;
}

/// The microseconds of each variant, over all steps of one listing. A wrong variant takes forever.
using Scores = std::map<std::string, std::vector<double>>;

Scores check_variants(Executable& executable, drivers::Device& device,
                      const std::vector<std::vector<Dispatches>>& steps) {
  Scores scores;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    const plan::Step& step = executable.plan().steps[i];
    if (steps[i].size() > 1 && !scores.contains(step.listing)) {
      const auto result_of = [&](const Dispatches& variant) {
        const Bytes bytes = Bytes::allocate(step.result.bytes.constant());
        std::ranges::fill(bytes.span(),
                          std::byte{0xff});  // NaN, so that an element that is not written shows.
        const std::array whole{executable.transfer(step.result.buffer, bytes.span())};
        device.run(whole, device.record(variant).get(), whole);
        return bytes;
      };
      const Bytes want = result_of(steps[i][0]);
      std::vector<double>& score = scores[step.listing];
      score.push_back(0);
      for (const Dispatches& variant : std::span(steps[i]).subspan(1))
        score.push_back(agree(result_of(variant), want, step.dtype) ? 0 : INFINITY);
      const auto wrong = std::ranges::count(score, INFINITY);
      log(Log::Always, "tuning: checked step {} of {}; {} of {} candidates agree", i + 1, steps.size(),
          std::ssize(score) - wrong, score.size());
    }
    device.run({}, device.record(steps[i][0]).get(), {});
  }
  return scores;
}

struct Round {
  Dispatches dispatches;
  std::vector<double*> accounts;  // For each dispatch: the score that its time adds to, or null.
  std::vector<double> least;
};

/// An idle GPU takes a while to raise its clocks, so the rounds take turns, and each launch counts at its
/// best.
void time_rounds(drivers::Device& device, std::vector<Round>& rounds) {
  const auto warm = std::chrono::steady_clock::now() + kWarmUp;
  for (int repeat = 1; repeat <= kRepeats; ++repeat) {
    do {
      for (Round& round : rounds) {
        round.least.resize(round.dispatches.size(), INFINITY);
        std::ranges::transform(round.least, device.time(round.dispatches), round.least.begin(),
                               std::ranges::min);
      }
    } while (std::chrono::steady_clock::now() < warm);
    log(Log::Always, "tuning: timed all candidates, {} of {} times", repeat, kRepeats);
  }
  for (const Round& round : rounds) {
    for (std::size_t i = 0; i < round.accounts.size(); ++i) {
      if (round.accounts[i] != nullptr) *round.accounts[i] += round.least[i];
    }
  }
}

}  // namespace

std::map<std::string, std::size_t> tune(Executable& executable, drivers::Device& device,
                                        const std::vector<Tensor>& inputs) {
  const plan::Plan& plan = executable.plan();
  log(Log::Always, "tuning: compiling {} kernels", plan.kernels.size());
  const auto steps = executable.every_variant();
  device.run(executable.uploads(inputs), nullptr, {});
  Scores scores = check_variants(executable, device, steps);

  // A round runs the whole model with each step's n-th variant, so that each meets the caches as they would
  // be.
  std::size_t rounds = 0;
  for (const auto& [listing, score] : scores) rounds = std::max(rounds, score.size());
  std::vector<Round> all(rounds);
  for (std::size_t round = 0; round < rounds; ++round) {
    for (std::size_t i = 0; i < steps.size(); ++i) {
      double* account =
          round < steps[i].size() && steps[i].size() > 1 ? &scores[plan.steps[i].listing][round] : nullptr;
      if (account != nullptr && std::isinf(*account)) account = nullptr;
      std::ranges::copy(steps[i][account != nullptr ? round : 0], std::back_inserter(all[round].dispatches));
      all[round].accounts.resize(all[round].dispatches.size(), account);
    }
  }
  time_rounds(device, all);

  std::map<std::string, std::size_t> fastest;
  for (const plan::Step& step : plan.steps) {
    const auto found = scores.find(step.listing);
    if (found == scores.end() || fastest.contains(step.listing)) continue;
    const std::vector<double>& score = found->second;
    const auto uses = static_cast<double>(std::ranges::count(plan.steps, step.listing, &plan::Step::listing));
    for (std::size_t i = 0; i < score.size(); ++i) {
      log(Log::Timings, "candidate {} takes {:.2f} us, {} times: {}", i, score[i] / uses, uses,
          plan.kernels[step.variants[i].launches[0].kernel].name);
    }
    const auto best = std::ranges::min_element(score);
    fastest[step.listing] = *best < kLeastGain * score[0] ? best - score.begin() : 0;
  }
  return fastest;
}

}  // namespace treadle::runtime
