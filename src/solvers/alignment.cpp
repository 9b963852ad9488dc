#include "solvers/alignment.hpp"

#include <cmath>

#include "base/check.hpp"
#include "custom/launch.hpp"
#include "file/kernels.hpp"
#include "kernel/math.hpp"

namespace treadle::solvers {
namespace {

using Term = kernel::Value;
using kernel::Place;
using kernel::math::log_add_exp;

constexpr int kThreads = 256;

/// A workgroup has one member of the batch.
kernel::Definition define_paths(DType dtype) {
  kernel::CustomBuilder b("sum_paths", {kThreads, 1, 1});
  const int scores = b.buffer("scores", dtype);
  const int skips = b.buffer("skips", DType::I32);
  const Term steps = b.scalar("steps", DType::U32);
  const Term states = b.scalar("states", DType::U32);
  const Term member = b.place(Place::Group) * states;
  const Term stride = b.place(Place::Groups) * states;
  const Term never = b.constant(Scalar::of_float(dtype, -INFINITY));
  b.loop(steps - 1, [&](Term step) {
    b.loop((states + (kThreads - 1)) / kThreads, [&](Term turn) {
      const Term state = turn * kThreads + b.place(Place::Thread);
      b.when(state < states, [&] {
        const Term here = step * stride + member + state;
        const auto before = [&](int distance, Term allowed) {
          const Term exists = allowed & (distance <= state);
          return select(exists, b.load(scores, dtype, 1, select(exists, here - distance, here))[0], never);
        };
        const Term may_skip = 0 < b.load(skips, DType::I32, 1, member + state)[0];
        const Term arrivals = log_add_exp(log_add_exp(before(0, b.boolean(true)), before(1, b.boolean(true))),
                                          before(2, may_skip));
        b.store(scores, dtype, here + stride, {arrivals + b.load(scores, dtype, 1, here + stride)[0]});
      });
    });
    b.full_barrier();
  });
  return b.define();
}

}  // namespace

graph::Value sum_paths(graph::Value scores, graph::Value skips) {
  const Shape& shape = scores->shape;
  check(is_float(scores->dtype) && computed_as(scores->dtype) == scores->dtype && shape.size() == 3 &&
            skips->rank() == 2,
        "scores {}{} do not fit skips of shape {}", scores->dtype, shape_text(shape),
        shape_text(skips->shape));
  if (scores->count() == 0) return scores;
  const kernel::Definition definition = define_paths(scores->dtype);
  Shape numbers = custom::geometry(definition, {shape[1] * kThreads}, {});
  numbers.insert(numbers.end(), {shape[0], shape[2]});
  const graph::Values buffers{scores, ops::cast(ops::expand(skips, {shape[1], shape[2]}), DType::I32)};
  return custom::launch({definition, file::encode_kernel(definition)}, buffers, numbers, false)[0];
}

}  // namespace treadle::solvers
