#include "kernel/tile/shared_tile.hpp"

#include "base/bytes.hpp"
#include "kernel/value.hpp"

namespace treadle::kernel {

Value SharedTile::chunk(Builder& b, const Sym& line, const Sym& column) const {
  const Sym along = column / lanes();
  if (!swizzled())
    return b.index(start + (line % interleave * (lines / interleave) + line / interleave) * pitch() + along);
  return (b.index(along % kPanelChunks) ^ b.index(line % kPanelChunks)) +
         b.index(start + (along / kPanelChunks * lines + line) * kPanelChunks);
}

Value SharedTile::access(Builder& b, const Sym& line, const Sym& column, int count) const {
  return chunk(b, line, column) * (lanes() / count) + b.index(column % lanes() / count);
}

Values SharedTile::load(Builder& b, const Sym& line, const Sym& column, int count) const {
  Values values;
  for (int first = 0; first < count; first += lanes()) {
    const Values part = b.load(buffer, dtype, lanes(), chunk(b, line, column + first));
    values.insert(values.end(), part.begin(), part.end());
  }
  return values;
}

void SharedTile::store(Builder& b, const Sym& line, const Sym& column, const Values& values) const {
  const int count = std::min(static_cast<int>(values.size()), lanes());
  for (auto next = values.begin(); next != values.end(); next += count) {
    b.store(buffer, dtype, access(b, line, column + (next - values.begin()), count), {next, next + count});
  }
}

void for_each_run(Builder& b, int lines, int width, int lanes,
                  const std::function<void(const Sym&, const Sym&)>& body, int unrolled) {
  const int per_line = width / lanes;
  const int threads = b.kernel().threads;
  const int passes = ceil_div(lines * per_line, threads);
  const int together = std::min(passes, unrolled);
  b.repeat(ceil_div(passes, together), [&](const Sym& round) {
    for (int pass = 0; pass < together; ++pass) {
      const Sym run = (round * together + pass) * threads + b.thread();
      b.when(b.less(run, lines * per_line), [&] { body(run / per_line, run % per_line * lanes); });
    }
  });
}

}  // namespace treadle::kernel
