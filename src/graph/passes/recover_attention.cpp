#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>

#include "graph/attention.hpp"
#include "graph/fold.hpp"
#include "graph/passes/passes.hpp"
#include "graph/primitives.hpp"

namespace treadle::graph {
namespace {

Value without_casts(Value x) {
  while ((x->is_map(Fn::Cast) || x->is_map(Fn::Narrow)) && is_float(x->inputs[0]->dtype)) x = x->inputs[0];
  return x;
}

/// `x`, if `node` is `fn(x, reduction of x over its last axis)`.
Value beside_its_reduction(Value node, Fn fn, Reduction reduction) {
  if (!node->is_map(fn)) return {};
  const Value x = node->inputs[0];
  return node->inputs[1] == broadcast(reduce(reduction, x, {x->rank() - 1}), x->shape) ? x : Value();
}

Value logits_of(Value softmax) {
  const Value exponentials = beside_its_reduction(softmax, Fn::Div, Reduction::Sum);
  if (!exponentials || !exponentials->is_map(Fn::Exp)) return {};
  return beside_its_reduction(exponentials->inputs[0], Fn::Sub, Reduction::Max);
}

/// `x`, if `node` is `x` with each NaN replaced by zero.
Value before_nan_removal(Value node) {
  if (!node->is_map(Fn::Select) || !node->inputs[0]->is_map(Fn::IsNan)) return {};
  const auto replacement = uniform_value(node->inputs[1]);
  const Value x = without_casts(node->inputs[2]);
  return replacement && replacement->is(0) && without_casts(node->inputs[0]->inputs[0]) == x ? x : Value();
}

/// Takes constant factors off `x`, so that what makes it needs no kernel for them.
Value without_scale(Value x, double& scale) {
  if (x->kind == Kind::View && x->conditions.empty()) return rebuild(x, {without_scale(x->inputs[0], scale)});
  if (!x->is_map(Fn::Mul) && !x->is_map(Fn::Div)) return x;
  for (int side = x->fn == Fn::Mul ? 0 : 1; side < 2; ++side) {
    if (const auto factor = uniform_value(x->inputs[side])) {
      scale *= x->fn == Fn::Mul ? factor->as_float() : 1 / factor->as_float();
      return without_scale(x->inputs[1 - side], scale);
    }
  }
  return x;
}

/// Input `side` of a matmul, with all of the leading axes of the result.
Value with_all_batches(Value matmul, int side) {
  const Value x = matmul->inputs[side];
  Shape shape = matmul->shape;
  std::copy(x->shape.end() - 2, x->shape.end(), shape.end() - 2);
  const Coordinates axes = axes_of(shape);
  Coordinates index = share_of({matmul->roles.begin(), matmul->roles.end() - 2}, side, axes);
  index.insert(index.end(), axes.end() - 2, axes.end());
  return view(x, shape, index);
}

std::vector<int> last_axes_swapped(int rank) {
  std::vector<int> axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  std::swap(axes[rank - 2], axes.back());
  return axes;
}

Value transposed(Value x) { return permute(x, last_axes_swapped(x->rank())); }

/// The weights of an attention, as a model spells them.
struct Weights {
  Value softmax;
  Value factors;
  bool removes_nan = false;
};

std::optional<Weights> match(Value x) {
  x = without_casts(x);
  const Value cleaned = before_nan_removal(x);
  if (const Value softmax = cleaned ? cleaned : x; logits_of(softmax))
    return Weights{softmax, full(*x->graph, x->shape, Scalar::of_int(DType::F32, 1)), softmax != x};
  for (int side = 0; side < 2 && x->is_map(Fn::Mul); ++side) {
    if (const Value softmax = without_casts(x->inputs[side]); logits_of(softmax))
      return Weights{softmax, map(Fn::Cast, DType::F32, {x->inputs[1 - side]})};
  }
  return std::nullopt;
}

bool ends_chain(Value x) { return x->kind != Kind::Map && !is_mask(x); }

/// Whether `x` only splits or joins the axes before the last two.
bool regroups(Value x) {
  return only_reshapes(x) && x->rank() >= 2 && x->inputs[0]->rank() >= 2 &&
         std::equal(x->shape.end() - 2, x->shape.end(), x->inputs[0]->shape.end() - 2);
}

/// `x` with the leading axes of `shape`.
Value regrouped(Value x, Shape shape) {
  std::copy(x->shape.end() - 2, x->shape.end(), shape.end() - 2);
  return reshape(x, shape);
}

Value batched_product(Value left, Value right) {
  Shape shape = left->shape;
  shape.back() = right->shape[right->rank() - 2];
  std::vector roles(shape.size() - 2, Role::Batch);
  roles.append_range(std::array{Role::Row, Role::Column});
  return contract(left, right, shape, roles);
}

/// The same logits, with all that follows from a product in their shape. Models regroup heads or windows to
/// add a mask.
Value in_one_shape(Value logits) {
  std::map<Value, Value> moved;
  for (const Value x : reachable({logits}, [](Value y) { return y->kind != Kind::Map && !regroups(y); })) {
    const auto now = [&](Value y) { return moved.contains(y) ? moved[y] : reshape(y, logits->shape); };
    if (is_matmul(x)) {
      const auto side = [&](int i) { return regrouped(with_all_batches(x, i), logits->shape); };
      moved[x] = x->shape == logits->shape ? x : batched_product(side(0), side(1));
    } else if ((x->kind == Kind::Map || regroups(x)) &&
               std::ranges::any_of(x->inputs, [&](Value y) { return moved.contains(y); })) {
      const Values inputs(std::from_range, x->inputs | std::views::transform(now));
      moved[x] = x->kind == Kind::Map ? map(x->fn, x->dtype, inputs) : inputs[0];
    }
  }
  return moved.contains(logits) ? moved[logits] : logits;
}

/// Takes the first product out of each of an Attention's expressions, and leaves Scores in its place.
class Extractor {
 public:
  Extractor(DType dtype, bool transposes) : dtype_(dtype), transposes_(transposes) {}

  Value operator()(Value expression) {
    const Values chain = reachable({expression}, ends_chain);
    const auto product =
        std::ranges::find_if(chain, [&](Value x) { return is_matmul(x) && !replaced_.contains(x); });
    if (product != chain.end()) take(*product);
    for (const Value x : chain) {
      if (ends_chain(x) || std::ranges::none_of(x->inputs, [&](Value in) { return replaced_.contains(in); }))
        continue;
      Values inputs;
      for (const Value in : x->inputs) inputs.push_back(now(in));
      replaced_.emplace(x, x->kind == Kind::Map ? map(x->fn, x->dtype, inputs) : masked_as(x, inputs[0]));
    }
    return now(expression);
  }

  std::vector<AttentionParts::Product> products;
  Values taken;

 private:
  Value now(Value x) const {
    return replaced_.contains(x) ? replaced_.at(x) : transposes_ ? transposed(x) : x;
  }

  Value masked_as(Value mask, Value x) const {
    Coordinates at = axes_of(x->shape);
    if (transposes_) std::swap(at[at.size() - 2], at.back());
    return view(x, x->shape, axes_of(x->shape), {substitute(mask->conditions, at), mask->fill});
  }

  void take(Value product) {
    Graph& graph = *product->graph;
    double scale = 1;
    const auto side = [&](bool second) {
      return map(Fn::Cast, dtype_, {without_scale(with_all_batches(product, second ? 1 : 0), scale)});
    };
    const Shape shape = now(product)->shape;
    const Value scores = graph.add({.kind = Kind::Scores,
                                    .dtype = DType::F32,
                                    .shape = shape,
                                    .number = static_cast<int>(products.size())});
    products.push_back({side(transposes_), side(!transposes_)});
    taken.push_back(product);
    const Value scaled =
        map(Fn::Mul, DType::F32, {scores, full(graph, shape, Scalar::of_float(DType::F32, scale))});
    replaced_.emplace(product, map(Fn::Narrow, product->dtype, {scaled}));
  }

  DType dtype_;
  bool transposes_;
  std::map<Value, Value> replaced_;
};

/// With the weights transposed, a softmax runs down the columns. So its statistics are computed first.
void normalize_by(Value statistics, AttentionParts& parts) {
  const auto line = [&](int number) {
    return broadcast(slice(statistics, statistics->rank() - 2, number, 1), parts.logits->shape);
  };
  const Value logits = parts.logits;
  const bool masked = is_mask(logits) && logits->fill.is(-INFINITY);
  const Value shifted = map(Fn::Sub, DType::F32, {masked ? logits->inputs[0] : logits, line(0)});
  parts.logits = masked ? rebuild(logits, {shifted}) : shifted;
  parts.factors = parts.has_factors() ? map(Fn::Mul, DType::F32, {parts.factors, line(1)}) : line(1);
  parts.normalizes = false;
}

Value recover(Value node, const AttentionFits& fits) {
  if (!is_matmul(node) || node->inputs[0]->rank() != node->rank()) return node;
  const Value left = node->inputs[0];
  if (regroups(left) && match(left->inputs[0])) {
    const Value product =
        batched_product(left->inputs[0], regrouped(with_all_batches(node, 1), left->inputs[0]->shape));
    const Value fused = recover(product, fits);
    return fused == product ? node : reshape(fused, node->shape);
  }
  const bool transposes = left->kind == Kind::View && transposed(left) == left->inputs[0];
  const auto weights = match(transposes ? left->inputs[0] : left);
  if (!weights || (transposes && weights->removes_nan)) return node;
  Value logits = logits_of(weights->softmax);
  if (std::ranges::none_of(reachable({logits}, ends_chain), is_matmul)) logits = in_one_shape(logits);
  const auto is_other_product = [&](Value x) { return is_matmul(x) && x->dtype != node->dtype; };
  const DType dtype = std::ranges::any_of(reachable({logits, weights->factors}, ends_chain), is_other_product)
                          ? DType::F32
                          : node->dtype;

  Graph& graph = *node->graph;
  Extractor extract(dtype, transposes);
  AttentionParts parts{
      .logits = extract(logits), .factors{}, .products{}, .zero_undefined_rows = weights->removes_nan};
  if (extract.products.empty()) return node;
  graph.source = format("{}, {}, {}", extract.taken[0]->source, weights->softmax->source, node->source);
  parts.factors = extract(weights->factors);
  parts.products = extract.products;
  parts.values = map(Fn::Cast, dtype, {transposed(with_all_batches(node, 1))});
  if (transposes) {
    Extractor upright(dtype, false);
    const Value statistics = attention(
        {upright(logits), full(graph, logits->shape, Scalar::of_int(DType::F32, 1)), upright.products});
    if (!fits(statistics)) return node;
    normalize_by(statistics, parts);
  }
  const Value result = attention(parts);
  return fits(result) ? map(Fn::Narrow, node->dtype, {result}) : node;
}

}  // namespace

void recover_attention(Graph& graph, const AttentionFits& fits) {
  rewrite(graph, [&](Value, Value node) { return recover(node, fits); });
}

}  // namespace treadle::graph
