// Batcher's bitonic network, on rows that fit a workgroup's memory. Positions break ties, so it is stable.
#include <bit>

#include "graph/primitives.hpp"
#include "schedule/layout.hpp"
#include "schedule/sort.hpp"

namespace treadle::schedule {

using kernel::Value;
using kernel::Values;

kernel::Kernel sort_by_network(const Group& group, int padded, const kernel::Capabilities& capabilities) {
  const graph::Value node = group.anchors[0];
  const Lines lines(node);
  const int tile = std::max(padded, 512);
  const int threads = std::min(tile / 2, capabilities.max_threads);
  kernel::Builder b("sort_network", threads, ceil_div(lines.count, tile / padded));
  Evaluator evaluator(group, b);
  const int entries = b.add_buffer({kernel::Access::Shared, int64_t{tile} * 8});
  const auto for_each_entry = [&](const std::function<void(const Sym& slot, const Run&)>& body) {
    b.repeat(tile / threads, [&](const Sym& round) {
      const Sym slot = b.bind(b.index(round * threads + b.thread()), tile);
      body(slot, lines.run(b, b.group() * (tile / padded) + slot / padded, slot % padded));
    });
  };

  for_each_entry([&](const Sym& slot, const Run& run) {
    const Value key = evaluator.read(node->inputs[0], run, Scalar::highest(DType::I32))[0];
    b.store(entries, DType::I32, b.index(slot), {key, bitcast(b.index(slot % padded), DType::I32)});
  });
  b.barrier();
  b.loop(b.u32(std::countr_zero(static_cast<unsigned>(padded))), [&](Value level) {
    b.loop(level + 1, [&](Value step) {
      // A level's first step mirrors its runs, so that every comparison faces the same way.
      const Value distance = b.u32(1) << (level - step);
      const Value partner = select(step == 0, distance * 2 - 1, distance);
      b.repeat(tile / 2 / threads, [&](const Sym& round) {
        const Value pair = b.index(round * threads + b.thread());
        const Value low = pair + (pair & ~(distance - 1));
        const Values x = b.load(entries, DType::I32, 2, low);
        const Values y = b.load(entries, DType::I32, 2, low ^ partner);
        b.when((y[0] < x[0]) | ((y[0] == x[0]) & (y[1] < x[1])), [&] {
          b.store(entries, DType::I32, low, y);
          b.store(entries, DType::I32, low ^ partner, x);
        });
      });
      b.barrier();
    });
  });
  for_each_entry([&](const Sym& slot, const Run& run) {
    evaluator.provide(node, {b.load(entries, DType::I32, 2, b.index(slot))[1]});
    evaluator.write(run);
  });
  return evaluator.finish();
}

}  // namespace treadle::schedule
