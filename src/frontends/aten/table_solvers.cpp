// Factorisations of dense matrices, and the systems that they solve.
#include <numeric>

#include "frontends/aten/call.hpp"
#include "solvers/solvers.hpp"

namespace treadle::aten {
namespace {

using namespace ops;
using namespace solvers;

Value turned_if(bool condition, Value x) {
  sides_of(x);
  return condition ? swap_last_axes(x) : x;
}
Value nothing(const Call& in) { return in.full({0}, in[0]->dtype, 0); }

/// LAPACK's `info`: the first place on a diagonal that has failed, counting from 1, or else 0.
Value first_of(Value failed) {
  const auto none = static_cast<double>(fixed(failed->shape.back()) + 1);
  const Value numbers = places(*failed->graph, failed->shape, failed->rank() - 1, DType::I32) + 1;
  if (failed->count() == 0) return squeeze(ops::reduce(Reduction::Sum, numbers, {-1}), {-1});
  const Value first = squeeze(ops::reduce(Reduction::Min, where(failed, numbers, none), {-1}), {-1});
  return where(equal(first, none), 0, first);
}

Value singular(const Lu& a) { return first_of(equal(diagonal(a.factors), 0)); }

Values cholesky_factor(const Call& in) {
  const Value l = cholesky(turned_if(in.flag("upper"), in[0]));
  return {turned_if(in.flag("upper"), l), first_of(~less(0, diagonal(l)))};
}

Value cholesky_solve(const Call& in, Value factor, Value b) {
  const Value l = turned_if(in.flag("upper"), factor);
  return solve_triangular(swap_last_axes(l), solve_triangular(l, b, {.upper = false}), {.upper = true});
}

Value identity_for(Value a) { return identity(a, {side_of(a), side_of(a)}); }

/// PyTorch counts pivots from 1.
Lu given_lu(const Call& in) {
  Shape shape = diagonal(in[0])->shape;
  check(in[1]->shape == shape, "factors of shape {} need pivots of shape {}, not {}",
        shape_text(in[0]->shape), shape_text(shape), shape_text(in[1]->shape));
  return {in[0], in[1] - 1};
}

Values unpacked(const Call& in, const Lu& a, bool with_factors, bool with_pivots) {
  const int64_t m = sides_of(a.factors).rows;
  const auto permutation = [&] {
    return cast(equal(in.iota({m, 1}, 0, DType::I32), unsqueeze(row_order(a.pivots, m), {-2})), in[0]->dtype);
  };
  return {with_pivots ? permutation() : nothing(in), with_factors ? unit_lower(a.factors) : nothing(in),
          with_factors ? upper_part(a.factors) : nothing(in)};
}

struct Solution {
  Complex x;
  Value info;
};

/// By the real system of twice the size.
Solution solve_complex(const Complex& a, const Complex& b) {
  const int64_t n = side_of(a.real);
  const Lu both =
      lu(ops::concat({ops::concat({a.real, -a.imaginary}, -1), ops::concat({a.imaginary, a.real}, -1)}, -2));
  const Value x = lu_solve(both, ops::concat({b.real, b.imaginary}, -2));
  const Value info = singular(both);
  return {{rows(x, 0, n), rows(x, n, 2 * n)}, minimum(info, like(info, static_cast<double>(n)))};
}

Complex parts_of(const Call& in, Key key) {
  const Argument& z = in.argument(key);
  check(z.imaginary != nullptr, "A and B must have the same dtype, but only one is complex");
  return {z.tensor, z.imaginary->tensor};
}

Argument with_first(const Complex& first, const Values& rest) {
  Argument results = rest;
  results.items.emplace(results.items.begin(), first);
  return results;
}

Argument solve(const Call& in) {
  const bool vectors =
      in[1]->rank() == 1 || in[1]->shape == Shape(in[0]->shape.begin(), in[0]->shape.end() - 1);
  const bool right = !in.flag("left");
  check(!vectors || !right, "with left=False, B must be matrices");
  const auto as_columns = [&](Value b) { return turned_if(right, vectors ? unsqueeze(b, {-1}) : b); };
  const auto as_given = [&](Value x) { return vectors ? squeeze(x, {-1}) : turned_if(right, x); };
  if (in.is_complex()) {
    const auto [x, info] = solve_complex(parts_of(in, 0).moved([&](Value a) { return turned_if(right, a); }),
                                         parts_of(in, 1).moved(as_columns));
    // There are no complex factors to keep for the gradient.
    return with_first(x.moved(as_given), {nothing(in), in.full({0}, DType::I32, 0), info});
  }
  const Lu factors = lu(in[0]);
  return Values{as_given(lu_solve(factors, as_columns(in[1]), right)), factors.factors, factors.pivots + 1,
                singular(factors)};
}

Argument invert(const Call& in) {
  const Value one = identity_for(in[0]);
  if (in.is_complex()) {
    const auto [x, info] = solve_complex(parts_of(in, 0), {one, expand(like(one, 0), one->shape)});
    return with_first(x, {info});
  }
  const Lu a = lu(in[0]);
  return Values{lu_solve(a, one), singular(a)};
}

Values solve_with_lu(const Call& in) {
  const bool right = !in.flag("left");
  return {turned_if(right, lu_solve(given_lu(in), turned_if(right, in["B"]), right != in.flag("adjoint")))};
}

Row determinant_row(bool logarithmic) {
  return [=](Call& in) {
    // PyTorch's derivatives expect the factors of a contiguous matrix's transpose.
    const Lu a = lu(turned_if(in.flag("contiguous"), in[0]));
    const Value d = determinant_factors(a);
    const auto total = [](Reduction how, Value x) { return squeeze(ops::reduce(how, x, {-1}), {-1}); };
    Values results = logarithmic
                         ? Values{total(Reduction::Product, sign(d)), total(Reduction::Sum, log(abs(d)))}
                         : Values{total(Reduction::Product, d)};
    results.insert(results.end(), {a.factors, a.pivots + 1});
    return results;
  };
}

Value triangular(const Call& in, Value a, Value b, bool transposed) {
  return solve_triangular(turned_if(transposed, a), b,
                          {.upper = in.flag("upper") != transposed, .unit = in.flag("unitriangular")});
}

Values orthogonal_factors(const Call& in) {
  const std::string& mode = in.text("mode");
  check(mode == "reduced" || mode == "complete" || mode == "r",
        "mode must be 'reduced', 'complete' or 'r', not '{}'", mode);
  const Qr a = qr(in[0]);
  const Sides sides = sides_of(in[0]);
  const int64_t kept = mode == "complete" ? sides.rows : sides.least();
  return {mode == "r" ? nothing(in) : reflect(a, identity(in[0], {sides.rows, kept})),
          triangle(rows(a.factors, 0, kept), 0, true)};
}

Values times_q(const Call& in) {
  const bool right = !in.flag("left");
  return {turned_if(right, reflect({in[0], in[1]}, turned_if(right, in[2]), right != in.flag("transpose")))};
}

Values eigen(const Call& in) {
  const std::string& side = in.text("UPLO");
  const bool upper = side == "U" || side == "u";
  check(upper || side == "L" || side == "l", "UPLO must be 'L' or 'U', not '{}'", side);
  const Eigen a = symmetric_eigen(mirrored(in[0], upper));
  return {a.values, in.flag("compute_v") ? a.vectors : nothing(in)};
}

Argument spectrum(const Call& in, bool with_vectors) {
  const GeneralEigen a = general_eigen(in[0], with_vectors);
  Argument results = Values();
  results.items.emplace_back(a.values);
  if (with_vectors) results.items.emplace_back(a.vectors);
  return results;
}

Values indefinite_factors(const Call& in) {
  const Ldl a = ldl(in[0]);
  return {a.factors, a.pivots, first_of(less(0, a.pivots) & ~less(0, abs(diagonal(a.factors))))};
}

Values singular_values(const Call& in) {
  check(!in.has("driver"), "`driver` names a method of cuSOLVER, and is only for CUDA tensors");
  const Svd a = svd(in[0], in.flag("full_matrices"), in.flag("compute_uv"));
  if (!in.flag("compute_uv")) return {nothing(in), a.values, nothing(in)};
  return {a.left, a.values, swap_last_axes(a.right)};
}

/// As LAPACK's, the matrices that it gives lie column by column.
Row by_columns(const std::function<Argument(Call&)>& body) {
  return [=](Call& in) {
    check<UnsupportedError>(!in.flag("check_errors"), "a graph cannot check errors; test `info` instead");
    Argument results = body(in);
    int rank = 2;
    for (const Argument& result : results.items) rank = std::max(rank, result.tensor->rank());
    in.order.resize(rank);
    std::ranges::iota(in.order, 0);
    std::swap(in.order[rank - 1], in.order[rank - 2]);
    return results.items.size() == 1 ? results.items[0] : results;
  };
}

}  // namespace

Table solver_table() {
  // clang-format off
  Table table{
      {"_cholesky_solve_helper", [](Call& in) { return Values{cholesky_solve(in, in[1], in[0])}; }},
      {"_linalg_det", determinant_row(false)},
      {"_linalg_eigh", eigen},
      {"_linalg_eigvals", [](Call& in) { return spectrum(in, false); }},
      {"_linalg_slogdet", determinant_row(true)},
      {"_linalg_solve_ex", solve},
      {"_linalg_svd", singular_values},
      {"cholesky_inverse", [](Call& in) { return Values{cholesky_solve(in, in[0], identity_for(in[0]))}; }},
      {"geqrf", [](Call& in) { const Qr a = qr(in[0]); return Values{a.factors, a.scales}; }},
      {"linalg_cholesky_ex", cholesky_factor},
      {"linalg_eig", [](Call& in) { return spectrum(in, true); }},
      {"linalg_householder_product", [](Call& in) { return Values{reflect({in[0], in[1]}, identity(in[0], sides_of(in[0])))}; }},
      {"linalg_inv_ex", invert},
      {"linalg_ldl_factor_ex", indefinite_factors},
      {"linalg_ldl_solve", [](Call& in) { return Values{ldl_solve({in[0], cast(in[1], DType::I32)}, in[2])}; }},
      {"linalg_lu", [](Call& in) { return unpacked(in, lu(in[0], in.flag("pivot")), true, in.flag("pivot")); }},
      {"linalg_lu_factor_ex", [](Call& in) { const Lu a = lu(in[0], in.flag("pivot")); return Values{a.factors, a.pivots + 1, singular(a)}; }},
      {"linalg_lu_solve", solve_with_lu},
      {"linalg_qr", orthogonal_factors},
      {"linalg_solve_triangular", [](Call& in) {
         const bool right = !in.flag("left");
         return Values{turned_if(right, triangular(in, in[0], turned_if(right, in[1]), right))};
       }},
      {"ormqr", times_q},
      {"triangular_solve", [](Call& in) { return Values{triangular(in, in[1], in[0], in.flag("transpose")), for_batch_of(in[1], in[0])}; }},
  };
  // clang-format on
  for (auto& [name, row] : table) row = by_columns(row);
  table["lu_unpack"] = [](Call& in) {
    const bool with_pivots = in.flag("unpack_pivots");
    return unpacked(in, with_pivots ? given_lu(in) : Lu{in[0], {}}, in.flag("unpack_data"), with_pivots);
  };
  return table;
}

}  // namespace treadle::aten
