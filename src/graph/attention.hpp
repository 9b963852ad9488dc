#pragma once

#include "graph/graph.hpp"

namespace treadle::graph {

/// An Attention node gives (softmax(logits) * factors) times values, over the last two axes.
struct AttentionParts {
  /// The first inputs of the node are these two. In them, Scores `number` stands for that of `products`.
  static constexpr int kExpressions = 2;
  Value logits;
  Value factors;

  /// Queries times transposed keys.
  struct Product {
    Value queries;
    Value keys;
  };
  std::vector<Product> products;
  /// With none, the result is two lines: for each query the largest logit, and the inverse of the sum
  /// that the softmax divides by.
  Value values{};
  /// Otherwise exp(logits) takes the place of the softmax.
  bool normalizes = true;
  /// Gives zeros, not NaN, for a row whose softmax is not defined.
  bool zero_undefined_rows = false;

  bool has_factors() const;
};

Value attention(const AttentionParts& parts);
AttentionParts parts_of(Value node);

}  // namespace treadle::graph
