// Sequences and optionals. They exist only while a graph is built: a sequence is a node that lists tensors,
// and an optional that has a value is that value.
#include <algorithm>

#include "base/check.hpp"
#include "frontends/onnx/call.hpp"

namespace treadle::onnx {
namespace {

using namespace ops;

constexpr int64_t kMostItems = 4096;
enum Marker : int { kSequence = std::numeric_limits<int>::min(), kNothing };  // NOLINT(performance-enum-size)

Value container(const Call& in, Marker marker, Values items) {
  check<UnsupportedError>(std::ssize(items) <= kMostItems, "a sequence may have at most {} tensors",
                          kMostItems);
  check(std::ranges::all_of(items, [](Value x) { return x && is_tensor(x); }),
        "a sequence must hold tensors");
  return in.graph.add({.kind = graph::Kind::Input,
                       .dtype = DType::Bool,
                       .shape{},
                       .inputs = std::move(items),
                       .number = marker});
}

bool is_marked(Value x, Marker marker) { return x->kind == graph::Kind::Input && x->number == marker; }

Values items_of(Value sequence) {
  check(is_marked(sequence, kSequence), "expected a sequence");
  return sequence->inputs;
}

Value tensor_input(const Call& in, std::size_t i) {
  check(is_tensor(in[i]), "input {} must be a tensor", i);
  return in[i];
}

/// Input `i` as a position below `end`, or else the last.
int64_t position(const Call& in, std::size_t i, int64_t end) {
  const int64_t count = std::ssize(items_of(in[0]));
  const int64_t given = in.optional(i) && tensor_input(in, i) ? in.one_constant(i) : end - 1;
  check<IndexError>(given >= -count && given < end, "position {} is out of range for a sequence of {}", given,
                    count);
  return given < 0 ? given + count : given;
}

Value insert(const Call& in) {
  Values items = items_of(in[0]);
  items.insert(items.begin() + position(in, 2, std::ssize(items) + 1), in[1]);
  return container(in, kSequence, items);
}

Value erase(const Call& in) {
  Values items = items_of(in[0]);
  items.erase(items.begin() + position(in, 1, std::ssize(items)));
  return container(in, kSequence, items);
}

Value split_to_sequence(const Call& in) {
  const Value x = tensor_input(in, 0);
  const int axis = normalize_axis(in.integer("axis", 0), x->rank());
  if (in.optional(1) && tensor_input(in, 1)->rank() > 0)
    return container(in, kSequence, split(x, axis, in.sizes(1)));
  const int64_t step = in.optional(1) ? in.one_constant(1) : 1;
  const int64_t length = fixed(x->shape[axis]);
  check(step > 0, "a part cannot have {} elements", step);
  Values items;
  for (int64_t start = 0; start < length && std::ssize(items) <= kMostItems;
       start += std::min(step, length)) {
    const Value part = graph::slice(x, axis, start, std::min(step, length - start));
    items.push_back(in.optional(1) || in.flag("keepdims", true) ? part : squeeze(part, {axis}));
  }
  return container(in, kSequence, items);
}

Value join_sequence(const Call& in) {
  Values items = items_of(in[0]);
  check(!items.empty(), "the sequence is empty");
  for (Value& x : items) x = in.flag("new_axis") ? unsqueeze(x, {in.integer("axis")}) : x;
  return ops::concat(items, in.integer("axis"));
}

Outputs map_sequence(const Call& in) {
  std::vector<Values> columns(in.output_count());
  const std::size_t count = items_of(in[0]).size();
  for (std::size_t i = 0; i < count; ++i) {
    Values given = in.inputs_from(0);
    for (Value& x : given) {
      check(is_tensor(x) || items_of(x).size() == count, "its sequences differ in length");
      if (!is_tensor(x)) x = x->inputs[i];
    }
    const Values results = in.run("body", given);
    check(results.size() >= columns.size(), "its body gives too few outputs");
    for (std::size_t j = 0; j < columns.size(); ++j) columns[j].push_back(results[j]);
  }
  Values outputs;
  for (const Values& items : columns) outputs.push_back(container(in, kSequence, items));
  return outputs;
}

bool has_element(const Call& in) { return in.optional(0) && !is_marked(in[0], kNothing); }

}  // namespace

bool is_tensor(Value x) { return !is_marked(x, kSequence) && !is_marked(x, kNothing); }

bool takes_containers(std::string_view op) {
  static const Table kOwn = sequence_table();
  return kOwn.contains(op) || op == "Identity" || op == "Loop";
}

Table sequence_table() {
  return {
      {"ConcatFromSequence", join_sequence},
      {"Optional", [](const Call& in) { return in.optional(0) ? in[0] : container(in, kNothing, {}); }},
      {"OptionalGetElement",
       [](const Call& in) {
         check(has_element(in), "the optional is empty");
         return in[0];
       }},
      {"OptionalHasElement",
       [](const Call& in) {
         return graph::full(in.graph, {}, Scalar::of_int(DType::Bool, has_element(in) ? 1 : 0));
       }},
      {"SequenceAt",
       [](const Call& in) { return items_of(in[0])[position(in, 1, std::ssize(in[0]->inputs))]; }},
      {"SequenceConstruct", [](const Call& in) { return container(in, kSequence, in.inputs); }},
      {"SequenceEmpty", [](const Call& in) { return container(in, kSequence, {}); }},
      {"SequenceErase", erase},
      {"SequenceInsert", insert},
      {"SequenceLength", [](const Call& in) { return in.scalar(std::ssize(items_of(in[0]))); }},
      {"SequenceMap", map_sequence},
      {"SplitToSequence", split_to_sequence},
  };
}

}  // namespace treadle::onnx
