// Resizing and rearranging images.
#include <algorithm>
#include <cmath>

#include "base/check.hpp"
#include "frontends/onnx/call.hpp"
#include "ops/windows.hpp"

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

std::size_t mapping_of(const Call& in) {
  if (in.opset() < 11) return 4;
  return in.choice("coordinate_transformation_mode",
                   {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
                    "tf_half_pixel_for_nn", "tf_crop_and_resize"});
}

double source_of(std::size_t mapping, const Stretch& axis, double place) {
  const auto from = static_cast<double>(axis.from);
  const double to = from * axis.scale;
  const double centred = (place + 0.5) / axis.scale - 0.5;
  switch (mapping) {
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

/// The taps are worked out here in double precision, since a nearest neighbour turns on the last bit.
AxisTaps taps_along(const Call& in, int along, const Stretch& axis) {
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
  const std::size_t mapping = mapping_of(in);
  const bool excludes = in.flag("exclude_outside");
  const double slope = in.real("cubic_coeff_a", -0.75);
  std::vector<double> indices;
  std::vector<double> weights;
  for (int64_t place = 0; place < axis.to; ++place) {
    const double source = source_of(mapping, axis, static_cast<double>(place));
    check(std::isfinite(source), "the region of interest is not finite");
    const double nearest = std::array{std::ceil(source - 0.5), std::floor(source + 0.5), std::floor(source),
                                      std::ceil(source)}[rounding];
    double total = 0;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const double at =
          filter == kNearest ? nearest : std::floor(source) - reach + 1 + static_cast<double>(tap);
      const double distance = std::abs(at - source) * squeeze_by;
      const bool excluded = excludes && (at < 0 || at > last);
      indices.push_back(std::clamp(at, 0.0, last));
      total += weights.emplace_back(excluded            ? 0
                                    : filter == kLinear ? std::max(1 - distance, 0.0)
                                                        : cubic_weight(distance, slope));
    }
    for (double& weight : std::span(weights).last(taps)) weight /= total;
  }

  const DType wide = in[0]->dtype == DType::F64 ? DType::F64 : DType::F32;
  return {along, table_of(in.graph, DType::I32, {axis.to, taps}, indices),
          filter == kNearest ? Value() : table_of(in.graph, wide, {axis.to, taps}, weights)};
}

/// Where a region of interest leaves the image, to broadcast against the result.
Value outside_of(const Call& in, int along, const Stretch& axis) {
  const std::size_t mapping = mapping_of(in);
  std::vector<double> outside;
  for (int64_t place = 0; place < axis.to; ++place) {
    const double source = source_of(mapping, axis, static_cast<double>(place));
    outside.push_back(source < 0 || source > static_cast<double>(axis.from - 1) ? 1 : 0);
  }
  Shape shape(in[0]->rank() - along, 1);
  shape[0] = axis.to;
  return table_of(in.graph, DType::Bool, shape, outside);
}

/// Whether growing by a whole factor repeats each element, which is then a view at any size.
bool repeats_elements(const Call& in) {
  const std::string_view mapping = in.text("coordinate_transformation_mode");
  const std::string_view rounding = in.text("nearest_mode");
  return (in.text("mode").empty() || in.text("mode") == "nearest") &&
         (in.opset() < 11 || (mapping == "asymmetric" && rounding == "floor") ||
          ((mapping.empty() || mapping == "half_pixel") &&
           (rounding.empty() || rounding.starts_with("round"))));
}

/// For dynamic sizes the device works out the taps, if the mode is one that PyTorch has.
std::optional<Resampling> at_any_size(const Call& in, const Sym& from, const Sym& to) {
  const std::size_t mapping = mapping_of(in);
  const bool is_cubic = in.text("mode") == "cubic" && in.real("cubic_coeff_a", -0.75) == -0.75;
  if ((from.is_constant() && to.is_constant()) || (in.text("mode") != "linear" && !is_cubic) ||
      (mapping != 0 && mapping != 2 && mapping != 3) || in.flag("antialias") || in.flag("exclude_outside"))
    return std::nullopt;
  in.graph.require(to - 2);
  return Resampling{is_cubic ? Resampling::Filter::Cubic : Resampling::Filter::Linear, from, to, 0,
                    mapping == 3};
}

Value resize(const Call& in) {
  const std::vector<int> axes =
      normalize_axes(in.integers("axes", axes_between(0, in[0]->rank())), in[0]->rank());
  const bool sized = in.optional(3) && in[3]->count() != 0;
  const Shape sizes = sized ? in.sizes(3) : Shape();
  const std::vector<double> scales = sized ? std::vector<double>()
                                     : in.has("scales")
                                         ? std::vector<double>(std::from_range, in.reals("scales"))
                                         : in.numbers(in.opset() < 11 ? 1 : 2);
  const auto given = [&](std::size_t i) { return sized ? static_cast<double>(fixed(sizes[i])) : scales[i]; };
  const bool crops = in.text("coordinate_transformation_mode") == "tf_crop_and_resize";
  const std::vector<double> region = crops ? in.numbers(1) : std::vector<double>();
  check(sizes.size() + scales.size() == axes.size() && (!crops || region.size() == 2 * axes.size()),
        "its scales, sizes or region do not fit {} axes", axes.size());
  const auto length = [&](std::size_t i) { return static_cast<double>(fixed(in[0]->shape[axes[i]])); };

  const std::size_t policy =
      sized ? in.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"}) : 0;
  std::set<double> ratios;
  for (std::size_t i = 0; policy != 0 && i < axes.size(); ++i) ratios.insert(given(i) / length(i));
  Value x = in[0];
  std::vector<AxisTaps> taps;
  Values outside;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Sym factor = !sized                   ? Scalar::of_float(DType::I32, scales[i]).as_int()
                       : x->shape[axes[i]] == 0 ? 0
                                                : sizes[i] / x->shape[axes[i]];
    const bool is_whole =
        policy == 0 && !crops && factor.is_constant() && factor.constant() > 0 &&
        (sized ? factor * x->shape[axes[i]] == sizes[i] : std::floor(scales[i]) == scales[i]);
    if (is_whole && (factor == 1 || repeats_elements(in))) {
      x = repeat_each(x, axes[i], factor.constant());
      continue;
    }
    if (const Sym& from = x->shape[axes[i]]; is_whole || (sized && policy == 0)) {
      if (const auto how = at_any_size(in, from, sized ? sizes[i] : from * factor)) {
        taps.push_back(taps_for(x, axes[i], *how));
        continue;
      }
    }
    const double scale = !sized        ? given(i)
                         : policy == 0 ? given(i) / length(i)
                         : policy == 1 ? *ratios.begin()
                                       : *ratios.rbegin();
    const double to = sized ? std::round(length(i) * scale) : std::floor(length(i) * scale);
    check(to >= 0 && to < 0x1p31, "cannot resize an axis of {} by {}", length(i), scale);
    if (scale == 1 && !crops) continue;
    const Stretch stretch{static_cast<int64_t>(length(i)), static_cast<int64_t>(to), scale,
                          crops ? region[i] : 0, crops ? region[i + axes.size()] : 1};
    taps.push_back(taps_along(in, axes[i], stretch));
    if (crops) outside.push_back(outside_of(in, axes[i], stretch));
  }
  x = resample(x, taps);
  for (const Value mask : outside) x = where(mask, in.real("extrapolation_value", 0), x);
  return narrow(is_float(x->dtype) && !is_float(in[0]->dtype) ? apply(Fn::Round, {x}) : x, in[0]->dtype);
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

Value columns_to_image(const Call& in) {
  const Value x = in.ranked(0, 3);
  Shape shape{x->shape[0], x->shape[1]};
  shape.append_range(in.sizes(1));
  return ops::columns_to_image(x, window_of(in, shape, in.constants(2)), in.sizes(1));
}

Value max_unpool(const Call& in) {
  const Window window = window_of(in, in[0]->shape, in.integers("kernel_shape"));
  Shape shape = in[0]->shape;
  for (std::size_t i = 0; i < window.size.size(); ++i)
    shape[2 + i] =
        (shape[2 + i] - 1) * window.stride[i] + window.size[i] - window.pad_before[i] - window.pad_after[i];
  const Value zeros = expand(like(in[0], 0), in.optional(2) ? in.sizes(2) : shape);
  const auto flat = [](Value x) { return ops::reshape(x, {x->count()}); };
  return ops::reshape(scatter_elements(flat(zeros), flat(in[1]), flat(in[0]), 0), zeros->shape);
}

}  // namespace

Table image_table() {
  return {
      {"CenterCropPad", centre_crop_pad},
      {"Col2Im", columns_to_image},
      {"DepthToSpace", shuffle_blocks(true)},
      {"MaxUnpool", max_unpool},
      {"Resize", resize},
      {"SpaceToDepth", shuffle_blocks(false)},
      {"Upsample", resize},
  };
}

}  // namespace treadle::onnx
