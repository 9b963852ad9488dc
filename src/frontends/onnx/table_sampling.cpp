// Ops that read images at places that data gives.
#include <cmath>

#include "base/check.hpp"
#include "frontends/onnx/call.hpp"
#include "ops/functions.hpp"
#include "ops/taps.hpp"
#include "ops/windows.hpp"

namespace treadle::onnx {
namespace {

using namespace ops;

Value size_like(const Call& in, Value model, const Sym& size) { return cast(in.scalar(size), model->dtype); }

/// `at`, a whole number, as an index below `length`.
Value clamped(const Call& in, Value at, const Sym& length) {
  return cast(where(is_nan(at), 0, clip(at, like(at, 0), size_like(in, at, length - 1))), DType::I32);
}

/// What lies outside the image counts as zero.
Taps linear_taps(const Call& in, Value source, const Sym& length) {
  Taps taps;
  for (const Value at : {floor(source), floor(source) + 1}) {
    const Value inside = less(-1, at) & less(at, size_like(in, at, length));
    taps.emplace_back(clamped(in, at, length), where(inside, 1 - abs(at - source), 0));
  }
  return taps;
}

Value sample_grid(const Call& in) {
  const std::size_t mode = in.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  const std::size_t padding = in.choice("padding_mode", {"zeros", "border", "reflection"});
  return grid_sample(in[0], in[1],
                     {.reach = mode < 2    ? 1
                               : mode == 2 ? 0
                                           : 2,
                      .padding = std::array{Padding::Constant, Padding::Edge, Padding::Reflect}.at(padding),
                      .align_corners = in.flag("align_corners")});
}

Value deformable_conv(const Call& in) {
  const Window window = filter_window(in, in[1]);
  check_window(in[0], window);
  const int64_t count = std::ssize(window.size);
  const int64_t sets = in.integer("offset_group", 1);
  const int64_t groups = in.integer("group", 1);
  check(sets > 0 && groups > 0 && count <= 3, "expected positive groups and at most 3 spatial axes");
  Shape image = in[0]->shape;
  const Sym batch = std::exchange(image[0], image[0] * sets);
  image[1] = image[1] / sets;
  const Shape taps(window.size.begin(), window.size.end());
  Shape space;
  for (int64_t i = 0; i < count; ++i) space.push_back(window_count(window, i, image[2 + i]));

  const Shape shape{image[0], product(taps), product(space)};
  const Value offsets = ops::reshape(widen(in[2]), {shape[0], shape[1], count, shape[2]});
  const Coordinates tap = unflatten(axes_of(shape)[1], taps);
  const Coordinates place = unflatten(axes_of(shape)[2], space);
  std::vector<Taps> axes;
  for (int64_t i = 0; i < count; ++i) {
    const Sym plain = place[i] * window.stride[i] + tap[i] * window.dilation[i];
    const Value source = cast(graph::positions(in.graph, DType::I32, shape, plain), offsets->dtype) -
                         size_like(in, offsets, window.pad_before[i]) + take(offsets, in.scalar(i), 2);
    axes.push_back(linear_taps(in, source, image[2 + i]));
  }
  Value columns = interpolate(ops::reshape(in[0], image), {}, axes);
  if (in.optional(4)) columns = columns * unsqueeze(ops::reshape(widen(in[4]), shape), {1});
  const Value filters = ops::reshape(in[1], {groups, in[1]->shape[0] / groups, -1});
  const Value sums =
      matmul(filters, graph::stored(ops::reshape(narrow(columns, in[0]->dtype),
                                                 {batch, groups, filters->shape[2], shape[2]})));
  space.insert(space.begin(), {batch, in[1]->shape[0]});
  const Value result = ops::reshape(sums, space);
  return in.optional(3) ? result + per_channel(in[3], result) : result;
}

/// Regions are worked on as [region, row, column, step down, step across].
struct Regions {
  Value side(int i) const {
    return unsqueeze(take(widen(in[1]), in.scalar(i), 1), {1, 2, 3, 4}) * in.real("spatial_scale", 1);
  }
  Value counting(int axis, const Sym& count) const {
    Shape shape(5, 1);
    shape[axis] = count;
    return cast(places(in.graph, shape, axis, DType::I32), computed_as(in[1]->dtype));
  }
  /// The most that any of `steps` is, and at least 1.
  Sym most(Value steps) const {
    const Value whole = cast(maximum(steps, like(steps, 1)), DType::I32);
    return max(in.sizes_of(ops::reduce(Reduction::Max, whole, axes_between(0, 5)))[0], 1);
  }

  const Call& in;
};

Value align_regions(const Call& in) {
  const Value image = in.ranked(0, 4);
  const Regions regions{in};
  const Integers bins{in.integer("output_height", 1), in.integer("output_width", 1)};
  check(bins[0] > 0 && bins[1] > 0, "the output cannot have shape {}", shape_text(bins));
  if (in.ranked(1, 2)->shape[0] == 0) return expand(like(image, 0), {0, image->shape[1], bins[0], bins[1]});
  const bool centred = in.opset() >= 16 &&
                       in.choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}) == 0;
  const int64_t ratio = in.integer("sampling_ratio", 0);
  std::vector<Taps> axes;
  Values counts;
  Values used;
  for (int axis = 0; axis < 2; ++axis) {
    const Value start = regions.side(1 - axis) - (centred ? 0.5 : 0);
    const Value extent = regions.side(3 - axis) - (centred ? 0.5 : 0) - start;
    const Value bin =
        quotient(centred ? extent : maximum(extent, like(extent, 1)), size_like(in, extent, bins[axis]));
    counts.push_back(ratio > 0 ? size_like(in, bin, ratio) : apply(Fn::Ceil, {bin}));
    const Value step = regions.counting(3 + axis, ratio > 0 ? ratio : regions.most(counts[axis]));
    used.push_back(less(step, counts[axis]));
    const Value source =
        start + regions.counting(1 + axis, bins[axis]) * bin + (step + 0.5) * bin / counts[axis];
    // A sample within a pixel of the image takes its edge.
    const Sym& length = image->shape[2 + axis];
    const Value near = ~less(source, -1) & ~less(size_like(in, source, length), source) & used[axis];
    axes.push_back(linear_taps(
        in, where(near, clip(source, like(source, 0), size_like(in, source, length - 1)), -2), length));
  }
  const bool averages = in.choice("mode", {"avg", "max"}) == 0;
  const Value samples =
      interpolate(image, cast(in.ranked(2, 1), DType::I64), axes, averages ? Fn::Add : Fn::Max);
  const Value total = unsqueeze(expand(counts[0] * counts[1], regions.side(0)->shape), {1});
  const Value pooled =
      averages
          ? ops::reduce(Reduction::Sum, samples, {4, 5}) / total
          : ops::reduce(Reduction::Max, where(unsqueeze(used[0] & used[1], {1}), samples, -INFINITY), {4, 5});
  return narrow(squeeze(where(less(0, total) & ~equal(pooled, -INFINITY), pooled, 0), {4, 5}), image->dtype);
}

Value pool_regions(const Call& in) {
  const Value image = in.ranked(0, 4);
  const Regions regions{in};
  const Integers bins = in.integers("pooled_shape");
  check(bins.size() == 2 && bins[0] > 0 && bins[1] > 0, "pooled_shape cannot be {}", shape_text(bins));
  if (in.ranked(1, 2)->shape[0] == 0) return expand(like(image, 0), {0, image->shape[1], bins[0], bins[1]});
  const auto side = [&](int i) { return copy_sign(floor(abs(regions.side(i)) + 0.5), regions.side(i)); };
  Values at;
  Values used;
  for (int axis = 0; axis < 2; ++axis) {
    const Value start = side(2 - axis);
    const Value bin =
        quotient(maximum(side(4 - axis) - start + 1, like(start, 1)), size_like(in, start, bins[axis]));
    const Value number = regions.counting(1 + axis, bins[axis]);
    const Sym& length = image->shape[2 + axis];
    const Value first = relu(floor(number * bin) + start);
    const Value end = minimum(apply(Fn::Ceil, {(number + 1) * bin}) + start, size_like(in, start, length));
    const Value place = first + regions.counting(3 + axis, regions.most(end - first));
    at.push_back(clamped(in, place, length));
    used.push_back(less(place, end));
  }
  const Value samples = read_image(image, cast(take(in[1], in.scalar(0), 1), DType::I32), at);
  const Value inside = unsqueeze(used[0] & used[1], {1});
  const Value pooled = ops::reduce(Reduction::Max, where(inside, samples, -INFINITY), {4, 5});
  return squeeze(where(ops::reduce(Reduction::Max, inside, {4, 5}), pooled, 0), {4, 5});
}

}  // namespace

Table sampling_table() {
  return {
      {"DeformConv", deformable_conv},
      {"GridSample", sample_grid},
      {"MaxRoiPool", pool_regions},
      {"RoiAlign", align_regions},
  };
}

}  // namespace treadle::onnx
