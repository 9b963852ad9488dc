#pragma once

#include "kernel/builder.hpp"

#pragma GCC visibility push(default)
namespace treadle::kernel {

/// Shared memory is accessed in chunks of this size, so that one buffer can hold tiles of any dtype.
constexpr int kChunkBytes = 16;

/// A matrix in shared memory: `lines` lines of `width` adjacent elements.
/// Padding after each line, or else a swizzle, spreads the starts of lines over the banks.
struct SharedTile {
  /// A swizzled tile is cut into panels whose lines have this many chunks, permuted by the line's number.
  static constexpr int kPanelChunks = 8;

  DType dtype;
  int lines;
  int width;
  /// Lines that are this far apart are stored next to each other, for threads that each read a run of them.
  int interleave = 1;
  int padding = 1;  ///< In chunks. A tile with none is swizzled.
  int buffer = -1;
  Sym start = 0;  ///< In chunks.

  bool swizzled() const { return padding == 0; }
  int lanes() const { return kChunkBytes / size_of(dtype); }
  int pitch() const { return width / lanes() + padding; }
  int chunks() const { return lines * pitch(); }
  int bytes() const { return chunks() * kChunkBytes; }

  SharedTile placed(int in_buffer, const Sym& at) const {
    return {dtype, lines, width, interleave, padding, in_buffer, at};
  }

  /// The chunk that holds an element.
  Value chunk(Builder& b, const Sym& line, const Sym& column) const;
  /// The index of an aligned access of `count` elements, which fill at most a chunk.
  Value access(Builder& b, const Sym& line, const Sym& column, int count) const;

  Values load(Builder& b, const Sym& line, const Sym& column, int count) const;
  void store(Builder& b, const Sym& line, const Sym& column, const Values& values) const;
};

/// Calls `body(line, column)` for this thread's share of a tile, in runs of `lanes` elements.
/// At most `unrolled` calls are emitted; a loop does the rest.
void for_each_run(Builder& b, int lines, int width, int lanes,
                  const std::function<void(const Sym&, const Sym&)>& body, int unrolled = 1 << 10);

}  // namespace treadle::kernel
#pragma GCC visibility pop
