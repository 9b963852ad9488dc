// Products with a sparse matrix, which is a list of entries. No product of an entry is ever stored.
#include "base/check.hpp"
#include "ops/ops.hpp"

namespace treadle::ops {

Value sparse_matmul(const SparseMatrix& a, Value b) {
  if (b->rank() == 1) return squeeze(sparse_matmul(a, unsqueeze(b, {1})), {1});
  check(a.rows->rank() == 1 && a.columns->rank() == 1 && a.values->rank() == 1 && b->rank() == 2,
        "expected lists of entries and a matrix");
  check(a.values->dtype == b->dtype && b->dtype != DType::Bool, "cannot multiply {} by {}", a.values->dtype,
        b->dtype);
  same_size(*b->graph, a.columns->shape[0], a.values->shape[0], "the counts of columns and values");
  const Value terms = widen(take(b, a.columns, 0)) * unsqueeze(widen(a.values), {1});
  if (a.compressed) {
    same_size(*b->graph, a.rows->shape[0], a.height + 1, "the counts of rows and of their bounds");
    const Value starts = cast(clip(a.rows, like(a.rows, -1), like(a.rows, 0x1p31 - 1)), DType::I32);
    return narrow(graph::segments(Reduction::Sum, terms, starts), b->dtype);
  }
  const Value zeros = expand(like(terms, 0), {a.height, b->shape[1]});
  return narrow(put(zeros, {a.rows}, terms, Reduction::Sum), b->dtype);
}

Value sampled_matmul(Value rows, Value columns, Value a, Value b) {
  const Value terms = widen(take(a, rows, 0)) * widen(take(b, columns, 0));
  return narrow(squeeze(ops::reduce(Reduction::Sum, terms, {1}), {1}), a->dtype);
}

}  // namespace treadle::ops
