#pragma once

#include "graph/graph.hpp"

namespace treadle::graph {

/// Cuts a graph, as it grows, into parts that run in turn. Tensors pass between them in numbered slots: first
/// the graph's inputs, and then the values that are kept.
class Cutter {
 public:
  struct Part {
    std::unique_ptr<Graph> graph;
    std::vector<std::size_t> slots;  ///< One for each of its inputs.
  };

  explicit Cutter(std::size_t first_slot) : first_slot_(first_slot) {}

  /// The values on the way to `x` without which a later part would repeat work to get those that are `live`.
  Values worth_keeping(Value x, const Values& live) const;
  /// Gives each the next slot.
  void keep(const Values& values);
  std::optional<std::size_t> slot_of(Value kept) const;
  /// A graph of its own that computes `outputs` from the slots so far.
  Part cut(const Graph& whole, const std::vector<Port>& outputs) const;

 private:
  std::size_t first_slot_;
  std::map<Value, std::size_t> kept_;
};

}  // namespace treadle::graph
