// Resizing, sampling and rearranging images.
#include <cmath>

#include "base/check.hpp"
#include "frontends/onnx/call.hpp"
#include "ops/functions.hpp"

namespace treadle::onnx {
namespace {

using namespace ops;

enum Filter : std::uint8_t { kNearest, kLinear, kCubic };

struct Stretch {
  int64_t from;
  int64_t to;
  double scale;
  double start = 0;  // Of the region of interest.
  double end = 1;
};

double source_of(const Call& in, const Stretch& axis, double place) {
  const auto from = static_cast<double>(axis.from);
  const double to = from * axis.scale;
  const double centred = (place + 0.5) / axis.scale - 0.5;
  if (in.opset() < 11) return place / axis.scale;
  switch (in.choice("coordinate_transformation_mode",
                    {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                     "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"})) {
    case 0: return centred;
    case 1: return from / 2 * (1 - static_cast<double>(axis.to) / to) + centred;
    case 2: return axis.to > 1 ? centred : 0;
    case 3: return axis.to > 1 ? place * (from - 1) / (static_cast<double>(axis.to) - 1) : 0;
    case 4: return place / axis.scale;
    case 5: return centred + 0.5;
    default:
      return (from - 1) * (axis.start + (axis.end - axis.start) * (axis.to > 1 ? place / (to - 1) : 0.5));
  }
}

double cubic_weight(double d, double a) {
  return d < 1 ? ((a + 2) * d - (a + 3)) * d * d + 1 : d < 2 ? (((d - 5) * d + 8) * d - 4) * a : 0;
}

template <class T>
Value table_of(const Call& in, DType dtype, const Shape& shape, const std::vector<T>& values) {
  return graph::constant(in.graph, dtype, shape, Bytes::copy_of(std::as_bytes(std::span(values))));
}

/// The taps are worked out here in double precision, since a nearest neighbour turns on the last bit.
Value resize_axis(const Call& in, Value x, int along, const Stretch& axis) {
  constexpr double kMostTaps = 1 << 24;
  const auto filter = in.text("mode") == "bilinear"
                          ? kLinear
                          : static_cast<Filter>(in.choice("mode", {"nearest", "linear", "cubic"}));
  const double squeeze_by = in.flag("antialias") ? std::min(axis.scale, 1.0) : 1;
  const double reach = std::ceil(static_cast<double>(filter) / squeeze_by);
  check(axis.from > 0 && axis.to > 0 && axis.scale > 0, "cannot resize an axis of {} to {}", axis.from,
        axis.to);
  check<UnsupportedError>(static_cast<double>(axis.to) * (2 * reach + 1) < kMostTaps,
                          "resizing an axis of {} to {} is past the limit", axis.from, axis.to);
  const int64_t taps = filter == kNearest ? 1 : 2 * static_cast<int64_t>(reach);
  const std::size_t rounding =
      in.opset() < 11
          ? (axis.scale < 1 ? 3 : 2)
          : in.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  const auto last = static_cast<double>(axis.from - 1);
  std::vector<std::int32_t> indices;
  std::vector<double> weights;
  std::vector<std::uint8_t> outside;
  for (int64_t place = 0; place < axis.to; ++place) {
    const double source = source_of(in, axis, static_cast<double>(place));
    check(std::isfinite(source), "the region of interest is not finite");
    outside.push_back(source < 0 || source > last ? 1 : 0);
    const double nearest = std::array{std::ceil(source - 0.5), std::floor(source + 0.5), std::floor(source),
                                      std::ceil(source)}[rounding];
    double total = 0;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const double at =
          filter == kNearest ? nearest : std::floor(source) - reach + 1 + static_cast<double>(tap);
      const double distance = std::abs(at - source) * squeeze_by;
      const bool excluded = in.flag("exclude_outside") && (at < 0 || at > last);
      indices.push_back(static_cast<std::int32_t>(std::clamp(at, 0.0, last)));
      total +=
          weights.emplace_back(excluded            ? 0
                               : filter == kLinear ? std::max(1 - distance, 0.0)
                                                   : cubic_weight(distance, in.real("cubic_coeff_a", -0.75)));
    }
    for (double& weight : std::span(weights).last(taps)) weight /= total;
  }

  const auto placed = [&](Value table) { return unsqueeze(table, axes_between(2, x->rank() - along + 1)); };
  Value values = take(x, table_of(in, DType::I32, {axis.to, taps}, indices), along);
  if (filter != kNearest) {
    const std::vector<float> narrow_weights(weights.begin(), weights.end());
    const Value table = x->dtype == DType::F64 ? table_of(in, DType::F64, {axis.to, taps}, weights)
                                               : table_of(in, DType::F32, {axis.to, taps}, narrow_weights);
    values = ops::reduce(Reduction::Sum, cast(values, table->dtype) * placed(table), {along + 1});
  }
  if (in.text("coordinate_transformation_mode") == "tf_crop_and_resize")
    values = where(placed(table_of(in, DType::Bool, {axis.to, 1}, outside)),
                   in.real("extrapolation_value", 0), values);
  return squeeze(values, {along + 1});
}

Value resize(const Call& in) {
  const std::vector<int> axes =
      normalize_axes(in.integers("axes", axes_between(0, in[0]->rank())), in[0]->rank());
  const bool sized = in.optional(3) && in[3]->count() != 0;
  const std::vector<double> given = in.has("scales")
                                        ? std::vector<double>(std::from_range, in.reals("scales"))
                                        : in.numbers(sized             ? 3
                                                     : in.opset() < 11 ? 1
                                                                       : 2);
  const bool crops = in.text("coordinate_transformation_mode") == "tf_crop_and_resize";
  const std::vector<double> region = crops ? in.numbers(1) : std::vector<double>();
  check(given.size() == axes.size() && (!crops || region.size() == 2 * axes.size()),
        "its scales, sizes or region do not fit {} axes", axes.size());
  const auto length = [&](std::size_t i) { return static_cast<double>(in.settled(in[0]->shape[axes[i]])); };

  const std::size_t policy =
      sized ? in.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"}) : 0;
  std::set<double> ratios;
  for (std::size_t i = 0; policy != 0 && i < axes.size(); ++i) ratios.insert(given[i] / length(i));
  Value x = in[0];
  for (std::size_t i = 0; i < axes.size(); ++i) {
    if (!sized && given[i] == 1 && !crops) continue;
    const double scale = !sized        ? given[i]
                         : policy == 0 ? given[i] / length(i)
                         : policy == 1 ? *ratios.begin()
                                       : *ratios.rbegin();
    const double to = sized ? std::round(length(i) * scale) : std::floor(length(i) * scale);
    check(to >= 0 && to < 0x1p31, "cannot resize an axis of {} by {}", length(i), scale);
    if (scale == 1 && !crops) continue;
    x = resize_axis(in, x, axes[i],
                    {static_cast<int64_t>(length(i)), static_cast<int64_t>(to), scale, crops ? region[i] : 0,
                     crops ? region[i + axes.size()] : 1});
  }
  return narrow(is_float(x->dtype) && !is_float(in[0]->dtype) ? apply(Fn::Round, {x}) : x, in[0]->dtype);
}

/// Where a grid's taps lie along one axis of an image, and how much each counts.
std::vector<std::pair<Value, Value>> grid_taps(const Call& in, Value grid, int64_t length) {
  const auto last = static_cast<double>(length - 1);
  const double margin = in.flag("align_corners") ? 0 : 0.5;
  const double span = last + 2 * margin;
  const std::size_t padding = in.choice("padding_mode", {"zeros", "border", "reflection"});
  const std::size_t filter = in.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  const auto folded = [&](Value at) {
    if (padding == 2 && span > 0) at = span - abs(modulo(at + margin, like(at, 2 * span)) - span) - margin;
    return clip(at, like(at, 0), like(at, last));
  };
  const Value source = (grid + 1) * (span / 2) - margin;
  const int reach = filter < 2 ? 1 : filter == 2 ? 0 : 2;
  std::vector<std::pair<Value, Value>> taps;
  for (int tap = 0; tap < std::max(2 * reach, 1); ++tap) {
    const Value at = reach == 0 ? apply(Fn::Round, {source}) : floor(source) + (tap + 1 - reach);
    const Value distance = abs(at - source);
    const Value weight = reach == 0 ? like(at, 1) : reach == 1 ? 1 - distance : cubic(distance, -0.75);
    taps.emplace_back(cast(where(is_nan(at), 0, folded(at)), DType::I32),
                      padding == 0 ? where(equal(at, folded(at)), weight, 0) : weight);
  }
  return taps;
}

Value grid_sample(const Call& in) {
  const int rank = in[0]->rank();
  check(rank >= 3 && rank <= 5 && in[1]->rank() == rank && in.settled(in[1]->shape.back()) == rank - 2,
        "a grid of shape {} does not fit an image of shape {}", shape_text(in[1]->shape),
        shape_text(in[0]->shape));
  const Value grid = widen(in[1]);
  std::vector<std::pair<Value, Value>> corners{{cast(like(grid, 0), DType::I32), like(grid, 1)}};
  for (int axis = 2; axis < rank; ++axis) {
    const int64_t length = in.settled(in[0]->shape[axis]);
    const auto taps = grid_taps(in, squeeze(graph::slice(grid, rank - 1, rank - 1 - axis, 1), {-1}), length);
    for (const auto& [place, weight] : std::exchange(corners, {})) {
      for (const auto& [at, share] : taps)
        corners.emplace_back(place * static_cast<double>(length) + at, weight * share);
    }
  }
  const Value image = ops::reshape(in[0], {in[0]->shape[0], in[0]->shape[1], -1});
  Shape shape(in[0]->shape.begin(), in[0]->shape.begin() + 2);
  shape.insert(shape.end(), grid->shape.begin() + 1, grid->shape.end() - 1);
  const DType wide = is_float(in[0]->dtype) ? computed_as(in[0]->dtype) : DType::F32;
  Value sum;
  for (const auto& [place, weight] : corners) {
    const Coordinates at = axes_of(shape);
    const Value values = graph::gather(image, {expand(unsqueeze(place, {1}), shape)}, {2}, {at[0], at[1], 0});
    const Value share = cast(unsqueeze(expand(weight, place->shape), {1}), wide);
    const Value term = where(equal(share, 0), 0, cast(values, wide) * share);
    sum = sum ? sum + term : term;
  }
  return narrow(sum, in[0]->dtype);
}

/// From channels into the image if it `grows`, and else back.
auto shuffle_blocks(bool grows) {
  return [grows](const Call& in) {
    const int64_t block = in.integer("blocksize");
    check(in[0]->rank() == 4 && block > 0 && block < 1 << 15, "cannot move blocks of {} in shape {}", block,
          shape_text(in[0]->shape));
    const Shape& s = in[0]->shape;
    const bool channels_first = in.choice("mode", {"DCR", "CRD"}) == 1;
    if (!grows) {
      const Value cut = ops::reshape(in[0], {s[0], s[1], s[2] / block, block, s[3] / block, block});
      return ops::reshape(
          transpose(cut, channels_first ? Integers{0, 1, 3, 5, 2, 4} : Integers{0, 3, 5, 1, 2, 4}),
          {s[0], s[1] * block * block, s[2] / block, s[3] / block});
    }
    const Sym channels = s[1] / (block * block);
    const Value moved =
        channels_first
            ? transpose(ops::reshape(in[0], {s[0], channels, block, block, s[2], s[3]}), {0, 1, 4, 2, 5, 3})
            : transpose(ops::reshape(in[0], {s[0], block, block, channels, s[2], s[3]}), {0, 3, 4, 1, 5, 2});
    return ops::reshape(moved, {s[0], channels, s[2] * block, s[3] * block});
  };
}

Value centre_crop_pad(const Call& in) {
  const std::vector<int> axes =
      normalize_axes(in.integers("axes", axes_between(0, in[0]->rank())), in[0]->rank());
  const Shape sizes = in.sizes(1);
  check(sizes.size() == axes.size(), "expected {} sizes, not {}", axes.size(), shape_text(sizes));
  Shape before(in[0]->rank());
  Shape after(in[0]->rank());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Sym more = sizes[i] - in[0]->shape[axes[i]];
    before[axes[i]] = max(more, 0) / 2 - max(-more, 0) / 2;
    after[axes[i]] = more - before[axes[i]];
  }
  return pad(in[0], before, after, Padding::Constant, like(in[0], 0));
}

}  // namespace

Table image_table() {
  return {
      {"CenterCropPad", centre_crop_pad},
      {"DepthToSpace", shuffle_blocks(true)},
      {"GridSample", grid_sample},
      {"Resize", resize},
      {"SpaceToDepth", shuffle_blocks(false)},
      {"Upsample", resize},
  };
}

}  // namespace treadle::onnx
