#include "language/weights.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>

#include "base/check.hpp"
#include "base/parallel.hpp"
#include "graph/fold.hpp"
#include "graph/matvec.hpp"
#include "graph/passes/passes.hpp"
#include "ops/decoding.hpp"

namespace treadle::language {
namespace {

using graph::Kind;
using graph::Value;

constexpr int kBlock = 32;
using Block = std::array<float, kBlock>;

/// A code is `zero` plus a weight over its block's scale.
int code_of(float weight, float inverse, float zero) {
  return static_cast<int>(std::clamp(weight * inverse + zero + 0.5F, 0.0F, 2 * zero - 1));
}

/// The BF16 scale that errs least, of a few. Its sign gives the largest weight the side with the extra code.
float scale_for(const Block& block, float zero) {
  const float largest = std::ranges::max(block, {}, [](float x) { return std::abs(x); });
  std::pair<float, float> best{INFINITY, 1};
  for (const float reach : {-1.0F, -0.5F, 0.0F, 0.4F, 0.8F}) {
    const auto scale =
        std::bit_cast<float>(std::bit_cast<std::uint32_t>(-largest / (zero + reach)) & 0xffff0000);
    if (!std::isnormal(scale)) continue;
    Block errors{};
    std::ranges::transform(block, errors.begin(), [&, inverse = 1 / scale](float x) {
      const float error = x * inverse + zero - static_cast<float>(code_of(x, inverse, zero));
      return error * error;
    });
    best =
        std::min(best, {std::reduce(errors.begin(), errors.end()) * std::pow(scale / largest, 2.0F), scale});
  }
  return best.second;
}

/// Gives the codes and the scales.
std::pair<Bytes, Bytes> quantize(Value weights, int bits) {
  constexpr int64_t kTask = 4096;
  const int size = size_of(weights->dtype);
  std::vector<float> halves(size == 2 ? 1 << 16 : 0);
  for (std::size_t i = 0; i < halves.size(); ++i)
    halves[i] =
        static_cast<float>(Scalar::load(weights->dtype, reinterpret_cast<const std::byte*>(&i)).as_float());

  const int64_t blocks = weights->count().constant() / kBlock;
  const Bytes codes = Bytes::allocate(blocks * kBlock * bits / 8);
  const Bytes scales = Bytes::allocate(blocks * 2);
  const auto zero = static_cast<float>(1 << (bits - 1));
  parallel_for(ceil_div(blocks, kTask), [&](int64_t task) {
    for (int64_t i = task * kTask; i < std::min((task + 1) * kTask, blocks); ++i) {
      Block block{};
      std::array<std::uint16_t, kBlock> narrow{};
      std::memcpy(size == 2 ? static_cast<void*>(narrow.data()) : block.data(),
                  weights->data.data() + i * kBlock * size, std::size_t{kBlock} * size);
      if (size == 2)
        std::ranges::transform(narrow, block.begin(), [&](std::uint16_t x) { return halves[x]; });
      check(std::ranges::all_of(block, [](float x) { return std::isfinite(x); }),
            "weights that are not finite cannot be quantised");
      const float scale = scale_for(block, zero);
      const auto top = static_cast<std::uint16_t>(std::bit_cast<std::uint32_t>(scale) >> 16);
      std::memcpy(scales.data() + i * 2, &top, 2);
      const auto code = [&, inverse = 1 / scale](int k) { return code_of(block[k], inverse, zero); };
      for (int k = 0; k < kBlock; k += 8 / bits)
        codes.data()[(i * kBlock + k) * bits / 8] =
            static_cast<std::byte>(bits == 8 ? code(k) : code(k) | code(k + 1) << 4);
    }
  });
  return {codes, scales};
}

bool is_weights(Value x) {
  return graph::is_constant(x) && computed_as(x->dtype) == DType::F32 && x->rank() >= 2 &&
         x->conditions.empty();
}

/// The input of `node` that may be weights.
std::optional<int> weights_input(Value node) {
  const int input = node->kind == Kind::Gather ? 0 : 1;
  const bool fits = node->kind == Kind::Gather || (graph::is_matmul(node) && node->inputs[1]->rank() == 2);
  return fits && is_weights(node->inputs[input]) ? std::optional(input) : std::nullopt;
}

/// The products that most directly feed `x`.
graph::Values products_behind(Value x) {
  return graph::reachable({x}, [](Value node) { return node->kind == Kind::Contract; });
}

}  // namespace

WeightStore::Key WeightStore::key_of(Value weights) {
  const bool viewed = weights->kind == Kind::View;
  return {(viewed ? weights->inputs[0] : weights)->data.data(),
          weights->shape,
          {viewed ? position_in_source(*weights) : flatten(axes_of(weights->shape), weights->shape)}};
}

void WeightStore::add(Value weights, int bits) {
  if (entries_.contains(key_of(weights))) return;
  const Value plain = graph::materialize(weights);
  Entry entry{(weights->kind == Kind::View ? weights->inputs[0] : weights)->data, plain->data};
  if (bits != 0 && proves_multiple(weights->shape.back(), kBlock)) {
    std::tie(entry.data, entry.scales) = quantize(plain, bits);
    entry.bits = bits;
  }
  entries_.emplace(key_of(weights), std::move(entry));
}

Value WeightStore::replacement(Value weights) const {
  const auto found = entries_.find(key_of(weights));
  if (found == entries_.end()) return weights;
  const Entry& entry = found->second;
  graph::Graph& graph = *weights->graph;
  if (entry.bits == 0) return graph::constant(graph, weights->dtype, weights->shape, entry.data);
  const Value scales = graph::constant(graph, DType::BF16, {weights->count() / kBlock}, entry.scales);
  return ops::dequantize(ops::unpack(graph, entry.data, weights->shape, entry.bits, 1 << (entry.bits - 1)),
                         scales, {}, weights->rank() - 1, kBlock, weights->dtype);
}

void WeightStore::prepare(graph::Graph& graph) {
  // Small errors cost most in the routers of experts, and then in the product that gives the logits.
  const graph::Values order = graph.order();
  std::map<Value, int> bits;
  for (const Value x : products_behind(graph.outputs[0].value)) {
    if (x->kind == Kind::Contract && x->shape.back() == graph.outputs[0].value->shape.back())
      bits[x] = bits_ == 0 ? 0 : 8;
  }
  for (const Value node : order) {
    for (const Value x : graph::picks_matrices(node) ? products_behind(node->inputs[1]) : graph::Values()) {
      if (x->kind == Kind::Contract && x->shape.back() == node->inputs[0]->shape[0]) bits[x] = 0;
    }
  }
  for (const Value node : order) {
    const auto input = weights_input(node);
    if (input && (node->kind == Kind::Contract || graph::picks_matrices(node)))
      add(node->inputs[*input], bits.try_emplace(node, bits_).first->second);
  }
  // A table of embeddings changes only if a product shares it.
  graph::rewrite(graph, [&](Value, Value node) {
    graph::Values inputs = node->inputs;
    if (const auto input = weights_input(node)) inputs[*input] = replacement(inputs[*input]);
    return graph::rebuild(node, inputs);
  });
}

}  // namespace treadle::language
