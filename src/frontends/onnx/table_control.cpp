// Branches and loops. Only the branch that is taken is built, and a loop is unrolled.
#include <algorithm>

#include "base/check.hpp"
#include "frontends/onnx/call.hpp"

namespace treadle::onnx {
namespace {

using namespace ops;

constexpr int64_t kMostIterations = 4096;

Value stack(const Values& slices, int64_t axis) {
  check<UnsupportedError>(!slices.empty(), "a loop that never runs cannot give a scanned output");
  Values parts;
  for (const Value x : slices) {
    check(is_tensor(x), "a scanned output must be a tensor");
    parts.push_back(unsqueeze(x, {axis}));
  }
  return ops::concat(parts, axis);
}

/// What a loop carries, and the slices that it has given for each of its other outputs.
struct Iterations {
  Iterations(const Call& in, Values first) : state(std::move(first)) {
    check(in.output_count() >= state.size(), "it carries {} values, but has {} outputs", state.size(),
          in.output_count());
    slices.resize(in.output_count() - state.size());
  }

  void add(std::span<const Value> results) {
    check<UnsupportedError>(++count <= kMostIterations, "it runs more than {} times", kMostIterations);
    check(results.size() >= state.size() + slices.size() && !std::ranges::contains(results, Value()),
          "its body gives too few outputs");
    std::ranges::copy(results.first(state.size()), state.begin());
    for (std::size_t i = 0; i < slices.size(); ++i) slices[i].push_back(results[state.size() + i]);
  }

  Values live() const {
    Values all = state;
    for (const Values& given : slices)
      all.append_range(std::span(given).last(std::min<std::size_t>(given.size(), 1)));
    return all;
  }

  Values state;
  std::vector<Values> slices;
  int64_t count = 0;
};

Outputs loop(const Call& in) {
  const int64_t trips = in.optional(0) ? in.one_constant(0) : std::numeric_limits<int64_t>::max();
  const Value yes = graph::full(in.graph, {}, Scalar::of_int(DType::Bool, 1));
  Iterations loop(in, in.inputs_from(2));
  for (Value going = in.optional(1) ? in[1] : yes; loop.count < trips && in.holds(going, loop.live());) {
    Values inputs{in.scalar(loop.count), yes};
    inputs.append_range(loop.state);
    const Values results = in.run("body", inputs);
    check(!results.empty() && results[0], "its body gives no condition");
    loop.add(std::span(results).subspan(1));
    if (in.optional(1)) going = results[0];
  }
  for (const Values& slices : loop.slices) loop.state.push_back(stack(slices, 0));
  return loop.state;
}

Values scan_over(const Call& in, const Values& given) {
  const int64_t carried = std::ssize(given) - in.integer("num_scan_inputs");
  const auto nth = [&](std::string_view name, std::size_t i) {
    const Integers values = in.integers(name);
    return i < values.size() ? values[i] : 0;
  };
  const Values scanned = {given.begin() + carried, given.end()};
  const auto axis_of = [&](std::size_t i) {
    return normalize_axis(nth("scan_input_axes", i), scanned[i]->rank());
  };
  const int64_t length = fixed(scanned[0]->shape[axis_of(0)]);
  Iterations loop(in, {given.begin(), given.begin() + carried});
  while (loop.count < length) {
    Values inputs = loop.state;
    for (std::size_t i = 0; i < scanned.size(); ++i) {
      same_size(in.graph, scanned[i]->shape[axis_of(i)], length, "the lengths of scanned inputs");
      const int64_t at = nth(in.opset() < 9 ? "directions" : "scan_input_directions", i) == 0
                             ? loop.count
                             : length - 1 - loop.count;
      inputs.push_back(squeeze(graph::slice(scanned[i], axis_of(i), at, 1), {axis_of(i)}));
    }
    loop.add(in.run("body", inputs));
  }
  for (std::size_t i = 0; i < loop.slices.size(); ++i) {
    if (nth("scan_output_directions", i) != 0) std::ranges::reverse(loop.slices[i]);
    loop.state.push_back(stack(loop.slices[i], nth("scan_output_axes", i)));
  }
  return loop.state;
}

/// In opset 8 each input has a batch axis first, and each row a length of its own.
Outputs scan_op(const Call& in) {
  const Values given = in.inputs_from(in.opset() < 9 ? 1 : 0);
  const int64_t scanned = in.integer("num_scan_inputs");
  check(scanned > 0 && scanned <= std::ssize(given), "num_scan_inputs does not fit its inputs");
  if (in.opset() >= 9) return scan_over(in, given);
  const std::size_t carried = given.size() - scanned;
  const Shape& shape = given.back()->shape;
  check(shape.size() >= 2, "shape {} lacks a batch or a length", shape_text(shape));
  const Integers lengths = in.optional(0) ? in.constants(0) : Integers();
  check(fixed(shape[0]) <= kMostIterations && (!in.optional(0) || shape[0] == std::ssize(lengths)),
        "the lengths do not fit a batch of {}", shape[0]);
  std::vector<Values> rows(in.output_count());
  for (int64_t row = 0; row < fixed(shape[0]); ++row) {
    Values own;
    for (const Value x : given) {
      const Value one = take(x, in.scalar(row), 0);
      own.push_back(own.size() < carried || lengths.empty() ? one : ops::slice(one, 0, 0, lengths[row], 1));
    }
    const Values results = scan_over(in, own);
    for (std::size_t i = 0; i < rows.size(); ++i) {
      check(is_tensor(results[i]), "its outputs must be tensors");
      Shape after(results[i]->rank());
      if (i >= carried) after[0] = shape[1] - results[i]->shape[0];
      rows[i].push_back(pad(results[i], Shape(after.size()), after, Padding::Constant, {}));
    }
  }
  Values outputs;
  for (const Values& parts : rows) outputs.push_back(stack(parts, 0));
  return outputs;
}

}  // namespace

Table control_table() {
  return {
      {"If", [](const Call& in) { return in.run(in.holds(in[0]) ? "then_branch" : "else_branch", {}); }},
      {"Loop", loop},
      {"Scan", scan_op},
  };
}

}  // namespace treadle::onnx
