// Connectionist temporal classification. Its states are a target's labels, with blanks round each.
#include <cmath>

#include "frontends/aten/call.hpp"
#include "solvers/alignment.hpp"

namespace treadle::aten {
namespace {

using namespace ops;

Value shifted(Value x, const Sym& before, const Sym& after, double fill) {
  Shape low(x->rank());
  Shape high(x->rank());
  low.back() = before;
  high.back() = after;
  return pad(x, low, high, Padding::Constant, like(x, fill));
}

/// As [time + 1, batch, states], the logarithm of the chance of all paths that are in a state after so many
/// steps. `scores` are those of the states.
Value paths(Value scores, Value labels) {
  const Value start =
      shifted(expand(like(scores, 0), {1, labels->shape[0], 1}), 0, labels->shape[1] - 1, -INFINITY);
  return solvers::sum_paths(ops::concat({start, scores}, 0), ~equal(labels, shifted(labels, 2, -2, 0)));
}

struct States {
  explicit States(const Call& in) : scores(widen(in["scores"])) {
    const auto column = [&](int row) {
      return unsqueeze(squeeze(graph::slice(in["lengths"], 0, row, 1), {0}), {1});
    };
    const Value lengths = column(1);
    const Value targets = cast(in["targets"], DType::I32);
    durations = unsqueeze(column(0), {0});
    last = lengths * 2;
    numbers = in.iota({lengths->shape[0], in.size("longest") * 2 + 1}, 1, DType::I32);
    labels = expand(in.as("blank", DType::I32), numbers->shape);
    if (targets->count() != 0) {
      const Value is_label = equal(numbers & 1, 1) & less(numbers, last);
      const Value first =
          targets->rank() == 1 ? ops::scan(Reduction::Sum, lengths, 0) - lengths : like(lengths, 0);
      const Value at = where(is_label, first + numbers / 2, 0);
      labels = where(is_label, targets->rank() == 1 ? take(targets, at, 0) : gather_elements(targets, at, 1),
                     labels);
    }
    labels = graph::stored(from_start(labels));
    own = graph::stored(gather_elements(scores, over_time(labels), 2));
  }

  Value over_time(Value x) const {
    return expand(x, {scores->shape[0], numbers->shape[0], numbers->shape[1]});
  }

  Value scores;     // [time, batch, classes]
  Value durations;  // [1, batch, 1]
  Value last;       // [batch, 1]
  Value numbers;    // [batch, states]
  Value labels;     // [batch, states]
  Value own;        // [time, batch, states]
};

Argument loss(Call& in) {
  const States states(in);
  const Value all = paths(states.own, states.labels);
  const Value final =
      squeeze(gather_elements(all, expand(states.durations, {1, all->shape[1], all->shape[2]}), 0), {0});
  const Value ends = equal(states.numbers, states.last) | equal(states.numbers + 1, states.last);
  return Values{narrow(-squeeze(log_sum_exp(where(ends, final, -INFINITY), {1}), {1}), in["scores"]->dtype),
                narrow(move_axis(graph::slice(all, 0, 1, all->shape[0] - 1), 0, 1), in["scores"]->dtype)};
}

/// As PyTorch's, it takes the scores to come from a log-softmax.
Argument loss_backward(Call& in) {
  const States states(in);
  const Sym& steps = states.scores->shape[0];
  // Paths to the end are paths from the start, with time and the states reversed.
  const Value times = states.durations - 1 - in.iota({steps, 1, 1}, 0, DType::I32);
  const Value others = states.last - states.numbers;
  const Values reversed{relu(times), in.iota({states.last->shape[0], 1}, 0, DType::I32), relu(others)};
  const Value turned = paths(pick(states.own, reversed), gather_elements(states.labels, relu(others), 1));
  const Value backwards = pick(graph::slice(turned, 0, 1, steps), reversed);
  const Value losses = unsqueeze(widen(in["losses"]), {1});
  const Value shares = exp(move_axis(widen(in["forwards"]), 0, 1) + backwards - states.own + losses);
  const Value visits = scatter_elements(
      expand(like(shares, 0), states.scores->shape), states.over_time(states.labels),
      where(~less(others, 0) & less(abs(states.own), INFINITY), shares, 0), 2, Reduction::Sum);
  const Value counted = in.flag("zero_infinity") ? ~less(times, 0) & ~is_inf(losses) : ~less(times, 0);
  return narrow(where(counted, (exp(states.scores) - visits) * unsqueeze(widen(in["gradient"]), {1}), 0),
                in["scores"]->dtype);
}

}  // namespace

Table alignment_table() { return {{"treadle::ctc", loss}, {"treadle::ctc_backward", loss_backward}}; }

}  // namespace treadle::aten
