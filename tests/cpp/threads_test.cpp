#include <gtest/gtest.h>

#include <algorithm>
#include <future>
#include <treadle/treadle.hpp>

namespace {

using namespace treadle;

constexpr int kThreads = 8;

Model load(const DeviceInfo& device) {
  return Model::load(TREADLE_TEST_FILES "/version_1.treadle", {.driver = device.id});
}

/// The model's state adds up what each run brings.
float total_after_run(const Model& model, std::int64_t count) {
  std::vector<std::int64_t> ids(count, 1);
  return model.run({{"ids", Tensor(DType::I64, {count}, ids.data())}}).at("total").elements<float>()[0];
}

template <class Body>
std::vector<float> on_each_thread(const Body& body) {
  std::vector<std::future<float>> results;
  for (int i = 0; i < kThreads; ++i) results.push_back(std::async(std::launch::async, body));
  std::vector<float> values;
  for (auto& result : results) values.push_back(result.get());
  return values;
}

TEST(Threads, TakeTurnsOnOneModel) {
  for (const DeviceInfo& device : devices()) {
    const Model model = load(device);
    std::vector<float> in_turn;
    for (int i = 0; i < kThreads; ++i) in_turn.push_back(total_after_run(model, 1));
    model.reset();
    EXPECT_TRUE(
        std::ranges::is_permutation(on_each_thread([&] { return total_after_run(model, 1); }), in_turn));
  }
}

TEST(Threads, LoadAndRunTheirOwnModels) {
  for (const DeviceInfo& device : devices()) {
    const auto body = [&] { return total_after_run(load(device), 2); };
    const std::vector<float> together = on_each_thread(body);
    EXPECT_EQ(together, std::vector(kThreads, body()));
  }
}

}  // namespace
