#include "api/signature.hpp"

#include <algorithm>

#include "base/check.hpp"
#include "base/scalar.hpp"

namespace treadle {
namespace {

/// Only what keeps every value: a wider float, or integers that fit.
Tensor with_dtype_of(const Declared& input, const Tensor& given) {
  const DType from = given.dtype();
  const DType to = input.dtype;
  if (from == to) return given;
  const auto refuse = [&](std::string_view reason) {
    fail("input '{}' must be {}, not {}{}", input.name, to, from, reason);
  };
  if (given.device() != nullptr || is_float(from) != is_float(to)) refuse("");
  if (is_float(from) && size_of(from) >= size_of(to)) refuse("; that would round it, so convert it first");
  const Tensor result(to, given.shape());
  const std::byte* source = given.bytes().data();
  const std::span target = result.bytes();
  for (std::size_t at = 0; at < target.size(); at += size_of(to), source += size_of(from)) {
    const Scalar value = Scalar::load(from, source);
    const Scalar converted = evaluate(Fn::Cast, to, {&value, 1});
    if (!is_float(to) && converted.as_int() != value.as_int()) refuse(format(", and cannot hold {}", value));
    converted.store(&target[at]);
  }
  return result;
}

}  // namespace

Arguments match_inputs(const std::vector<Declared>& declared, const Tensors& given,
                       const DeviceInfo& device) {
  const auto names = [&] {
    return join(declared, ", ", [](const auto& input) { return format("'{}'", input.name); });
  };
  for (const auto& [name, tensor] : given) {
    if (!std::ranges::contains(declared, name, &Declared::name))
      fail("the model has no input '{}'; its inputs are {}", name, names());
  }
  Arguments arguments;
  for (const Declared& input : declared) {
    const auto found = given.find(input.name);
    if (found == given.end()) fail("input '{}' is missing; the model's inputs are {}", input.name, names());
    const Tensor& tensor = arguments.tensors.emplace_back(with_dtype_of(input, found->second));
    if (tensor.device() != nullptr && tensor.device() != &device)
      fail("input '{}' is on {}, but the model is on {}", input.name, tensor.device()->id, device.id);
    const auto mismatch = [&](const std::string& detail) {
      fail("input '{}' must have shape {}, not {}{}", input.name, shape_text(input.shape),
           shape_text(tensor.shape()), detail);
    };
    if (tensor.shape().size() != input.shape.size()) mismatch("");
    for (std::size_t axis = 0; axis < input.shape.size(); ++axis) {
      const Sym& extent = input.shape[axis];
      const int64_t size = tensor.shape()[axis];
      const int64_t expected = extent.is_constant()
                                   ? extent.constant()
                                   : arguments.sizes.try_emplace(extent.atom()->name, size).first->second;
      if (size != expected)
        mismatch(extent.is_constant() ? "" : format(", since {} is already {}", extent, expected));
    }
  }
  return arguments;
}

void check_bounds(const std::map<std::string, Bounds>& bounds, const Sizes& sizes) {
  for (const auto& [name, size] : sizes) {
    const auto found = bounds.find(name);
    if (found == bounds.end()) continue;
    const auto [least, most] = found->second;
    check(size >= least && size <= most, "the size '{}' must be from {} to {}, not {}", name, least, most,
          size);
  }
}

TensorInfo describe_tensor(const std::string& name, DType dtype, const Shape& shape) {
  TensorInfo info{name, dtype, {}};
  for (const Sym& extent : shape)
    info.shape.push_back(extent.is_constant() ? Dimension{extent.constant(), ""}
                                              : Dimension{-1, to_string(extent)});
  return info;
}

}  // namespace treadle
