#pragma once

#include "graph/attention.hpp"
#include "kernel/tile/accumulator.hpp"
#include "kernel/tile/staged_loop.hpp"

namespace treadle::schedule {

/// The tiles of one workgroup of attention. Shared memory holds the queries, the stages of keys and values,
/// and then whatever the rows of scores pass through. Where that leaves room for only small blocks, the
/// products take turns in one place, and each brings its operands a slab of its depth at a time.
struct AttentionLayout {
  std::shared_ptr<const kernel::MatrixUnit> unit;
  kernel::Pipeline pipeline;
  kernel::Tiling scores;
  kernel::Tiling output;
  bool in_slabs = false;
  /// One for each product that gives scores.
  std::vector<kernel::SharedTile> queries{};
  /// The keys of each such product, and then any values.
  std::vector<kernel::SharedTile> streams{};

  int exchange_start(const Sym& steps) const;
  int bytes(const Sym& steps) const;
};

/// The layouts that fit the device. For each number of queries, the best is first.
std::vector<AttentionLayout> attention_layouts(const kernel::Capabilities& capabilities, graph::Value node);

/// Whether the schedule for one query a head takes this node.
bool has_single_query(graph::Value node);

/// Whether an attention schedule takes this node, and is the better way to compute it.
bool attention_fits(const kernel::Capabilities& capabilities, graph::Value node);

}  // namespace treadle::schedule
