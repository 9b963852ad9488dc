#include <algorithm>

#include "graph/fold.hpp"
#include "graph/matvec.hpp"
#include "graph/passes/passes.hpp"
#include "graph/primitives.hpp"

namespace treadle::graph {
namespace {

/// A product with steady weights, and the steady bias that is added to it.
struct Layer {
  Value product;
  Value result;
  Value bias;  // One row.
};

struct Place {
  Value weights;
  Value bias;
  Sym first_column;
  std::string source;
};

using Users = std::map<Value, Values>;

std::optional<Layer> layer_at(Value node, Users& users) {
  if (node->kind != Kind::Contract || is_matvec(node) || !is_steady(node->inputs[1]) ||
      node->roles.back() != Role::Column || std::ranges::count(node->roles, Role::Row) != node->rank() - 1 ||
      !proves_multiple(node->shape.back(), 8)) {
    return std::nullopt;
  }
  Shape row(node->rank(), 1);
  row.back() = node->shape.back();
  Layer layer{node, node, full(*node->graph, row, Scalar::of_float(node->dtype, -0.0))};
  if (users[node].size() == 1 && users[node][0]->is_map(Fn::Add)) {
    layer.result = users[node][0];
    const Value addend = layer.result->inputs[layer.result->inputs[0] == node ? 1 : 0];
    layer.bias = view(addend, row, axes_of(row));
    if (!is_steady(layer.bias) || broadcast(layer.bias, node->shape) != addend) return std::nullopt;
  }
  // Any other elementwise work would lose its place in the product's epilogue. What is sliced, as for a
  // rotation, has no epilogue.
  const bool is_sliced = std::ranges::any_of(users[layer.result], [](Value user) {
    return user->kind == Kind::View && proves_less(user->count(), user->inputs[0]->count());
  });
  const bool only_viewed = std::ranges::all_of(users[layer.result], [](Value user) {
    return user->kind == Kind::View || user->widens() || user->is_anchor();
  });
  return (only_viewed || is_sliced) && !users[layer.result].empty() ? std::optional(layer) : std::nullopt;
}

}  // namespace

void merge_siblings(Graph& graph) {
  const Values order = graph.order();
  Users users;
  for (const Value node : order) {
    for (const Value input : node->inputs) users[input].push_back(node);
  }
  std::map<std::pair<Value, int>, std::vector<Layer>> families;
  for (const Value node : order) {
    if (const auto layer = layer_at(node, users)) families[{node->inputs[0], node->rank()}].push_back(*layer);
  }

  std::map<Value, Place> places;
  for (const auto& [shared, layers] : families) {
    if (layers.size() < 2) continue;
    Values weights;
    Values biases;
    for (const Layer& layer : layers) {
      weights.push_back(layer.product->inputs[1]);
      biases.push_back(layer.bias);
    }
    Place place{concat(weights, 0), concat(biases, shared.second - 1), 0,
                join(layers, ", ", [](const Layer& layer) { return layer.product->source; })};
    for (const Layer& layer : layers) {
      places[layer.result] = place;
      place.first_column = place.first_column + layer.result->shape.back();
    }
  }

  rewrite(graph, [&](Value old, Value now) {
    const auto found = places.find(old);
    if (found == places.end()) return now;
    const Place& place = found->second;
    const Value product =
        now->kind == Kind::Contract ? now : now->inputs[now->inputs[0]->kind == Kind::Contract ? 0 : 1];
    Shape shape = now->shape;
    shape.back() = place.weights->shape[0];
    const std::string own_source = std::exchange(graph.source, place.source);
    const Value merged = contract(product->inputs[0], place.weights, shape, product->roles);
    graph.source = own_source;
    return slice(map(Fn::Add, now->dtype, {merged, broadcast(place.bias, shape)}), now->rank() - 1,
                 place.first_column, now->shape.back());
  });
}

}  // namespace treadle::graph
