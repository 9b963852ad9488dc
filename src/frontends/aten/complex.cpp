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

/// The two parts share the variance.
Argument normal(Call& in, const Row& row) {
  check<UnsupportedError>(in.has("self"), "complex tensors are not supported");
  Call half = in.with([&](const std::string& name, const Argument& given) {
    return name == "std" ? Number(in.real("std") * std::sqrt(0.5)) : given;
  });
  return part_by_part(half, row);
}

/// How an op is built from its real row.
using Route = std::function<Argument(Call&, const Row&)>;
using Routes = std::map<std::string, Route, std::less<>>;

Routes routes() {
  Routes all;
  const auto add = [&](const Route& route, std::initializer_list<const char*> ops) {
    for (const char* op : ops) all.emplace(op, route);
  };
  const Route as_it_is = [](Call& in, const Row& row) { return row(in); };
  for (const Table& ready : {fourier_table(), complex_factory_table(), complex_view_table()}) {
    for (const auto& [op, row] : ready) all.emplace(op, as_it_is);
  }
  add(as_it_is, {"_linalg_solve_ex", "linalg_inv_ex"});
  add(converted, {"_to_copy", "copy"});
  add(of_moduli, {"linalg_vector_norm", "norm"});
  add(of_truths, {"all", "any", "logical_and", "logical_not", "logical_or", "logical_xor", "nonzero_static"});
  add(std::bind_back(spread, true), {"std", "std_mean"});
  add(std::bind_back(spread, false), {"var", "var_mean"});
  add(std::bind_back(bilinear, "self", "other"), {"linalg_cross"});
  add(std::bind_back(bilinear, "a", "b"), {"treadle::sampled_product"});
  add(std::bind_back(bilinear, "values", "dense"), {"treadle::sparse_product"});
  add([](Call& in, const Row& row) { return from_real(row(in).tensor); }, {"eye"});
  add(normal, {"normal"});
  return all;
}

bool goes_by_parts(std::string_view op, const Call& in) {
  // clang-format off
  static const std::set<std::string_view> kOps{
      "_index_put_impl", "_unsafe_index", "_unsafe_index_put", "_unsafe_view", "add", "alias", "cat", "clone",
      "col2im", "constant_pad_nd", "cumsum", "detach", "expand", "fill", "flip", "gather", "im2col", "index",
      "index_add", "index_copy", "index_fill", "index_put", "index_select", "masked_fill", "mean", "nan_to_num",
      "neg", "permute", "repeat", "roll", "rsub", "scatter", "scatter_add", "select", "slice", "split",
      "split_with_sizes", "squeeze", "stack", "sub", "sum", "t", "transpose", "tril", "triu", "unbind",
      "unfold", "uniform", "unsqueeze", "view", "where", "zero"};
  // clang-format on
  const bool pads = op.starts_with("reflection_pad") || op.starts_with("replication_pad");
  const bool stays_complex = !in.has("dtype") || (op != "view" && is_complex(in.integer("dtype")));
  return (pads || kOps.contains(op)) && stays_complex && !in.argument("alpha").imaginary;
}

}  // namespace

Argument call_complex(std::string_view op, Call& in, const Row& real_row) {
  static const Routes kRoutes = routes();
  static const Table kOwn = complex_arithmetic_table();
  check(in.text("rounding_mode").empty(), "a complex quotient cannot be rounded");
  if (op.starts_with("sym_")) return real_row(in);
  if (const auto route = kRoutes.find(op); route != kRoutes.end()) return route->second(in, real_row);
  if (goes_by_parts(op, in)) return part_by_part(in, real_row);
  const auto own = kOwn.find(op);
  check<UnsupportedError>(own != kOwn.end(), "complex tensors are not supported");
  return own->second(in);
}

}  // namespace treadle::aten
