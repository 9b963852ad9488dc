#include <gtest/gtest.h>

#include <treadle/error.hpp>

#include "kernel/passes/passes.hpp"
#include "kernel/value.hpp"

namespace treadle::kernel {
namespace {

int count(const Kernel& kernel, Op op) {
  int found = 0;
  kernel.walk(kernel.body, [&](Id id) { found += kernel[id].op == op ? 1 : 0; });
  return found;
}

TEST(Verifier, RejectsABarrierThatSomeThreadsSkip) {
  Builder b("divergent", 64, 1);
  b.when(b.less(b.thread(), 32), [&] { b.barrier(); });
  EXPECT_THROW(verify(b.finish()), InternalError);
}

TEST(Verifier, RejectsABarrierAfterSomeThreadsReturn) {
  Builder b("early", 64, 1);
  b.when(b.less(b.thread(), 32), [&] { b.add({Op::Return}); });
  b.barrier();
  EXPECT_THROW(verify(b.finish()), InternalError);
}

TEST(Verifier, AcceptsABarrierThatWholeWorkgroupsSkip) {
  Builder b("uniform", 64, 8);
  b.when(b.less(b.group(), 3), [&] { b.barrier(); });
  EXPECT_NO_THROW(verify(b.finish()));
}

TEST(Verifier, RejectsAValueOutsideItsScope) {
  Builder b("escaped", 64, 1);
  const int out = b.add_buffer({Access::Write, 256});
  Value inner;
  b.loop(b.u32(4), [&](Value counter) { inner = counter + 1; });
  b.store(out, DType::U32, inner, {inner});
  EXPECT_THROW(verify(b.finish()), InternalError);
}

TEST(Lowering, ACopyOfHalvesIsOneWideLoadAndStore) {
  Builder b("copy", 64, 1);
  const int in = b.add_buffer({Access::Read, 1024});
  const int out = b.add_buffer({Access::Write, 1024});
  const Value at = b.index(b.thread());
  b.store(out, DType::F16, at, b.load(in, DType::F16, 8, at));
  const Kernel lowered = lower(b.finish(), {});
  EXPECT_EQ(count(lowered, Op::Load), 1);
  EXPECT_EQ(count(lowered, Op::Store), 1);
  EXPECT_EQ(count(lowered, Op::Apply), 0);
  EXPECT_EQ(lowered.buffers[0].element_bytes, 16);
}

TEST(Lowering, ALongGridTakesTwoAxes) {
  Builder b("long", 64, 200000);
  b.store(b.add_buffer({Access::Write, 800000}), DType::U32, b.index(b.group()), {b.u32(1)});
  const Kernel lowered = lower(b.finish(), {});
  EXPECT_LE(lowered.grid[0].constant(), 65535);
  EXPECT_GE((lowered.grid[0] * lowered.grid[1]).constant(), 200000);
}

}  // namespace
}  // namespace treadle::kernel
