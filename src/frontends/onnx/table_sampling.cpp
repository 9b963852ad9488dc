// Ops that read images at places that data gives.
#include "frontends/onnx/call.hpp"
#include "ops/detection.hpp"
#include "ops/taps.hpp"

namespace treadle::onnx {
namespace {

using namespace ops;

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

Value deform(const Call& in) {
  return deformable_conv(in[0], in[1], in.optional(3), filter_window(in, in[1]), in.integer("group", 1),
                         {in[2], in.optional(4), in.integer("offset_group", 1)});
}

Regions regions_of(const Call& in, Value boxes, Value images, Integers bins) {
  return {boxes, cast(images, DType::I64), in.real("spatial_scale", 1), std::move(bins),
          [&in](Value most) { return in.sizes_of(most).at(0); }};
}

Value align(const Call& in) {
  const bool centred = in.opset() >= 16 &&
                       in.choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}) == 0;
  return align_regions(
      in[0],
      regions_of(in, in[1], in.ranked(2, 1), {in.integer("output_height", 1), in.integer("output_width", 1)}),
      {centred, in.integer("sampling_ratio", 0), in.choice("mode", {"avg", "max"}) == 0});
}

Value pool(const Call& in) {
  const Value rows = in.ranked(1, 2);
  return pool_regions(in[0], regions_of(in, ops::slice(rows, 1, 1, rows->shape[1], 1),
                                        take(rows, in.scalar(0), 1), in.integers("pooled_shape")));
}

}  // namespace

Table sampling_table() {
  return {
      {"DeformConv", deform},
      {"GridSample", sample_grid},
      {"MaxRoiPool", pool},
      {"RoiAlign", align},
  };
}

}  // namespace treadle::onnx
