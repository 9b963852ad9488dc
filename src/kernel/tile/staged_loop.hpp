#pragma once

#include "kernel/tile/shared_tile.hpp"

namespace treadle::kernel {

/// A matrix in device memory.
struct MatrixSource {
  DType dtype;
  /// Gives `lanes` adjacent elements of a line.
  std::function<Values(const Sym& line, const Sym& column, int lanes)> read;
  /// If it is a strided view of a buffer: that view, and the matrix's coordinates on its outer axes.
  std::optional<TensorMap> map{};
  std::vector<Sym> batch{};
};

/// A tile that moves over a matrix.
struct TileStream {
  SharedTile tile;
  MatrixSource source;
  /// The tile's first line and column at a step.
  std::function<std::array<Sym, 2>(const Sym& step)> corner;
};

struct Pipeline {
  int stages = 1;  ///< Copies of each tile in shared memory.
  /// Copy straight to shared memory, several steps ahead. Otherwise the next step waits in registers.
  bool asynchronous = false;
  /// Whether a step's tiles may still be in use while the next step starts.
  bool overlapped = false;

  int stages_for(const Sym& steps) const {
    return proves_less(steps, stages) && steps.is_constant() ? static_cast<int>(steps.constant()) : stages;
  }
};

/// A loop over steps that each find their tiles in shared memory, while those of later steps are on the way.
struct StagedLoop {
  Pipeline pipeline;
  int buffer;
  int start;  ///< The first chunk of the stages.
  Sym steps;
  /// An upper bound on `steps` that is the same for all workgroups.
  Sym most_steps;
  std::vector<TileStream> streams;
  /// Tiles that are already placed, and are copied once.
  std::vector<TileStream> fixed{};

  using Body = std::function<void(const Sym& step, const std::vector<SharedTile>& tiles)>;

  /// It may add a chunk for each stage to the end of the buffer.
  void run(Builder& b, const Body& body) const;
};

}  // namespace treadle::kernel
