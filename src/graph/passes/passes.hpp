#pragma once

#include "graph/graph.hpp"

namespace treadle::graph {

/// Whether the device is to run this Attention.
using AttentionFits = std::function<bool(Value)>;

/// Runs the passes below, and `merge_siblings` only if it `merges`.
void optimize(Graph& graph, const AttentionFits& fits, bool merges);

/// Finds (softmax(f(q k)) * g) v, for any elementwise f and g, and makes it one Attention. With the weights
/// transposed, as in gradients, it takes two.
void recover_attention(Graph& graph, const AttentionFits& fits);
/// Whether a product has enough rows and columns for a tile.
bool fills_tiles(const Node& product);
/// Gives products of small integers to the tiles of F32, in pieces of the depth whose sums are exact.
void multiply_as_floats(Graph& graph);
/// Turns products that would leave a tile mostly empty, and those of other integers and F64, into reductions.
/// Those that the matrix-vector schedule takes stay.
void expand_thin_products(Graph& graph);
/// Moves transposes and reshapes after the ops that follow them. Those ops then share the layout of the
/// product that feeds them, so they fuse with it, and a chain of convolutions stays channels-last.
void sink_views(Graph& graph);
/// Makes one product of those that multiply one tensor by different weights.
void merge_siblings(Graph& graph);
/// Pads the axes of large products whose lines would not start on a vector.
void align_products(Graph& graph);
/// Drops each Stored whose input can already be read in vectors. One that stays moves before a reshape, so
/// that it fuses with what computes its input.
void drop_copies(Graph& graph);
/// Repacks the weights that a product could not read in vectors.
void pack_weights(Graph& graph);

/// Makes each output a tensor that a step writes to memory of its own, in any shape. It runs after the
/// others.
void separate_outputs(Graph& graph);

/// Rebuilds the graph in order. `replace` gets each node, and the same on its replaced inputs.
void rewrite(Graph& graph, const std::function<Value(Value old, Value now)>& replace);

}  // namespace treadle::graph
