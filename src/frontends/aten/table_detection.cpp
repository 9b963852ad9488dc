// torchvision's ops. Eager mode reaches them under Treadle's names, since torchvision may not be imported
// yet, and since suppression and alignment need waits for the device, which Python makes.
#include "frontends/aten/call.hpp"
#include "ops/detection.hpp"

namespace treadle::aten {
namespace {

using namespace ops;

Argument suppress_once(Call& in) {
  const Value boxes = widen(in["boxes"]);
  const auto side = [&](int i) { return squeeze(graph::slice(boxes, 1, i, 1), {1}); };
  return unsuppressed({side(0), side(2), side(1), side(3)}, in["staying"], in.as("threshold", boxes->dtype));
}

Regions regions_of(const Call& in) {
  const Value rows = in["regions"];
  return {graph::slice(rows, 1, 1, 4),
          from_start(cast(squeeze(graph::slice(rows, 1, 0, 1), {1}), DType::I32)), in.real("scale"),
          in.integers("bins"), [&in](Value) { return in.size("most"); }};
}

Alignment alignment_of(const Call& in) { return {in.flag("centred"), in.integer("ratio")}; }

Argument deform(Call& in) {
  const Value weights = in["weight"];
  check(weights->rank() == 4, "the weights must have 4 axes, not shape {}", shape_text(weights->shape));
  const Shape padding{in.size("pad_h"), in.size("pad_w")};
  const Window window{{fixed(weights->shape[2]), fixed(weights->shape[3])},
                      {in.integer("stride_h"), in.integer("stride_w")},
                      {in.integer("dilation_h"), in.integer("dilation_w")},
                      padding,
                      padding};
  return deformable_conv(
      in["input"], weights, in["bias"], window, in.integer("groups"),
      {in["offset"], in.flag("use_mask") ? in["mask"] : Value(), in.integer("offset_groups")});
}

}  // namespace

Table detection_table() {
  return {
      {"torchvision::deform_conv2d", deform},
      {"treadle::align_regions",
       [](Call& in) { return align_regions(in[0], regions_of(in), alignment_of(in)); }},
      {"treadle::align_regions_backward",
       [](Call& in) {
         return align_regions_gradient(in[0], in.sizes("shape"), regions_of(in), alignment_of(in));
       }},
      {"treadle::deform", deform},
      {"treadle::suppress_once", suppress_once},
  };
}

}  // namespace treadle::aten
