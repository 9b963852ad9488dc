#include "ops/detection.hpp"

#include <cmath>

#include "base/check.hpp"
#include "ops/functions.hpp"
#include "ops/taps.hpp"
#include "ops/windows.hpp"

namespace treadle::ops {
namespace {

Value size_like(Value model, const Sym& size) { return scalar(*model->graph, size, model->dtype); }

/// `at`, a whole number, as an index below `length`.
Value clamped(Value at, const Sym& length) {
  return cast(where(is_nan(at), 0, clip(at, like(at, 0), size_like(at, length - 1))), DType::I32);
}

/// What lies outside the image counts as zero.
Taps linear_taps(Value source, const Sym& length) {
  Taps taps;
  for (const Value at : {floor(source), floor(source) + 1}) {
    const Value inside = less(-1, at) & less(at, size_like(at, length));
    taps.emplace_back(clamped(at, length), where(inside, 1 - abs(at - source), 0));
  }
  return taps;
}

// Regions are worked on as [region, row, column, step down, step across].

Value side(const Regions& regions, int i) {
  return unsqueeze(graph::slice(widen(regions.boxes), 1, i, 1), {2, 3, 4}) * regions.scale;
}

Value counting(Value model, int axis, const Sym& count) {
  Shape shape(5, 1);
  shape[axis] = count;
  return cast(places(*model->graph, shape, axis, DType::I32), model->dtype);
}

/// Counts along `axis` as far as any of `steps` is, and at least once.
Value counting_to_most(const Regions& regions, int axis, Value steps) {
  const Value whole = cast(maximum(steps, like(steps, 1)), DType::I32);
  return counting(steps, axis, max(regions.most(ops::reduce(Reduction::Max, whole, axes_between(0, 5))), 1));
}

/// The result's shape.
Shape check_regions(const Shape& image, const Regions& regions) {
  check(image.size() == 4, "the images must have 4 axes, not shape {}", shape_text(image));
  check(regions.boxes->rank() == 2 && fixed(regions.boxes->shape[1]) == 4 && is_float(regions.boxes->dtype),
        "regions cannot be {}{}", regions.boxes->dtype, shape_text(regions.boxes->shape));
  check(regions.bins.size() == 2 && regions.bins[0] > 0 && regions.bins[1] > 0,
        "the output cannot have shape {}", shape_text(regions.bins));
  return {regions.boxes->shape[0], image[1], regions.bins[0], regions.bins[1]};
}

struct Samples {
  std::vector<Taps> axes;
  Value used;   ///< A region may need fewer steps than the most.
  Value count;  ///< In each bin.
};

Samples samples_of(const Shape& image, const Regions& regions, const Alignment& how) {
  Samples all;
  for (int axis = 0; axis < 2; ++axis) {
    const double shift = how.centred ? 0.5 : 0;
    const Value start = side(regions, 1 - axis) - shift;
    const Value extent = side(regions, 3 - axis) - shift - start;
    const Value bin = quotient(how.centred ? extent : maximum(extent, like(extent, 1)),
                               size_like(extent, regions.bins[axis]));
    const Value count =
        how.ratio > 0 ? expand(size_like(bin, how.ratio), bin->shape) : apply(Fn::Ceil, {bin});
    const Value step =
        how.ratio > 0 ? counting(bin, 3 + axis, how.ratio) : counting_to_most(regions, 3 + axis, count);
    const Value used = less(step, count);
    const Value source =
        start + counting(bin, 1 + axis, regions.bins[axis]) * bin + (step + 0.5) * bin / count;
    // A sample within a pixel of the image takes its edge.
    const Sym& length = image[2 + axis];
    const Value near = ~less(source, -1) & ~less(size_like(source, length), source) & used;
    all.axes.push_back(
        linear_taps(where(near, clip(source, like(source, 0), size_like(source, length - 1)), -2), length));
    all.used = axis == 0 ? used : unsqueeze(all.used & used, {1});
    all.count = axis == 0 ? count : unsqueeze(maximum(all.count * count, like(count, 1)), {1});
  }
  return all;
}

}  // namespace

Value unsuppressed(const Values& bounds, Value staying, Value threshold) {
  const auto own = [](Value x) { return unsqueeze(x, {-1}); };
  const auto other = [](Value x) { return unsqueeze(x, {-2}); };
  const auto common = [&](int i) {
    return relu(minimum(own(bounds[i + 1]), other(bounds[i + 1])) -
                maximum(own(bounds[i]), other(bounds[i])));
  };
  const auto area = [&](const auto& of) {
    return (of(bounds[1]) - of(bounds[0])) * (of(bounds[3]) - of(bounds[2]));
  };
  const Value both = common(0) * common(2);
  const Value overlaps = less(threshold, quotient(both, area(own) + area(other) - both)) &
                         less(places(both, both->rank() - 1), places(both, both->rank() - 2));
  return ~squeeze(ops::reduce(Reduction::Max, overlaps & other(staying), {-1}), {-1});
}

Value align_regions(Value image, const Regions& regions, const Alignment& how) {
  const Shape shape = check_regions(image->shape, regions);
  if (shape[0] == 0) return expand(like(image, 0), shape);
  const Samples at = samples_of(image->shape, regions, how);
  const Value samples = interpolate(image, regions.images, at.axes, how.averages ? Fn::Add : Fn::Max);
  const Value pooled = how.averages
                           ? ops::reduce(Reduction::Sum, samples, {4, 5}) / cast(at.count, samples->dtype)
                           : ops::reduce(Reduction::Max, where(at.used, samples, -INFINITY), {4, 5});
  return narrow(squeeze(how.averages ? pooled : where(equal(pooled, -INFINITY), 0, pooled), {4, 5}),
                image->dtype);
}

Value align_regions_gradient(Value gradient, const Shape& image, const Regions& regions,
                             const Alignment& how) {
  if (check_regions(image, regions)[0] == 0) return expand(like(gradient, 0), image);
  const Samples at = samples_of(image, regions, how);
  const Value g = unsqueeze(widen(gradient), {4, 5});
  return narrow(interpolation_gradient(g / cast(at.count, g->dtype), image, regions.images, at.axes),
                gradient->dtype);
}

Value pool_regions(Value image, const Regions& regions) {
  const Shape shape = check_regions(image->shape, regions);
  if (shape[0] == 0) return expand(like(image, 0), shape);
  const auto rounded = [&](int i) { return copy_sign(floor(abs(side(regions, i)) + 0.5), side(regions, i)); };
  Values at;
  Values used;
  for (int axis = 0; axis < 2; ++axis) {
    const Value start = rounded(1 - axis);
    const Value bin = quotient(maximum(rounded(3 - axis) - start + 1, like(start, 1)),
                               size_like(start, regions.bins[axis]));
    const Value number = counting(bin, 1 + axis, regions.bins[axis]);
    const Sym& length = image->shape[2 + axis];
    const Value first = relu(floor(number * bin) + start);
    const Value end = minimum(apply(Fn::Ceil, {(number + 1) * bin}) + start, size_like(start, length));
    const Value place = first + counting_to_most(regions, 3 + axis, end - first);
    at.push_back(clamped(place, length));
    used.push_back(less(place, end));
  }
  const Value inside = unsqueeze(used[0] & used[1], {1});
  const Value pooled =
      ops::reduce(Reduction::Max, where(inside, read_image(image, regions.images, at), -INFINITY), {4, 5});
  return squeeze(where(ops::reduce(Reduction::Max, inside, {4, 5}), pooled, 0), {4, 5});
}

Value deformable_conv(Value x, Value weights, Value bias, const Window& window, int64_t groups,
                      const Deformation& by) {
  check_window(x, window);
  const int64_t count = std::ssize(window.size);
  check(by.sets > 0 && groups > 0 && count <= 3, "expected positive groups and at most 3 spatial axes");
  Shape image = x->shape;
  const Sym batch = std::exchange(image[0], image[0] * by.sets);
  image[1] = image[1] / by.sets;
  const Shape taps(window.size.begin(), window.size.end());
  Shape space;
  for (int64_t i = 0; i < count; ++i) space.push_back(window_count(window, i, image[2 + i]));

  const Shape shape{image[0], product(taps), product(space)};
  const Value offsets = ops::reshape(widen(by.offsets), {shape[0], shape[1], count, shape[2]});
  const Coordinates tap = unflatten(axes_of(shape)[1], taps);
  const Coordinates place = unflatten(axes_of(shape)[2], space);
  std::vector<Taps> axes;
  for (int64_t i = 0; i < count; ++i) {
    const Sym plain = place[i] * window.stride[i] + tap[i] * window.dilation[i];
    const Value source = cast(graph::positions(*x->graph, DType::I32, shape, plain), offsets->dtype) -
                         size_like(offsets, window.pad_before[i]) +
                         squeeze(graph::slice(offsets, 2, i, 1), {2});
    axes.push_back(linear_taps(source, image[2 + i]));
  }
  Value columns = interpolate(ops::reshape(x, image), {}, axes);
  if (by.mask) columns = columns * unsqueeze(ops::reshape(cast(by.mask, columns->dtype), shape), {1});
  const Value filters = ops::reshape(weights, {groups, weights->shape[0] / groups, -1});
  const Value sums = matmul(
      filters,
      graph::stored(ops::reshape(narrow(columns, x->dtype), {batch, groups, filters->shape[2], shape[2]})));
  space.insert(space.begin(), {batch, weights->shape[0]});
  const Value result = ops::reshape(sums, space);
  return bias ? result + per_channel(bias, result) : result;
}

}  // namespace treadle::ops
