#include "frontends/onnx/call.hpp"

#include <algorithm>
#include <ranges>

#include "base/check.hpp"
#include "frontends/onnx/scope.hpp"
#include "graph/fold.hpp"

namespace treadle::onnx {
namespace {

constexpr int64_t kLargest = int64_t{1} << 31;

int64_t in_range(int64_t value, std::string_view name) {
  check(value >= -kLargest && value <= kLargest, "the attribute '{}' is out of range: {}", name, value);
  return value;
}

Shape integers_in(Value x) {
  check(!is_float(x->dtype), "expected integers, not {}", x->dtype);
  auto values = graph::symbols_of(x);
  if (!values)
    fail<UnsupportedError>("a tensor of shape {} is too large to decide a shape", shape_text(x->shape));
  return std::move(*values);
}

}  // namespace

Call::Call(Scope& scope, const onnx_NodeProto* node, Values inputs)
    : graph(scope.graph), inputs(std::move(inputs)), scope_(scope), node_(node) {}

int64_t Call::opset() const { return scope_.opset; }

Value Call::operator[](std::size_t i) const {
  check(static_cast<bool>(optional(i)), "input {} is missing", i);
  return inputs[i];
}

Values Call::inputs_from(std::size_t i) const {
  Values values;
  while (i < inputs.size()) values.push_back((*this)[i++]);
  return values;
}

Value Call::ranked(std::size_t i, int rank) const {
  check((*this)[i]->rank() == rank, "input {} must have {} axes, not shape {}", i, rank,
        shape_text(inputs[i]->shape));
  return inputs[i];
}

Shape Call::sizes_of(Value x, const Values& live) const { return integers_in(scope_.known({x, true, live})); }

Integers Call::exactly(Value x, const Values& live) const {
  return constants_of(integers_in(scope_.known({x, false, live})));
}

Integers Call::constants(std::size_t i) const {
  Integers values = exactly((*this)[i], {});
  for (int64_t& value : values) value = std::clamp(value, -kLargest, kLargest);
  return values;
}

Value Call::fixed_point(Value start, const std::function<Value(Value)>& step, Values live) const {
  const auto any = [](Value x) {
    return ops::reduce(ops::Reduction::Max, x, ops::axes_between(0, x->rank()));
  };
  const Value before = live.emplace_back(graph::stored(step(start)));
  scope_.known({any(before), false, live});
  const Value after = live.emplace_back(graph::stored(step(before)));
  if (after != before) scope_.known({any(ops::apply(Fn::Xor, {before, after})), false, live, before, after});
  return after;
}

Value Call::random_key() const {
  // Dropout's is an integer, and the others' a float.
  return scope_.random_key(
      has("seed")
          ? std::optional(real("seed", 0) + static_cast<double>(onnx_AttributeProto_i(attribute("seed"))))
          : std::nullopt);
}

Values Call::as(const std::string& op, Values given) const {
  return scope_.build(op, "", Call(scope_, node_, std::move(given)));
}

int64_t Call::one_constant(std::size_t i) const {
  const Integers values = constants(i);
  check(values.size() == 1, "input {} must have one element, not {}", i, values.size());
  return values[0];
}

bool Call::holds(Value condition, const Values& live) const {
  const Integers values = exactly(condition, live);
  check(values.size() == 1, "a condition must have one element, not {}", values.size());
  return values[0] != 0;
}

std::vector<double> Call::numbers(std::size_t i) const {
  if (!is_float((*this)[i]->dtype)) return {std::from_range, exactly(inputs[i], {})};
  const Value x = graph::materialize(scope_.known({inputs[i]}));
  std::vector<double> values;
  for (std::size_t at = 0; at < x->data.size(); at += size_of(x->dtype))
    values.push_back(Scalar::load(x->dtype, x->data.data() + at).as_float());
  return values;
}

double Call::number(std::size_t i) const {
  const std::vector<double> values = numbers(i);
  check(values.size() == 1, "input {} must have one element, not {}", i, values.size());
  return values[0];
}

const onnx_AttributeProto* Call::attribute(std::string_view name) const {
  for (const auto all : {repeated(onnx_NodeProto_attribute, node_), defaults_}) {
    const auto found = std::ranges::find(
        all, name, [](const auto* one) { return onnx::text(onnx_AttributeProto_name(one)); });
    if (found == all.end()) continue;
    const std::string_view passed = onnx::text(onnx_AttributeProto_ref_attr_name(*found));
    if (passed.empty()) return *found;
    if (const auto* given = scope_.caller() != nullptr ? scope_.caller()->attribute(passed) : nullptr)
      return given;
  }
  return nullptr;
}

Call Call::with_defaults(std::span<const onnx_AttributeProto* const> defaults) const {
  Call call = *this;
  call.defaults_ = defaults;
  return call;
}

std::string_view Call::text(std::string_view name) const {
  return has(name) ? onnx::text(onnx_AttributeProto_s(attribute(name))) : "";
}

std::vector<std::string_view> Call::texts(std::string_view name) const {
  if (!has(name)) return {};
  return {std::from_range,
          repeated(onnx_AttributeProto_strings, attribute(name)) | std::views::transform(onnx::text)};
}

Values Call::run(std::string_view name, const Values& given) const {
  check(onnx_AttributeProto_has_g(required(name)), "the attribute '{}' is not a graph", name);
  return scope_.run_nested(onnx_AttributeProto_g(attribute(name)), given);
}

const onnx_AttributeProto* Call::required(std::string_view name) const {
  check(has(name), "the attribute '{}' is missing", name);
  return attribute(name);
}

int64_t Call::integer(std::string_view name) const {
  return in_range(onnx_AttributeProto_i(required(name)), name);
}

Integers Call::wide_integers(std::string_view name) const {
  if (!has(name)) return {};
  if (onnx_AttributeProto_has_i(attribute(name))) return {onnx_AttributeProto_i(attribute(name))};
  return {std::from_range, repeated(onnx_AttributeProto_ints, attribute(name))};
}

double Call::real(std::string_view name, double otherwise) const {
  return has(name) ? onnx_AttributeProto_f(attribute(name)) : otherwise;
}

Integers Call::integers(std::string_view name, const Integers& otherwise) const {
  if (!has(name)) return otherwise;
  const Integers values = wide_integers(name);
  for (const int64_t value : values) in_range(value, name);
  return values;
}

std::span<const float> Call::reals(std::string_view name) const {
  return repeated(onnx_AttributeProto_floats, required(name));
}

Value Call::tensor(std::string_view name) const {
  check(onnx_AttributeProto_has_t(required(name)), "the attribute '{}' is not a tensor", name);
  return scope_.file.constant(graph, onnx_AttributeProto_t(attribute(name)));
}

std::size_t Call::choice(std::string_view name, std::initializer_list<std::string_view> choices) const {
  if (!has(name)) return 0;
  const std::string_view value = text(name);
  const auto* found = std::ranges::find(choices, value);
  check<UnsupportedError>(found != choices.end(), "{}='{}' is not supported; it may be {}", name, value,
                          join(choices));
  return found - choices.begin();
}

Integers Call::attribute_or_input(std::string_view name, std::size_t i) const {
  return optional(i) ? constants(i) : integers(name);
}

void refuse(const Call& in, std::initializer_list<std::pair<std::size_t, std::string_view>> inputs) {
  for (const auto& [i, name] : inputs)
    check<UnsupportedError>(!in.optional(i), "the input {} is not supported", name);
}

}  // namespace treadle::onnx
