#include "ops/taps.hpp"

#include "base/check.hpp"
#include "ops/functions.hpp"

namespace treadle::ops {
namespace {

constexpr double kSlope = -0.75;

/// The derivative of `cubic`.
Value cubic_slope(Value d) {
  return where(less(d, 1), (d * (3 * (kSlope + 2)) - 2 * (kSlope + 3)) * d, ((d * 3 - 10) * d + 8) * kSlope);
}

/// With `slopes`, each weight's derivative by the grid stands in its place.
Taps grid_taps(const GridSampling& how, Value grid, const Sym& length, bool slopes) {
  const Value last = scalar(*grid->graph, length - 1, grid->dtype);
  const double margin = how.align_corners ? 0 : 0.5;
  const Value span = last + 2 * margin;
  const auto reflected = [&](Value at) {
    if (how.padding != Padding::Reflect) return at;
    return span - abs(modulo(at + margin, maximum(span, like(at, 1)) * 2) - span) - margin;
  };
  const auto folded = [&](Value at) { return clip(reflected(at), like(at, 0), last); };
  const Value source = (grid + 1) * (span * 0.5) - margin;
  const int reach = how.reach;
  Taps taps;
  for (int tap = 0; tap < std::max(2 * reach, 1); ++tap) {
    const Value at = reach == 0 ? apply(Fn::Round, {how.folds_first ? reflected(source) : source})
                                : floor(source) + (tap + 1 - reach);
    const Value distance = abs(at - source);
    Value weight = reach == 0 ? like(at, 1) : reach == 1 ? 1 - distance : cubic(distance, kSlope);
    if (slopes) {
      weight = (reach == 2 ? cubic_slope(distance) : like(at, -reach)) * span * (tap < reach ? 0.5 : -0.5);
      // A linear filter is taken to be flat on the border too.
      if (reach == 1 && how.padding != Padding::Constant)
        weight = where(less(0, reflected(source)) & less(reflected(source), last), weight, 0);
    }
    taps.emplace_back(cast(where(is_nan(at), 0, folded(at)), DType::I32),
                      how.padding == Padding::Constant ? where(equal(at, folded(at)), weight, 0) : weight);
  }
  return taps;
}

/// The taps of each spatial axis, with slopes for the one that is `sloped`.
std::vector<Taps> taps_of_grid(Value image, Value grid, const GridSampling& how, int sloped = -1) {
  const int rank = image->rank();
  check(rank >= 3 && rank <= 5 && grid->rank() == rank && fixed(grid->shape.back()) == rank - 2,
        "a grid of shape {} does not fit an image of shape {}", shape_text(grid->shape),
        shape_text(image->shape));
  std::vector<Taps> axes;
  for (int axis = 2; axis < rank; ++axis) {
    const Value along = squeeze(graph::slice(widen(grid), rank - 1, rank - 1 - axis, 1), {-1});
    axes.push_back(grid_taps(how, along, image->shape[axis], axis == sloped));
  }
  return axes;
}

/// The place and the weight of each.
std::vector<std::pair<Values, Value>> corners_of(const std::vector<Taps>& axes) {
  std::vector<std::pair<Values, Value>> corners(1);
  for (const Taps& taps : axes) {
    for (const auto& [place, weight] : std::exchange(corners, {})) {
      for (const auto& [at, share] : taps)
        corners.emplace_back(place, weight ? weight * share : share).first.push_back(at);
    }
  }
  return corners;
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
  const DType wide = is_float(image->dtype) ? computed_as(image->dtype) : DType::F32;
  Value all;
  for (const auto& [place, weight] : corners_of(axes)) {
    const Value values = cast(read_image(image, batches, place), wide);
    const Value share = cast(weight->rank() == 0 ? weight : unsqueeze(weight, {1}), wide);
    const Value term = where(equal(share, 0), 0, values * share);
    all = all ? apply(combine, {all, term}) : term;
  }
  return all;
}

Value interpolation_gradient(Value gradient, const Shape& image, Value batches,
                             const std::vector<Taps>& axes) {
  const auto corners = corners_of(axes);
  graph::Graph& graph = *gradient->graph;
  Shape points = gradient->shape;
  points.erase(points.begin() + 1);
  points = broadcast_shapes(graph, points, corners[0].second->shape);
  // The corners lie along a new first axis, so that one scatter serves all.
  std::vector<Values> at(axes.size());
  Values shares;
  const auto laid_out = [&](Value x) { return unsqueeze(expand(x, points), {0, 2}); };
  for (const auto& [place, weight] : corners) {
    for (std::size_t axis = 0; axis < axes.size(); ++axis) at[axis].push_back(laid_out(place[axis]));
    shares.push_back(laid_out(weight));
  }
  Values indices{batches ? unsqueeze(batches, axes_between(1, gradient->rank()))
                         : places(graph, gradient->shape, 0, DType::I32),
                 places(graph, gradient->shape, 1, DType::I32)};
  for (const Values& along : at) indices.push_back(graph::stored(ops::concat(along, 0)));
  const Value share = cast(graph::stored(ops::concat(shares, 0)), gradient->dtype);
  return put(expand(like(gradient, 0), image), indices, where(equal(share, 0), 0, share * gradient),
             Reduction::Sum);
}

Value grid_sample(Value image, Value grid, const GridSampling& how) {
  return narrow(interpolate(image, {}, taps_of_grid(image, grid, how)), image->dtype);
}

Values grid_sample_gradients(Value gradient, Value image, Value grid, const GridSampling& how) {
  const int rank = image->rank();
  const Value g = widen(gradient);
  Values of_grid;
  for (int axis = rank - 1; axis >= 2; --axis) {
    const Value slope = interpolate(image, {}, taps_of_grid(image, grid, how, axis));
    of_grid.push_back(move_axis(ops::reduce(Reduction::Sum, slope * g, {1}), 1, rank - 1));
  }
  const Value of_image = interpolation_gradient(g, image->shape, {}, taps_of_grid(image, grid, how));
  return {narrow(of_image, image->dtype), narrow(ops::concat(of_grid, -1), grid->dtype)};
}

}  // namespace treadle::ops
