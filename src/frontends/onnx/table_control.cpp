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
  for (const Value x : slices) parts.push_back(unsqueeze(x, {axis}));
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

  Values state;
  std::vector<Values> slices;
  int64_t count = 0;
};

Outputs loop(const Call& in) {
  const int64_t trips = in.optional(0) ? in.one_constant(0) : std::numeric_limits<int64_t>::max();
  const Value yes = graph::full(in.graph, {}, Scalar::of_int(DType::Bool, 1));
  Iterations loop(in, in.inputs_from(2));
  for (Value going = in.optional(1) ? in[1] : yes; loop.count < trips && in.holds(going);) {
    Values inputs{graph::symbols(in.graph, DType::I64, {}, {loop.count}), yes};
    inputs.append_range(loop.state);
    const Values results = in.run("body", inputs);
    check(!results.empty() && results[0], "its body gives no condition");
    loop.add(std::span(results).subspan(1));
    if (in.optional(1)) going = results[0];
  }
  for (const Values& slices : loop.slices) loop.state.push_back(stack(slices, 0));
  return loop.state;
}

Outputs scan_op(const Call& in) {
  check<UnsupportedError>(in.opset() >= 9, "the form of opset 8 is not supported");
  const int64_t carried = std::ssize(in.inputs) - in.integer("num_scan_inputs");
  check(carried >= 0 && carried < std::ssize(in.inputs), "num_scan_inputs does not fit its inputs");
  const auto nth = [&](std::string_view name, std::size_t i) {
    const Integers values = in.integers(name);
    return i < values.size() ? values[i] : 0;
  };
  const Values scanned = in.inputs_from(carried);
  const auto axis_of = [&](std::size_t i) {
    return normalize_axis(nth("scan_input_axes", i), scanned[i]->rank());
  };
  const int64_t length = in.settled(scanned[0]->shape[axis_of(0)]);
  Iterations loop(in, {in.inputs.begin(), in.inputs.begin() + carried});
  while (loop.count < length) {
    Values inputs = loop.state;
    for (std::size_t i = 0; i < scanned.size(); ++i) {
      same_size(in.graph, scanned[i]->shape[axis_of(i)], length, "the lengths of scanned inputs");
      const int64_t at = nth("scan_input_directions", i) == 0 ? loop.count : length - 1 - loop.count;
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

}  // namespace

Table control_table() {
  return {
      {"If", [](const Call& in) { return in.run(in.holds(in[0]) ? "then_branch" : "else_branch", {}); }},
      {"Loop", loop},
      {"Scan", scan_op},
  };
}

}  // namespace treadle::onnx
