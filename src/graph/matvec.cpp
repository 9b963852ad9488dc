#include "graph/matvec.hpp"

#include <algorithm>
#include <ranges>

#include "graph/primitives.hpp"

namespace treadle::graph {
namespace {

bool lies_along_last_axis(Value x) {
  Coordinates at = axes_of(x->shape);
  const Sym last = at.back();
  for (; x->kind == Kind::View || picks_matrices(x); x = x->inputs[0]) at = substitute(x->index, at);
  return has_unit_stride(flatten(at, x->shape), last);
}

}  // namespace

bool is_matvec(Value x) {
  if (x->kind != Kind::Contract || computed_as(x->dtype) != DType::F32) return false;
  const Shape depth = depth_of(*x);
  return depth.size() == 1 && depth[0].is_constant() && depth[0].constant() >= 32 &&
         proves_multiple(depth[0], 8) && extent_of(*x, Role::Row).is_constant() &&
         extent_of(*x, Role::Row).constant() <= kMostMatvecRows &&
         estimate(extent_of(*x, Role::Column)) > kMostMatvecRows && lies_along_last_axis(x->inputs[1]);
}

bool is_quantized(Value x) {
  // What scales the codes is a view of a constant, which may have been widened or unpacked.
  const auto is_fixed = [](Value factor) {
    while (factor->kind == Kind::View || factor->widens()) factor = factor->inputs[0];
    return factor->kind == Kind::Constant || factor->kind == Kind::Unpack;
  };
  while (x->kind == Kind::View ||
         (x->kind == Kind::Map && std::all_of(x->inputs.begin() + 1, x->inputs.end(), is_fixed)))
    x = x->inputs[0];
  return x->kind == Kind::Unpack;
}

bool picks_matrices(Value x) {
  if (x->kind != Kind::Gather || x->rank() < 2 || x->inputs.size() != 2) return false;
  const Value picks = x->inputs[1];
  return picks->kind == Kind::View &&
         std::ranges::all_of(axes_of(x->shape) | std::views::drop(x->rank() - 2), [&](const Sym& axis) {
           return axis != 0 && !depends_on(position_in_source(*picks), axis);
         });
}

}  // namespace treadle::graph
