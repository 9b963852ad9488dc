#include "frontends/onnx/call.hpp"

#include <algorithm>

#include "base/check.hpp"
#include "graph/fold.hpp"

namespace treadle::onnx {

Value Call::operator[](std::size_t i) const {
  check(static_cast<bool>(optional(i)), "input {} is missing", i);
  return inputs[i];
}

Shape Call::sizes(std::size_t i) const {
  check(!is_float((*this)[i]->dtype), "input {} must hold integers, not {}", i, inputs[i]->dtype);
  auto values = graph::symbols_of(inputs[i]);
  if (!values)
    fail<UnsupportedError>("input {} decides a shape, and a shape that depends on data is not supported", i);
  return std::move(*values);
}

Integers Call::constants(std::size_t i) const {
  const Shape values = sizes(i);
  check<UnsupportedError>(is_static(values), "input {} must be a constant, not {}", i, shape_text(values));
  return constants_of(values);
}

double Call::number(std::size_t i) const {
  const auto value = graph::uniform_value((*this)[i]);
  if (!value) fail<UnsupportedError>("input {} must be one constant number", i);
  return value->as_float();
}

const onnx_AttributeProto* Call::attribute(std::string_view name) const {
  const auto all = repeated(onnx_NodeProto_attribute, node_);
  const auto found =
      std::ranges::find(all, name, [](const auto* one) { return text(onnx_AttributeProto_name(one)); });
  return found == all.end() ? nullptr : *found;
}

const onnx_AttributeProto* Call::required(std::string_view name) const {
  check(has(name), "the attribute '{}' is missing", name);
  return attribute(name);
}

int64_t Call::integer(std::string_view name) const { return onnx_AttributeProto_i(required(name)); }

double Call::real(std::string_view name, double otherwise) const {
  return has(name) ? onnx_AttributeProto_f(attribute(name)) : otherwise;
}

Integers Call::integers(std::string_view name, const Integers& otherwise) const {
  if (!has(name)) return otherwise;
  const auto values = repeated(onnx_AttributeProto_ints, attribute(name));
  return {values.begin(), values.end()};
}

std::span<const float> Call::reals(std::string_view name) const {
  return repeated(onnx_AttributeProto_floats, required(name));
}

Value Call::tensor(std::string_view name) const {
  check(onnx_AttributeProto_has_t(required(name)), "the attribute '{}' is not a tensor", name);
  return file_.constant(graph, onnx_AttributeProto_t(attribute(name)));
}

std::size_t Call::choice(std::string_view name, std::initializer_list<std::string_view> choices) const {
  if (!has(name)) return 0;
  const std::string_view value = text(onnx_AttributeProto_s(attribute(name)));
  const auto* found = std::ranges::find(choices, value);
  check<UnsupportedError>(found != choices.end(), "{}='{}' is not supported; it may be {}", name, value,
                          join(choices));
  return found - choices.begin();
}

Integers Call::attribute_or_input(std::string_view name, std::size_t i) const {
  return optional(i) ? constants(i) : integers(name);
}

}  // namespace treadle::onnx
