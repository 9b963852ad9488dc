// Writes ONNX Runtime's graphs as ONNX, for Treadle's importer. Two such messages, end to end, are one model.
#pragma once

#include <onnxruntime_cxx_api.h>

#include <treadle/treadle.hpp>

namespace treadle::ort {

struct Input {
  std::string name;
  ONNXTensorElementDataType type;
  std::vector<Dimension> shape;
};

/// All but the inputs. Each constant goes into `external_data`.
std::string write_body(Ort::ConstGraph graph, Tensors& external_data);
std::string write_inputs(const std::vector<Input>& inputs);

}  // namespace treadle::ort
