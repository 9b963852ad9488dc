#include "ops/taps.hpp"

#include "base/check.hpp"
#include "ops/functions.hpp"

namespace treadle::ops {
namespace {

Taps grid_taps(const GridSampling& how, Value grid, int64_t length) {
  const auto last = static_cast<double>(length - 1);
  const double margin = how.align_corners ? 0 : 0.5;
  const double span = last + 2 * margin;
  const auto folded = [&](Value at) {
    if (how.padding == Padding::Reflect && span > 0)
      at = span - abs(modulo(at + margin, like(at, 2 * span)) - span) - margin;
    return clip(at, like(at, 0), like(at, last));
  };
  const Value source = (grid + 1) * (span / 2) - margin;
  const int reach = how.reach;
  Taps taps;
  for (int tap = 0; tap < std::max(2 * reach, 1); ++tap) {
    const Value at = reach == 0 ? apply(Fn::Round, {source}) : floor(source) + (tap + 1 - reach);
    const Value distance = abs(at - source);
    const Value weight = reach == 0 ? like(at, 1) : reach == 1 ? 1 - distance : cubic(distance, -0.75);
    taps.emplace_back(cast(where(is_nan(at), 0, folded(at)), DType::I32),
                      how.padding == Padding::Constant ? where(equal(at, folded(at)), weight, 0) : weight);
  }
  return taps;
}

}  // namespace

Value read_image(Value image, Value batches, const Values& at) {
  Shape shape;
  for (const Value x : at) shape = broadcast_shapes(*image->graph, shape, x->shape);
  if (batches) shape[0] = same_size(*image->graph, shape[0], batches->shape[0], "the numbers of regions");
  shape.insert(shape.begin() + 1, image->shape[1]);
  Coordinates index(image->rank());
  index[0] = axes_of(shape)[0];
  index[1] = axes_of(shape)[1];
  Values indices;
  std::vector<int> axes;
  if (batches) {
    indices.push_back(graph::broadcast(unsqueeze(batches, axes_between(1, std::ssize(shape))), shape));
    axes.push_back(0);
  } else {
    same_size(*image->graph, image->shape[0], shape[0], "batch sizes");
  }
  for (int axis = 0; axis < std::ssize(at); ++axis) {
    indices.push_back(graph::broadcast(unsqueeze(at[axis], {1}), shape));
    axes.push_back(2 + axis);
  }
  return graph::gather(image, indices, axes, index);
}

Value interpolate(Value image, Value batches, const std::vector<Taps>& axes, Fn combine) {
  std::vector<std::pair<Values, Value>> corners(1);
  for (const Taps& taps : axes) {
    for (const auto& [place, weight] : std::exchange(corners, {})) {
      for (const auto& [at, share] : taps)
        corners.emplace_back(place, weight ? weight * share : share).first.push_back(at);
    }
  }
  const DType wide = is_float(image->dtype) ? computed_as(image->dtype) : DType::F32;
  Value all;
  for (const auto& [place, weight] : corners) {
    const Value values = cast(read_image(image, batches, place), wide);
    const Value share = cast(weight->rank() == 0 ? weight : unsqueeze(weight, {1}), wide);
    const Value term = where(equal(share, 0), 0, values * share);
    all = all ? apply(combine, {all, term}) : term;
  }
  return all;
}

Value grid_sample(Value image, Value grid, const GridSampling& how) {
  const int rank = image->rank();
  check(rank >= 3 && rank <= 5 && grid->rank() == rank && fixed(grid->shape.back()) == rank - 2,
        "a grid of shape {} does not fit an image of shape {}", shape_text(grid->shape),
        shape_text(image->shape));
  std::vector<Taps> axes;
  for (int axis = 2; axis < rank; ++axis) {
    const Value along = squeeze(graph::slice(widen(grid), rank - 1, rank - 1 - axis, 1), {-1});
    axes.push_back(grid_taps(how, along, fixed(image->shape[axis])));
  }
  return narrow(interpolate(image, {}, axes), image->dtype);
}

}  // namespace treadle::ops
