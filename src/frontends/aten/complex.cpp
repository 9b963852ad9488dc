// Builds an op on complex numbers: from its real row where that serves, and else from a row of its own.
#include "frontends/aten/complex.hpp"

#include <cmath>

namespace treadle::aten {

using namespace ops;
using C = Complex;

Argument joined(const C& z, DType dtype) {
  const Shape shape = broadcast_shapes(*z.real->graph, z.real->shape, z.imaginary->shape);
  return z.moved([&](Value x) { return expand(narrow(x, dtype), shape); });
}
Argument joined(Value x, DType dtype) { return x->dtype == DType::Bool ? x : narrow(x, dtype); }

C operand(const Call& in, Key key, DType dtype) {
  const Value real = in.as(key, computed_as(dtype));
  const auto& imaginary = in.argument(key).imaginary;
  return imaginary ? C{real, in.convert(*imaginary, real->dtype)} : from_real(real);
}

namespace {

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

/// An op that asks only whether elements are zero.
Argument of_truths(Call& in, const Row& row) {
  Call real = in.with([&](const std::string&, const Argument& given) {
    return given.imaginary ? in.convert(given, DType::Bool) | in.convert(*given.imaginary, DType::Bool)
                           : given;
  });
  return row(real);
}

/// The variances of the parts add up. `root` is whether the row gives a deviation.
Argument spread(Call& in, const Row& row, bool root) {
  Argument result = part_by_part(in, row);
  Argument& first = result.items.empty() ? result : result.items[0];
  const C parts = C{first.tensor, first.imaginary->tensor}.moved(widen);
  first = narrow(root ? modulus(parts) : parts.real + parts.imaginary, first.tensor->dtype);
  return result;
}

}  // namespace

Argument call_complex(std::string_view op, Call& in, const Row& real_row) {
  static const Table kOwn = complex_arithmetic_table();
  // clang-format off
  static const std::set<std::string_view> kByParts{
      "_index_put_impl", "_unsafe_index", "_unsafe_index_put", "_unsafe_view", "add", "alias", "cat", "clone",
      "constant_pad_nd", "cumsum", "detach", "expand", "fill", "flip", "gather", "index", "index_add",
      "index_copy", "index_fill", "index_put", "index_select", "masked_fill", "mean", "nan_to_num", "neg",
      "permute", "repeat", "roll", "rsub", "scatter", "scatter_add", "select", "slice", "split",
      "split_with_sizes", "squeeze", "stack", "sub", "sum", "t", "transpose", "tril", "triu", "unbind",
      "unfold", "uniform", "unsqueeze", "view", "where", "zero"};
  // clang-format on
  static const Table kReady = [] {
    Table merged = fourier_table();
    merged.merge(complex_factory_table());
    merged.merge(complex_view_table());
    return merged;
  }();
  check(in.text("rounding_mode").empty(), "a complex quotient cannot be rounded");
  if (kReady.contains(op) || op.starts_with("sym_") || op == "_linalg_solve_ex" || op == "linalg_inv_ex")
    return real_row(in);
  if (op == "copy" || op == "_to_copy") return converted(in, real_row);
  if (op == "linalg_vector_norm" || op == "norm") return of_moduli(in, real_row);
  if (op == "all" || op == "any" || op == "nonzero_static" || op.starts_with("logical_"))
    return of_truths(in, real_row);
  if (op == "std" || op == "std_mean" || op == "var" || op == "var_mean")
    return spread(in, real_row, op.starts_with("std"));
  if (op == "eye") return from_real(real_row(in).tensor);
  if (op.starts_with("reflection_pad") || op.starts_with("replication_pad"))
    return part_by_part(in, real_row);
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
