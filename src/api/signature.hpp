#pragma once

#include <treadle/treadle.hpp>

#include "graph/declared.hpp"

namespace treadle {

/// The tensors of one call in the model's order, and the value that they give each named size.
struct Arguments {
  std::vector<Tensor> tensors;
  Sizes sizes;
};

/// Throws an InputError that names the first name, dtype, shape or device that does not fit.
Arguments match_inputs(const std::vector<Declared>& declared, const Tensors& given, const DeviceInfo& device);

/// Throws an InputError for a size that is outside its bounds.
void check_bounds(const std::map<std::string, Bounds>& bounds, const Sizes& sizes);

TensorInfo describe_tensor(const std::string& name, DType dtype, const Shape& shape);

}  // namespace treadle
