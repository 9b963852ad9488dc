#pragma once

#include <mutex>

#include "writer.hpp"

namespace treadle::ort {

/// One fused graph of ONNX Runtime's, as a Treadle model.
class Session {
 public:
  Session(Ort::ConstGraph graph, Ort::ConstNode fused, Options options);

  void run(Ort::KernelContext context);

 private:
  Model compile(const std::vector<Input>& inputs) const;
  Model model_for(const std::vector<Input>& given);

  Options options_;
  Tensors weights_;
  std::string body_;
  std::vector<Input> inputs_;
  std::vector<std::string> outputs_;
  std::optional<Model> as_declared_;
  std::mutex mutex_;
  /// ONNX Runtime allows inputs of unknown rank, and different sizes under one name. These serve them.
  std::map<std::vector<std::size_t>, Model> by_ranks_;
};

}  // namespace treadle::ort
