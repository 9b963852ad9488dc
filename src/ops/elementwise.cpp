#include <cmath>
#include <numbers>

#include "base/check.hpp"
#include "graph/fold.hpp"
#include "ops/ops.hpp"

namespace treadle::ops {
namespace {

bool is_defined(Fn fn, DType dtype) {
  switch (fn) {
    case Fn::Eq: return true;
    case Fn::And:
    case Fn::Or:
    case Fn::Xor:
    case Fn::Not: return !is_float(dtype);
    case Fn::Random:
    case Fn::Shl:
    case Fn::Shr: return !is_float(dtype) && dtype != DType::Bool;
    case Fn::Rem:
    case Fn::Add:
    case Fn::Sub:
    case Fn::Mul:
    case Fn::Div:
    case Fn::Neg:
    case Fn::Abs:
    case Fn::Lt:
    case Fn::Le:
    case Fn::Min:
    case Fn::Max:
    case Fn::Pow: return dtype != DType::Bool;
    default: return is_float(dtype);
  }
}

void check_same_dtype(Value a, Value b) {
  check(a->dtype == b->dtype, "inputs have different dtypes: {} and {}", a->dtype, b->dtype);
}

Value broadcast_map(Fn fn, DType result, Values inputs) {
  Shape shape;
  for (const Value x : inputs) shape = broadcast_shapes(*x->graph, shape, x->shape);
  for (Value& x : inputs) x = graph::broadcast(x, shape);
  return graph::map(fn, result, inputs);
}

/// Runs `body` on `x` as F32, so that its constants and steps are not rounded to a narrower float.
template <class Body>
Value in_float(Value x, Body body) {
  check(is_float(x->dtype), "the input must be floating-point, not {}", x->dtype);
  return narrow(body(widen(x)), x->dtype);
}

}  // namespace

Value like(Value model, double number) {
  return graph::full(*model->graph, {}, Scalar::of_float(model->dtype, number));
}

Value scalar(graph::Graph& graph, const Sym& size, DType dtype) {
  return cast(graph::symbols(graph, dtype == DType::I64 ? dtype : DType::I32, {}, {size}), dtype);
}

Value cast(Value x, DType to) { return graph::map(Fn::Cast, to, {x}); }

Value widen(Value x) { return cast(x, computed_as(x->dtype)); }

Value narrow(Value x, DType to) {
  return graph::map(is_float(to) && is_float(x->dtype) ? Fn::Narrow : Fn::Cast, to, {x});
}

Value apply(Fn fn, Values inputs) {
  const DType dtype = inputs[0]->dtype;
  check_same_dtype(inputs.front(), inputs.back());
  check<UnsupportedError>(is_defined(fn, dtype), "{} is not supported for {}", name_of(fn), dtype);
  const bool compares = fn == Fn::Eq || fn == Fn::Lt || fn == Fn::Le || fn == Fn::IsNan;
  return broadcast_map(fn, compares ? DType::Bool : dtype, std::move(inputs));
}

Value where(Value condition, Value a, Value b) {
  check(condition->dtype == DType::Bool, "the condition must be bool, not {}", condition->dtype);
  check_same_dtype(a, b);
  return broadcast_map(Fn::Select, a->dtype, {condition, a, b});
}

Value less(Value a, Value b) { return apply(Fn::Lt, {a, b}); }

Value clip(Value x, Value low, Value high) {
  if (low) x = apply(Fn::Max, {x, low});
  return high ? apply(Fn::Min, {x, high}) : x;
}

Value pow(Value x, Value exponent) {
  if (const auto power = graph::uniform_value(exponent);
      power && exponent->rank() <= x->rank() && exponent->count() == 1) {
    if (power->is(1)) return x;
    if (power->is(2)) return x * x;
    if (power->is(-1) && is_float(x->dtype)) return 1 / x;
    if (power->is(3)) return narrow(widen(x) * widen(x) * widen(x), x->dtype);
  }
  const DType common = is_float(x->dtype) || !is_float(exponent->dtype) ? widen(x)->dtype : DType::F32;
  return narrow(apply(Fn::Pow, {cast(x, common), cast(exponent, common)}), x->dtype);
}

Value modulo(Value a, Value b) {
  const Value rest = apply(Fn::Rem, {a, b});
  const Value zero = like(a, 0);
  const Value opposed = where(less(b, zero), less(zero, rest), less(rest, zero));
  return where(opposed, rest + b, rest);
}

Value sign(Value x) {
  return where(less(like(x, 0), x), like(x, 1), where(less(x, like(x, 0)), like(x, -1), x));
}

Value is_inf(Value x, bool negative, bool positive) {
  // A fused F16 may be held as F32, where it has not yet overflowed.
  if (is_half(x->dtype)) x = cast(widen(x), x->dtype);
  const auto is = [&](bool wanted, double infinity) {
    return wanted ? apply(Fn::Eq, {x, like(x, infinity)})
                  : graph::full(*x->graph, x->shape, Scalar::of_int(DType::Bool, 0));
  };
  return apply(Fn::Or, {is(negative, -INFINITY), is(positive, INFINITY)});
}

Value relu(Value x) { return clip(x, like(x, 0), {}); }

Value leaky_relu(Value x, Value slope) {
  return narrow(where(less(x, like(x, 0)), widen(x) * widen(slope), widen(x)), x->dtype);
}

Value elu(Value x, double alpha) {
  return in_float(x, [&](Value v) {
    // exp(v) - 1 as 2t / (1 - t) with t = tanh(v / 2), which keeps its precision near zero.
    const Value t = apply(Fn::Tanh, {v * 0.5});
    return where(less(v, like(v, 0)), t * (2 * alpha) / (1 - t), v);
  });
}

Value sigmoid(Value x) {
  return in_float(x, [](Value v) { return 1 / (1 + exp(apply(Fn::Neg, {v}))); });
}

Value hard_sigmoid(Value x, double alpha, double beta) {
  return in_float(x, [&](Value v) { return clip(v * alpha + beta, like(v, 0), like(v, 1)); });
}

Value softplus(Value x) {
  return in_float(
      x, [](Value v) { return relu(v) + apply(Fn::Log1p, {exp(apply(Fn::Neg, {apply(Fn::Abs, {v})}))}); });
}

Value gelu(Value x, bool with_tanh) {
  return in_float(x, [&](Value v) {
    if (!with_tanh) return v * (0.5 + 0.5 * apply(Fn::Erf, {v * (std::numbers::sqrt2 / 2)}));
    const double slope = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
    return v * sigmoid(v * (slope + v * v * (slope * 0.044715)));
  });
}

}  // namespace treadle::ops
