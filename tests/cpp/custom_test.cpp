#include <gtest/gtest.h>

#include <treadle/kernel_builder.hpp>

namespace {

using namespace treadle;
using namespace treadle::kernel;

constexpr int kEdge = 16;

/// One unit, of whichever kind the device has, multiplies two tiles of F16: left times the transpose of
/// right.
void tile_product(CustomBuilder& b, const MatrixUnit& unit, const Tiling& tiling) {
  const int shared = b.shared(8192);
  std::vector<OperandTile> operands;
  for (const char* name : {"left", "right"}) {
    const int buffer = b.buffer(name, DType::F16);
    OperandTile operand = unit.operand_tile(kEdge, kEdge, true);
    operand.tile = operand.tile.placed(shared, operands.empty() ? 0 : operands[0].tile.chunks());
    for_each_run(b, kEdge, kEdge, operand.tile.lanes(), [&](const Sym& line, const Sym& column) {
      const int lanes = operand.tile.lanes();
      operand.tile.store(b, line, column,
                         b.load(buffer, DType::F16, lanes, b.index((line * kEdge + column) / lanes)));
    });
    operands.push_back(operand);
  }
  const int result = b.buffer("result", DType::F32);
  b.barrier();
  Accumulator sums(b, unit, tiling);
  sums.multiply_add(operands[0], operands[1]);
  sums.for_each(tiling.band_tile(unit).placed(shared, 0), 4,
                [&](const Sym& row, const Sym& column, const Values& values) {
                  b.store(result, DType::F32, b.index((row * kEdge + column) / 4), values);
                });
}

TEST(CustomKernel, MultipliesTilesOnEachDevice) {
  constexpr int kThreads = 32;
  const auto kernel = treadle::Kernel::build("tile_product", kThreads, [](CustomBuilder& b) {
    const auto unit = matrix_units(b.capabilities(), DType::F16).back();
    const int across = std::min(kEdge / unit->edge, kThreads / unit->threads);
    const int down = std::min(kEdge / unit->edge, kThreads / unit->threads / across);
    tile_product(b, *unit, {kEdge, kEdge, down, across, kThreads / unit->threads / across / down});
  });
  const Tensor left(DType::F16, {kEdge, kEdge});
  const Tensor result(DType::F32, {kEdge, kEdge});
  for (int i = 0; i < kEdge * kEdge; ++i) left.elements<_Float16>()[i] = static_cast<_Float16>(i % 7 - 3);
  for (const DeviceInfo& device : devices()) {
    kernel.launch({left, left, result}, {.grid = {kThreads}, .driver = device.id});
    for (int i = 0; i < kEdge * kEdge; ++i) {
      int want = 0;
      for (int k = 0; k < kEdge; ++k)
        want += ((i / kEdge * kEdge + k) % 7 - 3) * ((i % kEdge * kEdge + k) % 7 - 3);
      ASSERT_EQ(result.elements<float>()[i], want) << device.id << " at " << i;
    }
  }
}

TEST(CustomKernel, CountsInWorkgroupMemoryOnTheDevice) {
  const auto kernel = treadle::Kernel::build("count", 64, [](CustomBuilder& b) {
    const int total = b.buffer("total", DType::U32);
    const int own = b.shared(4);
    const Value is_first = b.place(Place::Thread) == 0;
    b.when(is_first, [&] { b.store(own, DType::U32, b.u32(0), {b.u32(0)}); });
    b.barrier();
    const Value turn = atomic_add(own, b.u32(0), b.u32(1));
    atomic_add(total, b.u32(0), turn);
  });
  std::uint32_t zero = 0;
  for (const DeviceInfo& device : devices()) {
    const Tensor total = Tensor(DType::U32, {1}, &zero).to(device);
    for (int i = 0; i < 2; ++i) kernel.launch({total}, {.grid = {192}});
    EXPECT_EQ(total.to_host().elements<std::uint32_t>()[0], 6U * 63 * 64 / 2);
  }
}

TEST(CustomKernel, NamesAFaultOfItsAuthor) {
  const auto mixed = [](CustomBuilder& b) { b.store(b.buffer("x"), DType::F32, b.u32(0), {b.u32(1)}); };
  EXPECT_THROW(treadle::Kernel::build("mixed", 1, mixed), InputError);
  EXPECT_THROW(treadle::Kernel::build("stray", 1, [](CustomBuilder& b) { b.leave(); }), InputError);
}

}  // namespace
