#include "kernel/tile/shared_tile.hpp"

#include "base/bytes.hpp"
#include "kernel/value.hpp"

namespace treadle::kernel {

Values SharedTile::load(Builder& b, const Sym& line, const Sym& column, int count) const {
  Values values;
  for (int first = 0; first < count; first += lanes()) {
    const Values part = b.load(buffer, dtype, lanes(), b.index(chunk(line, column + first)));
    values.insert(values.end(), part.begin(), part.end());
  }
  return values;
}

void SharedTile::store(Builder& b, const Sym& line, const Sym& column, const Values& values) const {
  for (auto next = values.begin(); next != values.end(); next += lanes()) {
    b.store(buffer, dtype, b.index(chunk(line, column + (next - values.begin()))), {next, next + lanes()});
  }
}

void for_each_run(Builder& b, int lines, int width, int lanes,
                  const std::function<void(const Sym&, const Sym&)>& body) {
  const int per_line = width / lanes;
  for (int first = 0; first < lines * per_line; first += b.kernel().threads) {
    const Sym run = b.thread() + first;
    b.when(b.less(run, int64_t{lines} * per_line), [&] { body(run / per_line, run % per_line * lanes); });
  }
}

TileCopy::TileCopy(Builder& b, const SharedTile& shape, DType dtype) : b_(b), shape_(shape), dtype_(dtype) {
  const int passes = ceil_div(shape.lines * shape.width / lanes(), b.kernel().threads);
  for (int pass = 0; pass < passes; ++pass)
    registers_.push_back(variables(Values(kChunkBytes / 4, b.u32(0))));
}

void TileCopy::fetch(const Source& source) {
  auto registers = registers_.begin();
  for_each_run(b_, shape_.lines, shape_.width, lanes(), [&](const Sym& line, const Sym& column) {
    set(*registers++, to_words(source(line, column, lanes()), dtype_));
  });
}

void TileCopy::commit(const SharedTile& tile) {
  auto registers = registers_.begin();
  for_each_run(b_, shape_.lines, shape_.width, lanes(), [&](const Sym& line, const Sym& column) {
    tile.store(b_, line, column, from_words(get(*registers++), dtype_, lanes()));
  });
}

}  // namespace treadle::kernel
