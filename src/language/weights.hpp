#pragma once

#include <map>

#include "graph/graph.hpp"

namespace treadle::language {

/// Puts the weights of products in the form that decoding reads fastest: along the depth, and quantised if
/// that is asked for. It keeps what it has made, so all plans of a model hold the same bytes.
class WeightStore {
 public:
  /// `bits` is 4, 8 or 0.
  explicit WeightStore(int bits) : bits_(bits) {}

  /// The graph's first output is the logits.
  void prepare(graph::Graph& graph);

 private:
  struct Entry {
    Bytes source;  // Keeps the key's address in use.
    Bytes data;
    Bytes scales{};
    int bits = 0;
  };
  using Key = std::tuple<const std::byte*, Shape, Coordinates>;

  static Key key_of(graph::Value weights);
  void add(graph::Value weights, int bits);
  graph::Value replacement(graph::Value weights) const;

  int bits_;
  std::map<Key, Entry> entries_;
};

}  // namespace treadle::language
