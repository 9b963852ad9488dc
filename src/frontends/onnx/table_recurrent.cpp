// Recurrent layers, unrolled over the sequence. The inputs' products are taken for all steps at once.
#include "base/check.hpp"
#include "frontends/onnx/call.hpp"

namespace treadle::onnx {
namespace {

using namespace ops;

/// One direction of a layer.
struct Direction {
  const Call& in;
  int number;
  Value recurrence{};  // [gates * hidden, hidden]
  Value bias{};

  Value own(std::size_t input) const { return squeeze(ops::slice(in[input], 0, number, number + 1, 1), {0}); }
  Sym hidden() const { return recurrence->shape[1]; }
  Value gate(Value all, int i) const { return ops::slice(all, -1, hidden() * i, hidden() * (i + 1), 1); }
  Value recur(Value h, int first, int end) const {
    const auto rows = [&](Value x) { return ops::slice(x, 0, hidden() * first, hidden() * end, 1); };
    return matmul(h, swap_last_axes(rows(recurrence))) + rows(bias);
  }

  /// `defaults` are the names of a direction's activations.
  Value activate(std::initializer_list<std::string_view> defaults, std::size_t i, Value x,
                 bool clips = true) const {
    const std::vector<std::string_view> given = in.texts("activations");
    const std::size_t at = number * defaults.size() + i;
    if (clips && in.has("clip")) x = clip(x, like(x, -in.real("clip", 0)), like(x, in.real("clip", 0)));
    if (at >= given.size()) return named_activation(defaults.begin()[i], x, {});
    // Each activation takes as many alphas and betas as it has, in order.
    std::array<std::size_t, 2> taken{};
    Value result;
    for (const std::string_view name : std::span(given).first(at + 1)) {
      std::size_t which = 0;
      result = named_activation(name, x, [&](double otherwise) {
        const std::string_view list = which == 0 ? "activation_alpha" : "activation_beta";
        const std::size_t next = taken[which++]++;
        return in.has(list) && next < in.reals(list).size() ? in.reals(list)[next] : otherwise;
      });
    }
    return result;
  }
};

/// From a step's input product and the state, to the next state. The hidden state is first.
using Cell = Values (*)(const Direction&, Value x, const Values& state);

Values plain_cell(const Direction& d, Value x, const Values& state) {
  return {d.activate({"Tanh"}, 0, x + d.recur(state[0], 0, 1))};
}

Values gated_cell(const Direction& d, Value x, const Values& state) {
  const auto activate = [&](std::size_t i, Value v) { return d.activate({"Sigmoid", "Tanh"}, i, v); };
  const Value h = state[0];
  const Value both = d.recur(h, 0, 2);
  const Value update = activate(0, d.gate(x, 0) + d.gate(both, 0));
  const Value reset = activate(0, d.gate(x, 1) + d.gate(both, 1));
  const Value fresh =
      activate(1, d.gate(x, 2) + (d.in.flag("linear_before_reset") ? reset * d.recur(h, 2, 3)
                                                                   : d.recur(reset * h, 2, 3)));
  return {(1 - update) * fresh + update * h};
}

Values long_short_cell(const Direction& d, Value x, const Values& state) {
  const auto activate = [&](std::size_t i, Value v) {
    return d.activate({"Sigmoid", "Tanh", "Tanh"}, i, v, i < 2);
  };
  const Value all = x + d.recur(state[0], 0, 4);
  const auto gate = [&](int i, Value cell) {
    return activate(0, d.in.optional(7) ? d.gate(all, i) + d.gate(d.own(7), i) * cell : d.gate(all, i));
  };
  const Value input = gate(0, state[1]);
  const Value cell = (d.in.flag("input_forget") ? 1 - input : gate(2, state[1])) * state[1] +
                     input * activate(1, d.gate(all, 3));
  return {gate(1, cell) * activate(2, cell), cell};
}

/// Gives [length, batch, hidden], and then each last state.
Values unroll(Direction d, bool backwards, Cell cell, int states) {
  constexpr int64_t kMostSteps = 4096;
  const Call& in = d.in;
  const auto time_first = [&](Value x) { return in.flag("layout") ? transpose(x, {1, 0, 2}) : x; };
  d.recurrence = d.own(2);
  const Sym width = d.recurrence->shape[0];
  const Value biases = in.optional(3) ? d.own(3) : expand(like(in[0], 0), {width * 2});
  d.bias = ops::slice(biases, 0, width, width * 2, 1);
  const Value xs = matmul(time_first(in[0]), swap_last_axes(d.own(1))) + ops::slice(biases, 0, 0, width, 1);

  Values state;
  for (int i = 0; i < states; ++i) {
    state.push_back(in.optional(5 + i)
                        ? squeeze(ops::slice(time_first(in[5 + i]), 0, d.number, d.number + 1, 1), {0})
                        : expand(like(xs, 0), {xs->shape[1], d.hidden()}));
  }
  const int64_t length = fixed(xs->shape[0]);
  check<UnsupportedError>(length > 0 && length <= kMostSteps, "a sequence must have 1 to {} steps, not {}",
                          kMostSteps, length);
  Values outputs(length);
  for (int64_t step = 0; step < length; ++step) {
    const int64_t t = backwards ? length - 1 - step : step;
    Values next = cell(d, squeeze(graph::slice(xs, 0, t, 1), {0}), state);
    const Value inside = in.optional(4) ? less(static_cast<double>(t), unsqueeze(in[4], {1})) : Value();
    outputs[t] = unsqueeze(inside ? where(inside, next[0], 0) : next[0], {0});
    for (int i = 0; i < states; ++i) state[i] = inside ? where(inside, next[i], state[i]) : next[i];
  }
  state.insert(state.begin(), ops::concat(outputs, 0));
  return state;
}

auto layer(Cell cell, int states) {
  return [cell, states](const Call& in) {
    for (const std::size_t i : {0, 1, 2}) in.ranked(i, 3);
    const std::size_t direction = in.choice("direction", {"forward", "reverse", "bidirectional"});
    std::vector<Values> parts(states + 1);
    for (int number = 0; number < (direction == 2 ? 2 : 1); ++number) {
      const Values results = unroll({in, number}, direction == 1 || number == 1, cell, states);
      for (int i = 0; i <= states; ++i) parts[i].push_back(unsqueeze(results[i], {-3}));
    }
    Values outputs;
    for (const Values& directions : parts) {
      const Value x = ops::concat(directions, -3);
      outputs.push_back(in.flag("layout") ? move_axis(x, x->rank() - 2, 0) : x);
    }
    return outputs;
  };
}

}  // namespace

Table recurrent_table() {
  return {
      {"GRU", layer(gated_cell, 1)},
      {"LSTM", layer(long_short_cell, 2)},
      {"RNN", layer(plain_cell, 1)},
  };
}

}  // namespace treadle::onnx
