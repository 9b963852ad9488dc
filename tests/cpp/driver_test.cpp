// The suite that every driver passes, on kernels from the kernel builder.
#include <gtest/gtest.h>

#include <numeric>
#include <set>

#include "base/parallel.hpp"
#include "emit/emit.hpp"
#include "kernel/collective.hpp"
#include "kernel/passes/passes.hpp"
#include "kernel/value.hpp"
#include "runtime/devices.hpp"

namespace treadle::drivers {
namespace {

using kernel::Access;
using kernel::Builder;
using kernel::Values;
using Words = std::vector<std::uint32_t>;

constexpr int kThreads = 64;
constexpr int64_t kBytes = int64_t{4} * kThreads;

Words counting(std::size_t count, std::uint32_t first = 0) {
  Words words(count);
  std::iota(words.begin(), words.end(), first);
  return words;
}

Transfer transfer(Buffer& buffer, Words& words, int64_t offset = 0) {
  return {&buffer, std::as_writable_bytes(std::span(words)), offset};
}

class Driver : public testing::TestWithParam<std::string> {
 protected:
  runtime::OpenDevice& open = runtime::open_device(GetParam());
  Device& device = *open.device;

  plan::Kernel emit(Builder& b) const {
    return emit::package(kernel::lower(b.finish(), open.adapter.capabilities), open.adapter.capabilities);
  }

  std::unique_ptr<Pipeline> compile(Builder& b) {
    std::string cached;
    return device.compile(emit(b), cached);
  }

  /// out = in * factor + the one parameter. The bindings are (in, out).
  static void build_affine(Builder& b, int factor) {
    const int in = b.add_buffer({Access::Read, kBytes});
    const int out = b.add_buffer({Access::Write, kBytes});
    const kernel::Value at = b.index(b.thread());
    b.store(out, DType::U32, at,
            {b.load(in, DType::U32, 1, at)[0] * factor + b.parameter(Sym::size("addend"))});
  }

  std::unique_ptr<Pipeline> affine(int factor) {
    Builder b("affine", kThreads, 1);
    build_affine(b, factor);
    return compile(b);
  }

  static Dispatch apply(Pipeline& pipeline, Buffer& in, Buffer& out, std::uint32_t addend) {
    return {&pipeline, {{&in, 0, kBytes, false}, {&out, 0, kBytes, true}}, {1, 1}, {addend}};
  }

  std::unique_ptr<Buffer> filled(Words words) {
    auto buffer = device.allocate(std::ssize(words) * 4);
    device.run(std::array{transfer(*buffer, words)}, nullptr, {});
    return buffer;
  }

  Words read(Buffer& buffer, std::size_t count, const std::vector<Dispatch>& first = {}) {
    Words words(count);
    device.run({}, device.record(first).get(), std::array{transfer(buffer, words)});
    return words;
  }
};

TEST_P(Driver, TransfersPastTheStagingSize) {
  const Words words = counting(20'000'003);
  EXPECT_TRUE(read(*filled(words), words.size()) == words);
}

TEST_P(Driver, TransfersOddLengthsAtOffsets) {
  const auto buffer = filled(Words(8, ~0U));
  std::array<std::byte, 5> sent{std::byte{1}, std::byte{2}, std::byte{3}, std::byte{4}, std::byte{5}};
  std::array<std::byte, 5> received{};
  device.run(std::array{Transfer{buffer.get(), sent, 8}}, nullptr,
             std::array{Transfer{buffer.get(), received, 8}});
  EXPECT_EQ(received, sent);
  const Words words = read(*buffer, 8);
  EXPECT_EQ(words[1], ~0U);
  EXPECT_EQ(words[4], ~0U);
}

TEST_P(Driver, WritesOnlyTheBoundRange) {
  constexpr std::uint32_t kGuard = 0xdeadbeef;
  const auto in = filled(counting(std::size_t{2} * kThreads));
  const auto out = filled(Words(std::size_t{3} * kThreads, kGuard));
  const auto pipeline = affine(1);
  Dispatch dispatch = apply(*pipeline, *in, *out, 1000);
  dispatch.bindings[0].offset = dispatch.bindings[1].offset = kBytes;
  Words expected(std::size_t{3} * kThreads, kGuard);
  std::ranges::copy(counting(kThreads, 1000 + kThreads), expected.begin() + kThreads);
  EXPECT_EQ(read(*out, expected.size(), {dispatch}), expected);
}

TEST_P(Driver, OrdersDependentDispatchesAndReplays) {
  const auto a = device.allocate(kBytes);
  const auto b = device.allocate(kBytes);
  const auto pipeline = affine(3);
  std::vector<Dispatch> chain;
  for (std::uint32_t i = 0; i < 200; ++i)
    chain.push_back(i % 2 == 0 ? apply(*pipeline, *a, *b, i) : apply(*pipeline, *b, *a, i));
  const auto recording = device.record(chain);
  for (std::uint32_t run = 0; run < 3; ++run) {
    Words expected = counting(kThreads, run);
    Words got(kThreads);
    device.run(std::array{transfer(*a, expected)}, recording.get(), std::array{transfer(*a, got)});
    for (std::uint32_t& word : expected) {
      for (std::uint32_t i = 0; i < 200; ++i) word = word * 3 + i;
    }
    EXPECT_EQ(got, expected);
  }
}

TEST_P(Driver, CombinesAcrossThreadsWithAndWithoutShuffles) {
  for (const int subgroup : {0, open.adapter.capabilities.subgroup}) {
    Builder b("sum", kThreads, 1);
    const kernel::Value at = b.index(b.thread());
    const auto add = [](const Values& x, const Values& y) { return Values{x[0] + y[0]}; };
    b.store(b.add_buffer({Access::Write, kBytes}), DType::U32, at,
            kernel::Collective(b, subgroup).combine({at}, 2, kThreads / 2, add));
    const auto out = device.allocate(kBytes);
    const auto pipeline = compile(b);
    const Words sums = read(*out, kThreads, {{pipeline.get(), {{out.get(), 0, kBytes, true}}, {1, 1}, {}}});
    for (int i = 0; i < kThreads; ++i) EXPECT_EQ(sums[i], 31 * 32 + i % 2 * 32);
  }
}

TEST_P(Driver, CompilesFromItsOwnCachedForm) {
  Builder b("affine", kThreads, 1);
  build_affine(b, 1);
  const plan::Kernel kernel = emit(b);
  std::string cached;
  device.compile(kernel, cached);
  const auto pipeline = device.compile(kernel, cached);
  const auto out = device.allocate(kBytes);
  EXPECT_EQ(read(*out, kThreads, {apply(*pipeline, *filled(counting(kThreads)), *out, 7)}),
            counting(kThreads, 7));
}

TEST_P(Driver, ServesSeveralThreads) {
  parallel_for(16, [&](std::size_t i) {
    const auto addend = static_cast<std::uint32_t>(i);
    const auto out = device.allocate(kBytes);
    EXPECT_EQ(read(*out, kThreads, {apply(*affine(1), *filled(counting(kThreads)), *out, addend)}),
              counting(kThreads, addend));
  });
}

TEST_P(Driver, WorksAfterRunningOutOfMemory) {
  EXPECT_THROW(device.allocate(int64_t{1} << 50), OutOfMemoryError);
  EXPECT_EQ(read(*filled(counting(4)), 4), counting(4));
}

TEST_P(Driver, RunsWhatItTimes) {
  const auto a = filled(counting(kThreads));
  const auto b = device.allocate(kBytes);
  const auto pipeline = affine(1);
  EXPECT_EQ(device.time(std::array{apply(*pipeline, *a, *b, 1), apply(*pipeline, *b, *a, 2)}).size(), 2);
  EXPECT_EQ(read(*a, kThreads), counting(kThreads, 3));
}

/// The portable drivers must be present, as ./dev makes them.
std::vector<std::string> drivers_to_test() {
  std::set<std::string> names{"vulkan", "webgpu"};
  for (const DeviceInfo& info : devices()) names.insert(info.driver);
  return {names.begin(), names.end()};
}

INSTANTIATE_TEST_SUITE_P(All, Driver, testing::ValuesIn(drivers_to_test()),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace treadle::drivers
