// The SPIR-V for matrix hardware that the software device lacks, through spirv-val, which ./dev installs.
#include <gtest/gtest.h>

#include <cstdio>

#include "compile/compile.hpp"
#include "graph/primitives.hpp"
#include "ops/ops.hpp"

namespace treadle {
namespace {

bool is_valid(const std::string& code) {
  // NOLINTNEXTLINE(bugprone-command-processor): the command is fixed.
  std::FILE* pipe = popen("spirv-val --target-env vulkan1.3 -", "w");
  const bool written = std::fwrite(code.data(), 1, code.size(), pipe) == code.size();
  return pclose(pipe) == 0 && written;
}

graph::Values products(graph::Graph& graph, DType dtype) {
  const auto input = [&](const char* name, const Shape& shape) {
    return graph::input(graph, name, dtype, shape);
  };
  const graph::Value heads = input("heads", {2, 8, 512, 64});
  const ops::AttentionOptions options{
      .scale = 0.125, .causal = true, .dropout = 0.1, .key = graph::input(graph, "key", DType::I64, {})};
  const graph::Value attended = ops::attention(heads, heads, heads, options);
  const graph::Values gradients =
      ops::attention_gradients(input("gradient", heads->shape), heads, heads, heads, attended, options);
  return {ops::matmul(input("a", {1000, 768}), input("b", {768, 1001})), attended, gradients[0], gradients[1],
          gradients[2]};
}

class Matrices : public testing::TestWithParam<std::tuple<DType, int>> {};

TEST_P(Matrices, AreUsedAndValid) {
  const auto [dtype, subgroup] = GetParam();
  graph::Graph graph;
  for (const graph::Value result : products(graph, dtype))
    graph.outputs.push_back({std::to_string(graph.outputs.size()), result});
  const kernel::Capabilities capabilities{.target = kernel::Target::Spirv,
                                          .f16 = true,
                                          .int64 = true,
                                          .float_controls = true,
                                          .vulkan_memory_model = true,
                                          .subgroup = subgroup,
                                          .matrix = 16,
                                          .bf16 = true,
                                          .max_threads = 1024,
                                          .shared_bytes = 48 << 10,
                                          .max_bindings = 32};
  std::size_t with_matrices = 0;
  for (const plan::Kernel& kernel : compile(graph, capabilities, {}).kernels) {
    EXPECT_TRUE(is_valid(kernel.code)) << kernel.name;
    with_matrices += kernel.uses_matrices ? 1 : 0;
  }
  EXPECT_GE(with_matrices, graph.outputs.size());
}

INSTANTIATE_TEST_SUITE_P(Spirv, Matrices,
                         testing::Combine(testing::Values(DType::F16, DType::BF16), testing::Values(32, 64)));

}  // namespace
}  // namespace treadle
