#pragma once

#include <algorithm>

#include "graph/matvec.hpp"
#include "kernel/capabilities.hpp"

namespace treadle::schedule {

/// Whether the data can make it fail, with an index out of range or a division by zero.
bool is_fallible(graph::Value node);

/// What a group computes for `result`: the result, or what it merely rearranges or assigns.
graph::Value body_of(graph::Value result);

/// Nodes that one schedule computes together. Only the results reach memory.
struct Group {
  graph::Value result;
  /// That of the result. Anchors share this node's coordinates, unless they are matrix-vector products.
  graph::Value body;
  /// Each after its inputs, with the result last.
  graph::Values nodes{};
  /// The tensors in memory that it reads.
  graph::Values operands{};
  /// Nothing; matrix-vector products of one depth; reductions over the same axes of one shape, in order; or
  /// any one other anchor.
  graph::Values anchors{};

  /// Nodes on the way to the body that are stored too. Each has the body's shape, or is a statistic of each
  /// row of a reduction.
  graph::Values extras{};
  /// Of matrix-vector products: the sums along the depth that their left sides need, as after a norm.
  graph::Values statistics{};
  /// Of matrix-vector products with no extras: further results, each with a body of its own.
  graph::Values siblings{};

  /// A read of an operand, at a position over the axes of `domain()`, if that is known.
  struct Read {
    graph::Value operand;
    std::optional<Sym> position;
  };
  std::vector<Read> reads{};

  bool is_matvec() const { return !anchors.empty() && graph::is_matvec(anchors[0]); }
  bool reduces() const { return !anchors.empty() && anchors[0]->kind == graph::Kind::Reduce; }
  const Shape& domain() const { return (reduces() ? anchors[0]->inputs[0] : body)->shape; }
  graph::Values results() const {
    graph::Values all{result};
    all.append_range(extras);
    all.append_range(siblings);
    return all;
  }
  bool can_fault() const { return std::ranges::any_of(nodes, is_fallible); }

  // A launch's operands are `operands`, followed by these.
  int result_operand() const { return static_cast<int>(operands.size()); }
  int status_operand() const {
    return result_operand() + 1 + static_cast<int>(extras.size() + siblings.size());
  }
  int scratch_operand() const { return status_operand() + 1; }
};

/// Fills in a group's operands, anchors and statistics. It orders the nodes by their structure alone, so that
/// equal layers of a model give equal groups.
void settle(Group& group);

/// How many bindings these tensors take.
int64_t bindings_for(const std::set<graph::Value>& tensors, const kernel::Capabilities& capabilities);

int64_t scratch_bindings(const Group& group, const kernel::Capabilities& capabilities);

/// Makes one group of matrix-vector products that read the same vector, where the device has the bindings.
void join_siblings(std::vector<Group>& groups, const kernel::Capabilities& capabilities);

/// Cuts the graph into groups, in an order in which they can run. With `fuse` off, each holds one real op.
std::vector<Group> fuse(const graph::Graph& graph, const kernel::Capabilities& capabilities, bool fuse);

/// A constant of one element, which kernels hold in their code.
inline bool is_literal(graph::Value node) {
  return node->kind == graph::Kind::Constant && node->count() == 1;
}

/// The group as text. Groups with equal text have equal kernels.
std::string to_string(const Group& group);

}  // namespace treadle::schedule
