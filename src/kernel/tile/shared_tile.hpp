#pragma once

#include "kernel/builder.hpp"

namespace treadle::kernel {

/// Shared memory is accessed in chunks of this size, so that one buffer can hold tiles of any dtype.
constexpr int kChunkBytes = 16;

/// A matrix in shared memory: `lines` lines of `width` adjacent elements.
/// Each line is padded by a chunk, which spreads the starts of lines over the banks.
struct SharedTile {
  DType dtype;
  int lines;
  int width;
  /// Lines that are this far apart are stored next to each other, for threads that each read a run of them.
  int interleave = 1;
  int buffer = -1;
  Sym start = 0;  ///< In chunks.

  int lanes() const { return kChunkBytes / size_of(dtype); }
  int pitch() const { return width / lanes() + 1; }
  int chunks() const { return lines * pitch(); }
  int bytes() const { return chunks() * kChunkBytes; }

  SharedTile placed(int in_buffer, const Sym& at) const {
    return {dtype, lines, width, interleave, in_buffer, at};
  }

  /// `column` counts elements, and starts a chunk.
  Sym chunk(const Sym& line, const Sym& column) const {
    return start + (line % interleave * (lines / interleave) + line / interleave) * pitch() +
           column / lanes();
  }

  /// Reads or writes whole chunks.
  Values load(Builder& b, const Sym& line, const Sym& column, int count) const;
  void store(Builder& b, const Sym& line, const Sym& column, const Values& values) const;
};

/// Calls `body(line, column)` for this thread's share of a tile, in runs of `lanes` elements.
void for_each_run(Builder& b, int lines, int width, int lanes,
                  const std::function<void(const Sym&, const Sym&)>& body);

/// Copies a tile from device memory to shared memory through registers, so that loads overlap arithmetic.
class TileCopy {
 public:
  /// Gives `lanes` adjacent elements of a line.
  using Source = std::function<Values(const Sym& line, const Sym& column, int lanes)>;

  /// `dtype` is how the source is stored; the registers hold it in that form.
  TileCopy(Builder& b, const SharedTile& shape, DType dtype);

  void fetch(const Source& source);
  void commit(const SharedTile& tile);

 private:
  int lanes() const { return kChunkBytes / size_of(dtype_); }

  Builder& b_;
  SharedTile shape_;
  DType dtype_;
  std::vector<std::vector<Variable>> registers_;
};

}  // namespace treadle::kernel
