// One step of an LSTM or a GRU after its products, with the gradients. Gates lie side by side in a row.
#include "frontends/aten/call.hpp"

namespace treadle::aten {
namespace {

using namespace ops;

Values parts(Value x, int count) { return split(widen(x), 1, Shape(count, x->shape.back() / count)); }

Value biased(const Call& in, Key sums, Key bias) {
  check(in[sums]->rank() == 2, "gates must be a matrix, not of shape {}", shape_text(in[sums]->shape));
  return in.has(bias) ? widen(in[sums]) + widen(in[bias]) : widen(in[sums]);
}

Value from_input(const Call& in) { return biased(in, "input_gates", "input_bias"); }
Value from_hidden(const Call& in) { return biased(in, "hidden_gates", "hidden_bias"); }

Value joined(Values all, DType dtype) {
  for (Value& x : all) x = narrow(x, dtype);
  return ops::concat(all, 1);
}

Value of_bias(const Call& in, Value of_gates) {
  return in.flag("has_bias") ? squeeze(ops::reduce(Reduction::Sum, of_gates, {0}), {0}) : Value();
}

Value sigmoid_slope(Value y) { return y * (1 - y); }

Values lstm(const Call& in) {
  const Value sums = from_input(in) + from_hidden(in);
  const Value gate =
      graph::positions(in.graph, DType::I32, sums->shape, axes_of(sums->shape)[1] / (sums->shape[1] / 4));
  const Value all = graph::stored(where(equal(gate, 2), tanh(sums), sigmoid(sums)));
  const Values gates = parts(all, 4);
  const auto [enter, keep, fresh, show] = std::tie(gates[0], gates[1], gates[2], gates[3]);
  const Value cell = keep * widen(in["cx"]) + enter * fresh;
  const DType dtype = in[0]->dtype;
  return {narrow(show * tanh(cell), dtype), narrow(cell, dtype), narrow(all, dtype)};
}

Values lstm_backward(const Call& in) {
  const Values saved = parts(in["workspace"], 4);
  const auto [enter, keep, fresh, show] = std::tie(saved[0], saved[1], saved[2], saved[3]);
  const auto given = [&](Key key) { return in.has(key) ? widen(in[key]) : like(show, 0); };
  const Value shown = tanh(widen(in["cy"]));
  const Value of_cell = given("grad_cy") + given("grad_hy") * show * (1 - shown * shown);
  const DType dtype = in["cx"]->dtype;
  const Value of_gates =
      joined({of_cell * fresh * sigmoid_slope(enter), of_cell * widen(in["cx"]) * sigmoid_slope(keep),
              of_cell * enter * (1 - fresh * fresh), given("grad_hy") * shown * sigmoid_slope(show)},
             dtype);
  return {of_gates, narrow(of_cell * keep, dtype), of_bias(in, of_gates)};
}

Values gru(const Call& in) {
  const Values x = parts(from_input(in), 3);
  const Values h = parts(from_hidden(in), 3);
  const Value before = widen(in["hx"]);
  const Value reset = sigmoid(x[0] + h[0]);
  const Value keep = sigmoid(x[1] + h[1]);
  const Value fresh = tanh(x[2] + reset * h[2]);
  const DType dtype = in[0]->dtype;
  return {narrow(fresh + keep * (before - fresh), dtype), joined({reset, keep, fresh, before, h[2]}, dtype)};
}

Values gru_backward(const Call& in) {
  const Values saved = parts(in["workspace"], 5);
  const auto [reset, keep, fresh, before, recalled] =
      std::tie(saved[0], saved[1], saved[2], saved[3], saved[4]);
  const Value g = widen(in[0]);
  const Value of_fresh = g * (1 - keep) * (1 - fresh * fresh);
  const Value of_reset = of_fresh * recalled * sigmoid_slope(reset);
  const Value of_keep = g * (before - fresh) * sigmoid_slope(keep);
  const DType dtype = in[0]->dtype;
  const Value of_input = joined({of_reset, of_keep, of_fresh}, dtype);
  const Value of_hidden = joined({of_reset, of_keep, of_fresh * reset}, dtype);
  return {of_input, of_hidden, narrow(g * keep, dtype), of_bias(in, of_input), of_bias(in, of_hidden)};
}

}  // namespace

Table cell_table() {
  return {{"_thnn_fused_gru_cell", gru},
          {"_thnn_fused_gru_cell_backward", gru_backward},
          {"_thnn_fused_lstm_cell", lstm},
          {"_thnn_fused_lstm_cell_backward_impl", lstm_backward}};
}

}  // namespace treadle::aten
