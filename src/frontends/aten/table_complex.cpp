// Complex numbers, as pairs of real tensors, and Fourier transforms.
#include <cmath>

#include "frontends/aten/call.hpp"
#include "ops/complex.hpp"

namespace treadle::aten {
namespace {

using namespace ops;
using C = Complex;

Argument joined(const C& z, DType dtype) {
  const Shape shape = broadcast_shapes(*z.real->graph, z.real->shape, z.imaginary->shape);
  return z.moved([&](Value x) { return expand(narrow(x, dtype), shape); });
}
Argument joined(Value x, DType dtype) { return x->dtype == DType::Bool ? x : narrow(x, dtype); }

/// In the dtype that `dtype` is computed in.
C operand(const Call& in, Key key, DType dtype) {
  const Value real = in.as(key, computed_as(dtype));
  const auto& imaginary = in.argument(key).imaginary;
  return imaginary ? C{real, in.convert(*imaginary, real->dtype)} : from_real(real);
}

/// The first `operands` arguments decide the dtype. `body` takes any number of the first arguments.
template <class Result, class... Args>
Row arithmetic(int operands, Result (*body)(Args...)) {
  return [=](Call& in) {
    std::vector<Argument> given;
    for (int i = 0; i < operands; ++i) given.push_back(in.argument(i));
    const DType dtype = in.floating(in.promoted(given));
    Argument result = [&]<int... I>(std::integer_sequence<int, I...>) {
      return joined(body(operand(in, I, dtype)...), dtype);
    }(std::make_integer_sequence<int, sizeof...(Args)>());
    for (int i = operands - 1; i >= 0; --i) {
      if (given[i].tensor && given[i].tensor->shape == result.tensor->shape) in.follow(given[i]);
    }
    return result;
  };
}

Argument power(Call& in) {
  using Z = const C&;
  if (in.argument(1).imaginary == nullptr) {
    if (in.is(1, 1)) return arithmetic(2, +[](Z z) { return z; })(in);
    if (in.is(1, 2)) return arithmetic(2, +[](Z z) { return z * z; })(in);
    if (in.is(1, 3)) return arithmetic(2, +[](Z z) { return z * z * z; })(in);
  }
  return arithmetic(
      2, +[](Z z, Z w) {
        const C of_zero = from_real(where(less(0, w.real), like(w.real, 0), NAN));
        return either(is_zero(w), from_real(like(z.real, 1)),
                      either(is_zero(z), of_zero, exponential(w * logarithm(z))));
      })(in);
}

/// With a beta of 0 the addend is not read.
Argument added_product(Call& in) {
  const DType dtype = in.promoted({0, 1, 2});
  const auto get = [&](Key key) { return operand(in, key, dtype); };
  const C product = times(get(1), get(2), matmul) * get("alpha");
  const bool alone = in.is("beta", 0) && !in.argument("beta").imaginary;
  return joined(alone ? product : product + get(0) * get("beta"), dtype);
}

enum class Signal : std::uint8_t { Real, Complex };

/// A spectrum of `length`, from its first half.
C whole_spectrum(const C& half, int axis, int64_t length) {
  return half.moved([&, imaginary = false](Value x) mutable {
    const Value mirror = graph::slice(x, axis, (length - 1) / 2, (length - 1) / 2, -1);
    return ops::concat(
        {graph::slice(x, axis, 0, length / 2 + 1), std::exchange(imaginary, true) ? -mirror : mirror}, axis);
  });
}

/// The last of the axes is the one of which a real signal has half a spectrum, so it is next to that signal.
Row transform(Signal from, Signal to) {
  return [=](Call& in) {
    const DType dtype = in[0]->dtype;
    check(is_float(dtype), "the input must be floating-point, not {}", dtype);
    C z = from == Signal::Real ? C{widen(in[0]), {}} : operand(in, 0, dtype);
    std::vector<int> axes;
    for (const int64_t axis : in.integers("dim")) axes.push_back(normalize_axis(axis, in[0]->rank()));
    if (from == Signal::Real) std::ranges::reverse(axes);
    for (const int axis : axes) {
      if (to == Signal::Real && axis == axes.back()) z = whole_spectrum(z, axis, in.integer("last_dim_size"));
      const int64_t length = fixed(z.real->shape[axis]);
      check(length > 0, "a transform needs at least one element");
      const double scale = std::pow(length, -0.5 * in.real("normalization"));
      const int64_t kept = in.flag("onesided") && axis == axes[0] ? length / 2 + 1 : length;
      z = fourier(z.moved([&](Value x) { return scale == 1 ? x : x * scale; }), axis,
                  to == Signal::Real || (from == Signal::Complex && !in.flag("forward")))
              .moved([&](Value x) { return graph::slice(x, axis, 0, kept); });
    }
    if (!z.imaginary) z = from_real(z.real);
    return to == Signal::Real ? joined(z.real, dtype) : joined(z, dtype);
  };
}

Argument conjugated(Call& in) {
  return in.argument(0).imaginary ? arithmetic(1, conjugate)(in) : Argument(in[0]);
}

Argument imaginary_part(const Call& in, const Argument& z) {
  if (z.imaginary) return *z.imaginary;
  Argument zero = z.tag == Tag::Tensor ? Argument(in.full(z.tensor->shape, z.tensor->dtype, 0)) : z;
  if (z.tag == Tag::Number || z.tag == Tag::Integer) zero = Number(0.0);
  for (Argument& item : zero.items) item = imaginary_part(in, item);
  return zero;
}

void attach(Argument& real, const Argument& imaginary) {
  if (real.tensor) real.imaginary = std::make_shared<Argument>(imaginary);
  for (std::size_t i = 0; i < real.items.size(); ++i) attach(real.items[i], imaginary.items[i]);
}

/// An op that only moves and adds elements treats each part as it does real numbers.
Argument part_by_part(Call& in, const Row& row) {
  static const std::set<std::string, std::less<>> kData{"self", "input",  "other", "tensors", "grad_output",
                                                        "src",  "source", "value", "values"};
  check<UnsupportedError>(!in.has("reduce"), "complex tensors cannot be scattered with `reduce`");
  Call second = in.with([&](const std::string& name, const Argument& given) {
    check<UnsupportedError>(kData.contains(name) || !given.imaginary, "`{}` cannot be complex", name);
    return kData.contains(name) ? imaginary_part(in, given) : given;
  });
  Argument result = row(in);
  attach(result, row(second));
  return result;
}

Argument converted(Call& in, const Row& row) {
  const bool stays = in.has("src")     ? in.argument(0).imaginary != nullptr
                     : in.has("dtype") ? is_complex(in.integer("dtype"))
                                       : true;
  if (stays) return part_by_part(in, row);
  Argument real = row(in);
  if (real.tensor->dtype != DType::Bool) return real;
  return real.tensor | in.convert(*in.argument(in.has("src") ? 1 : 0).imaginary, DType::Bool);
}

/// An op that is linear in each of two arguments multiplies their parts as it does real numbers.
Argument bilinear(Call& in, const Row& row, std::string_view first, std::string_view second) {
  const auto of_parts = [&](bool first_imaginary, bool second_imaginary) {
    Call real = in.with([&](const std::string& name, const Argument& given) {
      const bool imaginary = (name == first && first_imaginary) || (name == second && second_imaginary);
      return imaginary ? imaginary_part(in, given) : given;
    });
    return row(real).tensor;
  };
  const Value product = of_parts(false, false);
  return joined({product - of_parts(true, true), of_parts(false, true) + of_parts(true, false)},
                product->dtype);
}

Argument of_moduli(Call& in, const Row& row) {
  const Argument moduli = arithmetic(1, modulus)(in);
  Call real = in.with(
      [&](const std::string& name, const Argument& given) { return name == "self" ? moduli : given; });
  return row(real);
}

}  // namespace

Table fourier_table() {
  using Z = const C&;
  return {
      {"_conj_physical", conjugated},
      {"_fft_c2c", transform(Signal::Complex, Signal::Complex)},
      {"_fft_c2r", transform(Signal::Complex, Signal::Real)},
      {"_fft_r2c", transform(Signal::Real, Signal::Complex)},
      {"complex", arithmetic(
                      2, +[](Z a, Z b) { return C{a.real, b.real}; })},
      {"conj_physical", conjugated},
      {"polar", arithmetic(
                    2, +[](Z a, Z b) { return polar(a.real, b.real); })},
  };
}

Table complex_view_table() {
  const auto pairs = [](Call& in) {
    const C z = operand(in, 0, in[0]->dtype).moved([](Value x) { return unsqueeze(x, {-1}); });
    return narrow(ops::concat({z.real, z.imaginary}, -1), in[0]->dtype);
  };
  const auto from_pairs = [](Call& in) {
    const auto part = [&](int i) { return squeeze(ops::slice(in[0], -1, i, i + 1, 1), {-1}); };
    return joined({part(0), part(1)}, in[0]->dtype);
  };
  return {{"_conj", conjugated}, {"view_as_complex", from_pairs}, {"view_as_real", pairs}};
}

Argument call_complex(std::string_view op, Call& in, const Row& real_row) {
  using Z = const C&;
  static const Row kProduct = arithmetic(2, +[](Z a, Z b) { return times(a, b, matmul); });
  // clang-format off
  static const Table kOwn{
      {"abs", arithmetic(1, modulus)},
      {"add", arithmetic(2, +[](Z a, Z b, Z alpha) { return a + b * alpha; })},
      {"addcdiv", arithmetic(3, +[](Z x, Z a, Z b, Z factor) { return x + a * factor / b; })},
      {"addcmul", arithmetic(3, +[](Z x, Z a, Z b, Z factor) { return x + a * factor * b; })},
      {"addmm", added_product},
      {"addmv", added_product},
      {"angle", arithmetic(1, +[](Z z) { return atan2(z.imaginary, z.real); })},
      {"baddbmm", added_product},
      {"bmm", kProduct},
      {"cos", arithmetic(1, +[](Z z) { return C{apply(Fn::Cos, {z.real}) * cosh(z.imaginary), -apply(Fn::Sin, {z.real}) * sinh(z.imaginary)}; })},
      {"div", arithmetic(2, +[](Z a, Z b) { return a / b; })},
      {"dot", kProduct},
      {"eq", arithmetic(2, same)},
      {"exp", arithmetic(1, exponential)},
      {"isnan", arithmetic(1, +[](Z z) { return is_nan(z.real) | is_nan(z.imaginary); })},
      {"log", arithmetic(1, logarithm)},
      {"mm", kProduct},
      {"mul", arithmetic(2, +[](Z a, Z b) { return a * b; })},
      {"mv", kProduct},
      {"ne", arithmetic(2, +[](Z a, Z b) { return ~same(a, b); })},
      {"pow", power},
      {"reciprocal", arithmetic(1, one_over)},
      {"rsqrt", arithmetic(1, +[](Z z) { return one_over(square_root(z)); })},
      {"rsub", arithmetic(2, +[](Z a, Z b, Z alpha) { return b - a * alpha; })},
      {"sgn", arithmetic(1, unit)},
      {"sin", arithmetic(1, +[](Z z) { return C{apply(Fn::Sin, {z.real}) * cosh(z.imaginary), apply(Fn::Cos, {z.real}) * sinh(z.imaginary)}; })},
      {"sqrt", arithmetic(1, square_root)},
      {"sub", arithmetic(2, +[](Z a, Z b, Z alpha) { return a - b * alpha; })},
      {"vdot", arithmetic(2, +[](Z a, Z b) { return times(conjugate(a), b, matmul); })},
      {"whole_matmul", kProduct},
  };
  static const std::set<std::string_view> kByParts{
      "_index_put_impl", "_unsafe_index", "_unsafe_index_put", "_unsafe_view", "add", "alias", "cat", "clone",
      "constant_pad_nd", "cumsum", "detach", "expand", "fill", "flip", "gather", "index", "index_add",
      "index_copy", "index_fill", "index_put", "index_select", "masked_fill", "mean", "neg", "permute",
      "reflection_pad1d", "reflection_pad1d_backward", "repeat", "roll", "rsub", "scatter", "scatter_add",
      "select", "slice", "split", "split_with_sizes", "squeeze", "stack", "sub", "sum", "t", "transpose", "tril",
      "triu", "unbind", "unfold", "uniform", "unsqueeze", "view", "where", "zero"};
  // clang-format on
  static const Table kReady = [] {
    Table merged = fourier_table();
    merged.merge(complex_view_table());
    return merged;
  }();
  check(in.text("rounding_mode").empty(), "a complex quotient cannot be rounded");
  if (kReady.contains(op) || op.starts_with("sym_") || op == "_linalg_solve_ex" || op == "linalg_inv_ex")
    return real_row(in);
  if (op == "copy" || op == "_to_copy") return converted(in, real_row);
  if (op == "linalg_vector_norm" || op == "norm") return of_moduli(in, real_row);
  if (op == "linalg_cross") return bilinear(in, real_row, "self", "other");
  if (op == "treadle::sampled_product") return bilinear(in, real_row, "a", "b");
  if (op == "treadle::sparse_product") return bilinear(in, real_row, "values", "dense");
  const bool stays_complex = !in.has("dtype") || (op != "view" && is_complex(in.integer("dtype")));
  if (kByParts.contains(op) && stays_complex && !in.argument("alpha").imaginary)
    return part_by_part(in, real_row);
  if (op == "normal" && in.has("self")) {
    // The two parts share the variance.
    Call half = in.with([&](const std::string& name, const Argument& given) {
      return name == "std" ? Number(in.real("std") * std::sqrt(0.5)) : given;
    });
    return part_by_part(half, real_row);
  }
  const auto own = kOwn.find(op);
  check<UnsupportedError>(own != kOwn.end(), "complex tensors are not supported");
  return own->second(in);
}

}  // namespace treadle::aten
