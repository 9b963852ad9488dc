#include <gtest/gtest.h>
#include <treadle/treadle.h>

#include <cmath>
#include <utility>

#include "base/bytes.hpp"

namespace {

class CApi : public testing::Test {
 protected:
  void SetUp() override {
    const treadle::Bytes file = treadle::read_file(TREADLE_TEST_FILES "/version_1.treadle");
    ASSERT_EQ(treadle_model_parse(file.data(), file.size(), nullptr, &model), TREADLE_OK)
        << treadle_last_error();
  }
  void TearDown() override {
    treadle_model_free(model);
    treadle_result_free(result);
  }

  treadle_status run(const treadle_tensor& input) {
    treadle_result_free(result);
    return treadle_model_run(model, &input, 1, &result);
  }
  float total() const { return *static_cast<const float*>(treadle_result_outputs(result, nullptr)[1].data); }

  treadle_model* model = nullptr;
  treadle_result* result = nullptr;
  std::int64_t one = 1;
  treadle_tensor ids{"ids", TREADLE_INT64, 1, &one, &one, sizeof(one)};
};

TEST_F(CApi, DescribesAModel) {
  std::size_t count = 0;
  const treadle_tensor* outputs = treadle_model_outputs(model, &count);
  ASSERT_EQ(count, 2U);
  EXPECT_STREQ(outputs[0].name, "scores");
  EXPECT_EQ(outputs[0].dtype, TREADLE_FLOAT32);
  EXPECT_EQ(std::vector(outputs[0].shape, outputs[0].shape + outputs[0].rank),
            (std::vector<std::int64_t>{-1, 6}));
  EXPECT_STRNE(treadle_model_device(model), "");
}

TEST_F(CApi, KeepsStateUntilItIsReset) {
  for (const float times : {2.0F, 4.0F}) {
    ASSERT_EQ(run(ids), TREADLE_OK);
    EXPECT_NEAR(total(), times * std::sin(8.0F), 1e-5);
  }
  ASSERT_EQ(treadle_model_reset(model), TREADLE_OK);
  ASSERT_EQ(run(ids), TREADLE_OK);
  treadle_model_free(std::exchange(model, nullptr));
  EXPECT_NEAR(total(), 2 * std::sin(8.0F), 1e-5);
}

TEST_F(CApi, NamesEachFailure) {
  const auto expect = [&](const treadle_tensor& input, treadle_status status, std::string_view cause) {
    EXPECT_EQ(run(input), status);
    EXPECT_EQ(result, nullptr);
    EXPECT_TRUE(std::string_view(treadle_last_error()).contains(cause)) << treadle_last_error();
  };
  const std::int64_t six = 6;
  expect({"ids", TREADLE_INT64, 1, &one, &six, 8}, TREADLE_INDEX_ERROR, "out of range");
  expect({"ids", TREADLE_FLOAT64, 1, &one, &one, 8}, TREADLE_INPUT_ERROR, "must be int64");
  expect({"ids", TREADLE_INT64, 1, &one, nullptr, 8}, TREADLE_INPUT_ERROR, "input 'ids': the data is null");
  expect({}, TREADLE_INPUT_ERROR, "name is null");
  treadle_model* other = model;
  EXPECT_EQ(treadle_model_load(nullptr, nullptr, &other), TREADLE_INPUT_ERROR);
  EXPECT_EQ(other, nullptr);
  EXPECT_EQ(treadle_model_load(TREADLE_TEST_FILES "/version_1.treadle", "vulkan:99", &other),
            TREADLE_DEVICE_ERROR);
}

}  // namespace
