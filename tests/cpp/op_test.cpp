#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <treadle/error.hpp>
#include <treadle/op.hpp>

namespace {

using namespace treadle;
using testing::ElementsAre;

Tensor floats(std::vector<std::int64_t> shape, const std::vector<float>& values) {
  const Tensor x(DType::F32, std::move(shape));
  std::ranges::copy(values, x.elements<float>().begin());
  return x;
}

auto is_near(const std::vector<float>& values) {
  return testing::Pointwise(testing::FloatNear(1e-5), values);
}

TEST(Op, SortsAndCounts) {
  const Tensor x = floats({4}, {3, 9, 1, 3});
  const Op sort("sort", {"self", "dim", "descending"});
  const std::vector<Tensor> sorted = sort({x, -1, true});
  EXPECT_THAT(sorted.at(0).elements<float>(), ElementsAre(9, 3, 3, 1));
  EXPECT_THAT(sorted.at(1).elements<std::int64_t>(), ElementsAre(1, 0, 3, 2));
  EXPECT_TRUE(sort({floats({0}, {}), 0, false}).at(0).bytes().empty());
  EXPECT_THAT(Op("histc", {"self", "bins", "min", "max"})({x, 2, 0.0, 10.0}).at(0).elements<float>(),
              ElementsAre(3, 1));
}

TEST(Op, GivesMatricesByRows) {
  const auto results = Op("linalg_inv_ex", {"A"})({floats({2, 2}, {1, 2, 0, 4})});
  EXPECT_THAT(results.at(0).elements<float>(), is_near({1, -0.5, 0, 0.25}));
}

TEST(Op, TakesAndGivesComplexNumbers) {
  const Op transform("_fft_c2c", {"self", "dim", "normalization", "forward"});
  const Tensor spectrum = transform({Op::Complex{floats({4, 2}, {0, 0, 1, 0, 0, 0, 0, 0})},
                                     std::vector<std::int64_t>{0}, 0, true})
                              .at(0);
  EXPECT_THAT(spectrum.shape(), ElementsAre(4, 2));
  EXPECT_THAT(spectrum.elements<float>(), is_near({1, 0, 0, -1, -1, 0, 0, 1}));
}

TEST(Op, NamesWhatIsWrong) {
  using testing::HasSubstr;
  using testing::ThrowsMessage;
  const Tensor x = floats({2}, {1, 2});
  EXPECT_THAT([] { Op("shuffle", {"self"}); }, ThrowsMessage<UnsupportedError>(HasSubstr("'shuffle'")));
  EXPECT_THAT([&] { Op("mm", {"self", "mat2"})({x}); },
              ThrowsMessage<InputError>(HasSubstr("2 arguments, not 1")));
  EXPECT_THAT([&] { Op("mm", {"self"})({x}); }, ThrowsMessage<Error>(HasSubstr("aten::mm")));
  EXPECT_THAT([&] { Op("cumsum", {"self"})({x}); }, ThrowsMessage<Error>(HasSubstr("aten::cumsum")));
}

}  // namespace
