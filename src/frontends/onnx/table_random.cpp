// Ops that draw random numbers.
#include "base/check.hpp"
#include "frontends/onnx/call.hpp"
#include "ops/decoding.hpp"

namespace treadle::onnx {
namespace {

using namespace ops;

/// `copies` the shape and the dtype of its input.
auto drawn(bool normal, bool copies) {
  return [normal, copies](const Call& in) {
    const Integers given = in.integers("shape");
    const DType dtype = in.dtype("dtype", copies ? in[0]->dtype : DType::F32);
    check(is_float(dtype), "it gives floats, not {}", dtype);
    const Shape shape = copies ? in[0]->shape : expand(in.scalar(0), {given.begin(), given.end()})->shape;
    const double start = in.real(normal ? "mean" : "low", 0);
    const double scale = normal ? in.real("scale", 1) : in.real("high", 1) - start;
    return narrow((normal ? random_normal : random_uniform)(in.random_key(), shape, dtype) * scale + start,
                  dtype);
  };
}

/// True with the chance `p`.
Value chance(const Call& in, Value p) {
  return less(random_uniform(in.random_key(), in[0]->shape, DType::F32), cast(p, DType::F32));
}

Outputs dropout(const Call& in) {
  if (!in.optional(2) || !in.holds(in[2])) {
    return Values{in[0], graph::full(in.graph, in[0]->shape,
                                     Scalar::of_int(in.opset() < 10 ? in[0]->dtype : DType::Bool, 1))};
  }
  const Value x = widen(in[0]);
  const Value ratio = in.optional(1) ? cast(ops::reshape(in[1], {}), x->dtype) : like(x, 0.5);
  const Value kept = ~chance(in, ratio);
  return Values{narrow(where(kept, x / (1 - ratio), 0), in[0]->dtype), kept};
}

Value multinomial(const Call& in) {
  const Value logits = unsqueeze(cast(in.ranked(0, 2), DType::F32), {1});
  const Shape shape{logits->shape[0], in.integer("sample_size", 1)};
  const Value rows =
      ops::reshape(expand(logits, {shape[0], shape[1], 1}), {product(shape), logits->shape[2]});
  return cast(ops::reshape(draw(rows, in.random_key()), shape), in.dtype("dtype", DType::I32));
}

}  // namespace

Table random_table() {
  return {
      {"Bernoulli", [](const Call& in) { return cast(chance(in, in[0]), in.dtype("dtype", in[0]->dtype)); }},
      {"Dropout", dropout},
      {"Multinomial", multinomial},
      {"RandomNormal", drawn(true, false)},
      {"RandomNormalLike", drawn(true, true)},
      {"RandomUniform", drawn(false, false)},
      {"RandomUniformLike", drawn(false, true)},
  };
}

}  // namespace treadle::onnx
