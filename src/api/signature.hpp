#pragma once

#include <treadle/treadle.hpp>

#include "frontends/onnx/importer.hpp"

namespace treadle {

/// The tensors of one call in the model's order, and the value that they give each named size.
struct Arguments {
  std::vector<Tensor> tensors;
  Sizes sizes;
};

/// Throws an InputError that names the first name, dtype, shape or device that does not fit.
Arguments match_inputs(const std::vector<onnx::DeclaredInput>& declared, const Tensors& given,
                       const DeviceInfo& device);

TensorInfo describe_tensor(const std::string& name, DType dtype, const Shape& shape);

}  // namespace treadle
