// Values rounded to the codes that they would be stored as, for training that is aware of quantisation.
#include "frontends/aten/call.hpp"
#include "ops/functions.hpp"

namespace treadle::aten {
namespace {

using namespace ops;

/// The result, and where it was not clipped. A zero point that is a float is added before the rounding.
Values through_codes(Call& in, Value scale, Value zero) {
  check(is_float(in[0]->dtype), "the input must be floating-point, not {}", in[0]->dtype);
  check(in.integer("quant_min") <= in.integer("quant_max"), "quant_min must not be above quant_max");
  in.follow(in.argument(0));
  const bool shifts_first = is_float(zero->dtype);
  const Value x = widen(in[0]);
  scale = cast(scale, DType::F32);
  zero = cast(zero, x->dtype);
  const Value steps = x * cast(quotient(like(scale, 1), scale), x->dtype);
  const Value code = shifts_first ? apply(Fn::Round, {steps + zero}) : apply(Fn::Round, {steps}) + zero;
  const Value low = in.scalar(in.integer("quant_min"), x->dtype);
  const Value kept = where(is_nan(code), low, clip(code, low, in.scalar(in.integer("quant_max"), x->dtype)));
  return {narrow((kept - zero) * cast(scale, x->dtype), in[0]->dtype), equal(kept, code)};
}

Argument by_numbers(Call& in) {
  return through_codes(in, in.as("scale", DType::F32), in.as("zero_point", DType::I32));
}

Argument by_tensors(Call& in) {
  const auto one = [&](Key key) { return ops::reshape(in[key], {}); };
  const Values results = through_codes(in, one("scale"), cast(one("zero_point"), DType::I32));
  const Value off = equal(one("fake_quant_enabled"), 0);
  return Values{where(off, in[0], results[0]), off | results[1]};
}

Argument by_channel(Call& in) {
  const int axis = in.axis("axis", in[0]);
  const auto along = [&](Key key) {
    check(in[key]->rank() == 1 && in[0]->rank() > 0,
          "scales and zero points must be vectors, not of shape {}", shape_text(in[key]->shape));
    same_size(in.graph, in[key]->shape[0], in[0]->shape[axis], "the numbers of scales and of channels");
    return unsqueeze(in[key], axes_between(1, in[0]->rank() - axis));
  };
  return through_codes(in, along("scale"), along("zero_point"));
}

}  // namespace

Table fake_quantization_table() {
  return {
      {"_fake_quantize_per_tensor_affine_cachemask_tensor_qparams", by_tensors},
      {"fake_quantize_per_channel_affine_cachemask", by_channel},
      {"fake_quantize_per_tensor_affine_cachemask", by_numbers},
  };
}

}  // namespace treadle::aten
