#include "api/signature.hpp"

#include <algorithm>

#include "base/check.hpp"

namespace treadle {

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
    const Tensor& tensor = arguments.tensors.emplace_back(found->second);
    check(tensor.dtype() == input.dtype, "input '{}' must be {}, not {}", input.name, input.dtype,
          tensor.dtype());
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
