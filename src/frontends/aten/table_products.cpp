// Matrix products and attention.
#include <cmath>

#include "frontends/aten/call.hpp"

namespace treadle::aten {
namespace {

using namespace ops;

Value product_of(Value a, Value b, int left_rank, int right_rank) {
  check(a->rank() == left_rank && b->rank() == right_rank, "expected ranks {} and {}, not shapes {} and {}",
        left_rank, right_rank, shape_text(a->shape), shape_text(b->shape));
  if (left_rank == 3) same_size(*a->graph, a->shape[0], b->shape[0], "the batch sizes");
  return matmul(a, b);
}

/// In the dtype that "out_dtype" asks for.
Value operand(const Call& in, Key key) {
  if (!in.has("out_dtype")) return in[key];
  const DType to = supported_dtype(in.integer("out_dtype"));
  check(
      to == in[key]->dtype || (to == DType::F32 && is_float(in[key]->dtype) && size_of(in[key]->dtype) == 2),
      "a product of {} cannot give {}", in[key]->dtype, to);
  return cast(in[key], to);
}

Row plain(int left_rank, int right_rank) {
  return [=](Call& in) { return product_of(operand(in, 0), operand(in, 1), left_rank, right_rank); };
}

/// With a beta of 0 the addend is not read, so its NaNs do not spread.
Value with_addend(const Call& in, Value product) {
  const auto scaled = [&](Value x, Key factor) {
    return in.is(factor, 1) ? x : narrow(widen(x) * in.as(factor, computed_as(x->dtype)), x->dtype);
  };
  const Value sum =
      in.is("beta", 0) ? scaled(product, "alpha") : scaled(product, "alpha") + scaled(operand(in, 0), "beta");
  check(sum->rank() == product->rank() && !proves_less(product->count(), sum->count()),
        "shape {} cannot be added to a product of shape {}", shape_text(in[0]->shape),
        shape_text(product->shape));
  return sum;
}

Row added(int left_rank, int right_rank) {
  return [=](Call& in) {
    return with_addend(in, product_of(operand(in, 1), operand(in, 2), left_rank, right_rank));
  };
}

Argument add_batches(Call& in) {
  const Value products = product_of(in[1], in[2], 3, 3);
  return with_addend(in, squeeze(ops::reduce(Reduction::Sum, products, {0}), {0}));
}

Argument add_outer(Call& in) {
  const DType dtype = in.promoted({0, 1, 2});
  const auto wide = [&](Key key) {
    return in.as(key, dtype == DType::Bool ? DType::I32 : computed_as(dtype));
  };
  check(in[1]->rank() == 1 && in[2]->rank() == 1, "expected vectors, not shapes {} and {}",
        shape_text(in[1]->shape), shape_text(in[2]->shape));
  const Value outer = unsqueeze(wide(1), {1}) * wide(2) * wide("alpha");
  return narrow(in.is("beta", 0) ? outer : outer + wide(0) * wide("beta"), dtype);
}

Argument cross(Call& in) {
  const int axis = in.axis("dim", in[0]);
  check(in[0]->rank() == in[1]->rank() && in[0]->rank() > 0 && fixed(in[0]->shape[axis]) == 3 &&
            fixed(in[1]->shape[axis]) == 3,
        "shapes {} and {} must both have 3 elements along axis {}", shape_text(in[0]->shape),
        shape_text(in[1]->shape), axis);
  const auto turned = [&](int operand, int by) {
    Coordinates at = axes_of(in[operand]->shape);
    at[axis] = (at[axis] + by) % 3;
    return widen(graph::view(in[operand], in[operand]->shape, at));
  };
  return narrow(turned(0, 1) * turned(1, 2) - turned(0, 2) * turned(1, 1), in[0]->dtype);
}

Argument grouped_product(Call& in) {
  check<UnsupportedError>(!in.has("bias"), "it takes no bias");
  check(!in.has("out_dtype") || dtype_of(in.integer("out_dtype")) == in[0]->dtype,
        "the result must be {}, as the operands are", in[0]->dtype);
  return grouped_matmul(in[0], in[1], in.optional("offs"));
}

Argument product_of_bytes(Call& in) {
  check(in[0]->rank() == 2 && in[1]->rank() == 2 && size_of(in[0]->dtype) == 1 && in[1]->dtype == DType::I8,
        "expected two matrices of int8");
  return matmul(cast(in[0], DType::I32), cast(in[1], DType::I32));
}

Argument product_with_bytes(Call& in) {
  check(in[1]->dtype == DType::I8 && in[2]->rank() == 1,
        "expected weights of int8, and a scale for each row");
  const Value sums = product_of(widen(in[0]), swap_last_axes(cast(in[1], computed_as(in[0]->dtype))), 2, 2);
  return narrow(sums * cast(in[2], sums->dtype), in[0]->dtype);
}

Argument sparse_product(Call& in) {
  const bool compressed = in.flag("compressed");
  return sparse_matmul({compressed ? in["rows"] : from_start(in["rows"]), from_start(in["columns"]),
                        in["values"], compressed ? in["rows"]->shape[0] - 1 : in.size("height"), compressed},
                       in["dense"]);
}

Argument sampled_product(Call& in) {
  return sampled_matmul(from_start(in[0]), from_start(in[1]), in[2], in[3]);
}

AttentionOptions options_of(const Call& in) {
  const Sym& width = in["query"]->shape.back();
  return {.scale = in.has("scale") ? in.real("scale") : 1 / std::sqrt(fixed(width)),
          .mask = in.optional(in.has("attn_bias") ? "attn_bias" : "attn_mask"),
          .causal = in.flag("is_causal"),
          .dropout = in.real("dropout_p")};
}

/// PyTorch's fused kernels differ in how many results they give. Past the second, only the one that holds the
/// random key for the gradient is of use; the rest are empty. Treadle's gradient needs no log-sum-exp.
Row attend(std::size_t results, std::size_t key_at, bool with_log_sum_exp) {
  return [=](Call& in) {
    AttentionOptions options = options_of(in);
    if (options.dropout > 0) options.key = in.random_key();
    Values all(results, in.full({0}, DType::I64, 0));
    all[0] = attention(in[0], in[1], in[2], options);
    if (with_log_sum_exp) all[1] = squeeze(log_sum_exp(attention_logits(in[0], in[1], options), {-1}), {-1});
    if (options.key) all.at(key_at) = options.key;
    in.follow(in.argument(0));
    return all;
  };
}

Argument attend_backward(Call& in) {
  AttentionOptions options = options_of(in);
  if (options.dropout > 0) options.key = in["philox_seed"];
  Values gradients = attention_gradients(in[0], in["query"], in["key"], in["value"], in["out"], options);
  in.follow(in.argument("query"));
  const Shape wanted = in.sizes("grad_input_mask");
  if (wanted.empty() || wanted[3] == 0 || !options.mask) gradients[3] = {};
  return gradients;
}

}  // namespace

Table composite_table() {
  const auto whole_attention = [](Call& in) {
    const AttentionOptions options = options_of(in);
    check<UnsupportedError>(options.dropout == 0, "dropout is not supported");
    return attention(in[0], in[1], in[2], options);
  };
  return {{"whole_attention", whole_attention},
          {"whole_matmul", [](Call& in) { return matmul(in[0], in[1]); }}};
}

Table product_table() {
  return {
      {"_grouped_mm", grouped_product},
      {"_int_mm", product_of_bytes},
      {"_scaled_dot_product_cudnn_attention", attend(9, 6, true)},
      {"_scaled_dot_product_cudnn_attention_backward", attend_backward},
      {"_scaled_dot_product_efficient_attention", attend(4, 2, true)},
      {"_scaled_dot_product_efficient_attention_backward", attend_backward},
      {"_scaled_dot_product_flash_attention", attend(9, 6, true)},
      {"_scaled_dot_product_flash_attention_backward", attend_backward},
      {"_scaled_dot_product_flash_attention_for_cpu", attend(2, 2, true)},
      {"_scaled_dot_product_flash_attention_for_cpu_backward", attend_backward},
      {"_scaled_dot_product_fused_attention_overrideable", attend(9, 6, false)},
      {"_scaled_dot_product_fused_attention_overrideable_backward", attend_backward},
      {"_weight_int8pack_mm", product_with_bytes},
      {"addbmm", add_batches},
      {"addmm", added(2, 2)},
      {"addmv", added(2, 1)},
      {"addr", add_outer},
      {"baddbmm", added(3, 3)},
      {"bmm", plain(3, 3)},
      {"dot", plain(1, 1)},
      {"linalg_cross", cross},
      {"mm", plain(2, 2)},
      {"mv", plain(2, 1)},
      {"treadle::sampled_product", sampled_product},
      {"treadle::sparse_product", sparse_product},
      {"vdot", plain(1, 1)},
  };
}

}  // namespace treadle::aten
