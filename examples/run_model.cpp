// Runs a model that has one float32 input, on ones, and prints the sum of each output.
#include <algorithm>
#include <iostream>
#include <numeric>
#include <treadle/treadle.hpp>

int main(int argc, char** argv) try {
  const treadle::Model model = treadle::Model::load(argc > 1 ? argv[1] : "model.onnx");
  const treadle::TensorInfo& input = model.inputs().at(0);

  std::vector<std::int64_t> shape(input.shape.size());
  std::ranges::transform(input.shape, shape.begin(),
                         [](const auto& axis) { return axis.size < 0 ? 1 : axis.size; });
  const treadle::Tensor ones(treadle::DType::F32, shape);
  std::ranges::fill(ones.elements<float>(), 1.0F);

  for (const auto& [name, tensor] : model.run({{input.name, ones}})) {
    const std::span<float> values = tensor.elements<float>();
    std::cout << name << ' ' << std::accumulate(values.begin(), values.end(), 0.0) << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
