// Ops that make tensors: constants, ranges and random numbers.
#include <cmath>
#include <numbers>

#include "frontends/aten/call.hpp"
#include "ops/distributions.hpp"

namespace treadle::aten {
namespace {

using namespace ops;

Argument arange(Call& in) {
  const DType natural = in.promoted({"start", "end", "step"});
  const DType dtype = in.dtype(natural);
  check(!in.is("step", 0), "the step must not be 0");
  Sym count;
  if (is_float(natural)) {
    const double steps = std::ceil((in.real("end") - in.real("start", 0)) / in.real("step", 1));
    check(steps >= 0 && steps < 0x1p62, "the range from {} to {} does not fit the step {}",
          in.real("start", 0), in.real("end"), in.real("step", 1));
    count = static_cast<int64_t>(steps);
  } else {
    const int64_t step = in.has("step") ? in.integer("step") : 1;
    check(step != std::numeric_limits<int64_t>::min(), "the step {} has no opposite in int64", step);
    count = ceil_div((in.size("end") - (in.has("start") ? in.size("start") : 0)) * (step < 0 ? -1 : 1),
                     std::abs(step));
    check(!proves_less(count, 0), "the bounds do not fit the sign of the step {}", step);
  }
  const DType wide = !is_float(natural) || !is_float(dtype) ? DType::I64 : computed_as(dtype);
  Value values = in.iota({count}, 0, wide);
  if (in.has("step") && !in.is("step", 1)) values = values * in.as("step", wide);
  return cast(in.has("start") && !in.is("start", 0) ? values + in.as("start", wide) : values, dtype);
}

/// Each half counts from its own end, so that both ends are exact.
Row spaced(bool logarithmically) {
  return [=](Call& in) {
    const DType dtype = in.dtype(in.default_float());
    const DType wide = is_float(dtype) ? computed_as(dtype) : DType::F64;
    const Sym count = in.size("steps");
    // For an integer result PyTorch truncates the ends, unless one is the exponent of a single step.
    const auto end = [&](Key key) {
      const Value exact = in.as(key, wide);
      if (is_float(dtype)) return exact;
      const Value whole = cast(in.as(key, dtype), wide);
      return logarithmically ? where(equal(in.scalar(count, wide), 1), exact, whole) : whole;
    };
    check(!proves_less(count, 0), "the number of steps must not be negative, not {}", count);
    const Value values = evenly_spaced(end("start"), end("end"), count);
    return cast(logarithmically ? pow(in.as("base", wide), values) : values, dtype);
  };
}

Argument eye(Call& in) {
  const Shape shape{in.size("n"), in.size(in.has("m") ? "m" : "n")};
  return cast(equal(in.iota(shape, 0, DType::I32), in.iota(shape, 1, DType::I32)),
              in.dtype(in.default_float()));
}

Argument fill(Call& in) {
  in.follow(in.argument(0));
  return expand(in.has("value") ? in.as("value", in[0]->dtype) : in.full({}, in[0]->dtype, 0), in[0]->shape);
}

/// `body` turns uniform numbers into the distribution's, of the first argument's shape and dtype.
Row from_uniform(Value (*body)(const Call&, Value)) {
  return [=](Call& in) {
    const DType dtype = in[0]->dtype == DType::F64 ? DType::F64 : DType::F32;
    return narrow(body(in, random_uniform(in.random_key(), in[0]->shape, dtype)), in[0]->dtype);
  };
}

Argument uniform(Call& in) {
  const DType dtype = in[0]->dtype;
  check(is_float(dtype), "the tensor must be floating-point, not {}", dtype);
  const Value low = in.as("from", computed_as(dtype));
  const Value high = in.as("to", computed_as(dtype));
  const Value drawn = cast(low + (high - low) * random_uniform(in.random_key(), in[0]->shape, dtype), dtype);
  return where(less(drawn, cast(high, dtype)), drawn, cast(low, dtype));
}

Value normal(Call& in) {
  const bool shaped = in.has("size");
  const DType dtype = shaped           ? in.dtype(in.default_float())
                      : in.has("self") ? in[0]->dtype
                                       : in.promoted({"mean", "std"});
  check(is_float(dtype), "the tensor must be floating-point, not {}", dtype);
  const Value mean = in.as("mean", computed_as(dtype));
  const Value deviation = in.as("std", computed_as(dtype));
  const Shape shape = shaped ? in.sizes("size") : in.has("self") ? in[0]->shape : (mean + deviation)->shape;
  return mean + deviation * random_normal(in.random_key(), shape, dtype);
}

Argument normal_op(Call& in) {
  return narrow(normal(in), in.has("size")   ? in.dtype(in.default_float())
                            : in.has("self") ? in[0]->dtype
                                             : in.promoted({"mean", "std"}));
}

Argument integers(Call& in) {
  const DType dtype = in[0]->dtype;
  const auto number = [&](int64_t value) {
    return graph::full(in.graph, {}, Scalar::of_int(DType::I64, value));
  };
  const int digits = dtype == DType::BF16 ? 8 : dtype == DType::F16 ? 11 : dtype == DType::F32 ? 24 : 53;
  const int64_t last = in.has("to")      ? in.integer("to") - 1
                       : is_float(dtype) ? int64_t{1} << digits
                                         : Scalar::highest(dtype).as_int();
  const int64_t first = in.has("from") ? in.integer("from") : 0;
  check(first <= last, "'from' must be less than 'to', not {} and {}", first, last + 1);
  const auto count =
      static_cast<int64_t>(static_cast<std::uint64_t>(last) - static_cast<std::uint64_t>(first) + 1);
  const Value bits = random_integers(in.random_key(), in[0]->shape);
  if (count == 0) return cast(bits, dtype);
  const Value positive = bits & number(std::numeric_limits<int64_t>::max());
  check<UnsupportedError>(count > 0 || count == std::numeric_limits<int64_t>::min(),
                          "a range of more than 2^63 integers is not supported");
  return cast((count < 0 ? positive : apply(Fn::Rem, {positive, number(count)})) + number(first), dtype);
}

Value exponential(const Call& in, Value u) {
  // A result of zero would be divided by when sampling.
  return maximum(-log1p(-u), like(u, 0x1p-25)) / in.as("lambd", u->dtype);
}

Row gamma_row(bool as_shares) {
  return [=](Call& in) {
    const DType dtype = in[0]->dtype;
    check(is_float(dtype), "the tensor must be floating-point, not {}", dtype);
    const Value logarithms = random_log_gamma(in.random_key(), widen(in[0]));
    // PyTorch keeps a sample off the ends of its range, where its density has no logarithm.
    const double least = dtype == DType::F16 ? 0x1p-14 : dtype == DType::F64 ? 0x1p-1022 : 0x1p-126;
    const Value most = as_shares ? widen(next_after(in.full({}, dtype, 1), in.full({}, dtype, 0))) : Value();
    return narrow(
        clip(as_shares ? softmax(logarithms, {-1}) : exp(logarithms), like(logarithms, least), most), dtype);
  };
}

}  // namespace

Table factory_table() {
  // clang-format off
  return {
      {"_sample_dirichlet", gamma_row(true)},
      {"_standard_gamma", gamma_row(false)},
      {"arange", arange},
      {"bernoulli", from_uniform([](const Call& in, Value u) { return less(u, in.as(in.has("p") ? "p" : "self", u->dtype)); })},
      {"binomial", [](Call& in) { return narrow(random_binomial(in.random_key(), widen(in[0]), widen(in[1])), in[0]->dtype); }},
      {"cauchy", from_uniform([](const Call& in, Value u) { return in.as("median", u->dtype) + in.as("sigma", u->dtype) * sin_pi(u - 0.5) / sin_pi(u + 0x1p-25); })},
      {"exponential", from_uniform(exponential)},
      {"eye", eye},
      {"fill", fill},
      {"geometric", from_uniform([](const Call& in, Value u) { return floor(log1p(-u) / log1p(-in.as("p", u->dtype))) + 1; })},
      {"linspace", spaced(false)},
      {"logspace", spaced(true)},
      {"log_normal", [](Call& in) { return narrow(exp(normal(in)), in[0]->dtype); }},
      {"normal", normal_op},
      {"normal_functional", normal_op},
      {"poisson", [](Call& in) { return narrow(random_poisson(in.random_key(), widen(in[0])), in[0]->dtype); }},
      {"random", integers},
      {"randperm", [](Call& in) { return cast(arg_sort(random_integers(in.random_key(), {in.size("n")}), 0, false), in.dtype(DType::I64)); }},
      {"uniform", uniform},
      {"zero", fill},
  };
  // clang-format on
}

}  // namespace treadle::aten
