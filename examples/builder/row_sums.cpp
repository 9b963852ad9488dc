// Writes a kernel with the builder, runs it, and saves it.
//   row_sums FILE.treadle
#include <iostream>
#include <numeric>
#include <treadle/kernel_builder.hpp>

using namespace treadle;
using kernel::Place;
using kernel::Value;
using kernel::Values;

constexpr int kThreads = 64;

/// A workgroup for each row.
void row_sums(kernel::CustomBuilder& b) {
  const int table = b.buffer("table", DType::F32);
  const int sums = b.buffer("sums", DType::F32);
  const Value width = b.scalar("width", DType::U32);
  const Value row = b.place(Place::Group);
  const Value thread = b.place(Place::Thread);

  const kernel::Variable own = b.variable(b.f32(0));
  b.loop((width + (kThreads - 1)) / kThreads, [&](Value step) {
    const Value column = step * kThreads + thread;
    own.set(own.get() + b.load(table, DType::F32, 1, row * width + column, column < width)[0]);
  });
  // By shuffles where the device has subgroups, and through workgroup memory beyond those.
  const Values sum = kernel::Collective(b, b.capabilities().subgroup)
                         .combine({own.get()}, 1, kThreads,
                                  [](const Values& x, const Values& y) { return Values{x[0] + y[0]}; });
  b.when(thread == 0, [&] { b.store(sums, DType::F32, row, sum); });
}

int main(int argc, char** argv) try {
  const auto kernel = Kernel::build("row_sums", kThreads, row_sums);
  const Tensor table(DType::F32, {3, 100});
  const Tensor sums(DType::F32, {3});
  std::ranges::iota(table.elements<float>(), 0);
  kernel.launch({table, sums, 100}, {.grid = {3 * kThreads}});
  for (const float sum : sums.elements<float>()) std::cout << sum << '\n';
  if (argc > 1) kernel.save(argv[1]);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
