// What detectors do with boxes, regions and offsets.
#pragma once

#include "ops/ops.hpp"

namespace treadle::ops {

/// One round of suppression: whether no earlier box that is `staying` overlaps each by more than `threshold`.
/// `bounds` are the lower and the upper one along an axis, and then along the other; the best box is first
/// along their last axis. Rounds end when nothing changes, after as many as the longest chain of overlaps.
Value unsuppressed(const Values& bounds, Value staying, Value threshold);

struct Regions {
  Value boxes;   ///< [regions, 4]: left, top, right and bottom.
  Value images;  ///< Which image of the batch each is in.
  double scale;
  Integers bins;  ///< Down and across.
  /// Given a number of samples for each region, the most that any needs. It may wait for the device.
  std::function<Sym(Value)> most;
};
struct Alignment {
  bool centred;   ///< Pixels are at half coordinates.
  int64_t ratio;  ///< The samples along each side of a bin; if not positive, one for each pixel.
  bool averages = true;
};
/// Each bin's mean or maximum of interpolated samples, as [regions, channels, down, across].
Value align_regions(Value image, const Regions& regions, const Alignment& how);
/// That of the means, for an image of this shape.
Value align_regions_gradient(Value gradient, const Shape& image, const Regions& regions,
                             const Alignment& how);
/// Each bin's largest pixel.
Value pool_regions(Value image, const Regions& regions);

struct Deformation {
  Value offsets;
  Value mask;    ///< It may be absent.
  int64_t sets;  ///< Of offsets, each for its share of the channels.
};
/// A convolution whose taps are moved.
Value deformable_conv(Value x, Value weights, Value bias, const Window& window, int64_t groups,
                      const Deformation& by);

}  // namespace treadle::ops
