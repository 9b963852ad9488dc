// Reads images at places that data gives.
#pragma once

#include "ops/ops.hpp"

namespace treadle::ops {

/// Where taps lie along one axis of an image, as I32, and how much each counts.
using Taps = std::vector<std::pair<Value, Value>>;

/// `image` at places of shape [rows, more...], as [rows, channels, more...]. `batches` names each row's
/// image.
Value read_image(Value image, Value batches, const Values& at);
/// Combines the weighted corners that the taps of each axis span.
Value interpolate(Value image, Value batches, const std::vector<Taps>& axes, Fn combine = Fn::Add);
/// That of the image, for sums.
Value interpolation_gradient(Value gradient, const Shape& image, Value batches,
                             const std::vector<Taps>& axes);

struct GridSampling {
  int reach;  ///< The taps on each side: 0 for the nearest, 1 for a linear filter and 2 for a cubic one.
  Padding padding;
  bool align_corners;
  bool folds_first = false;  ///< The nearest element is found after the padding, which decides ties.
};
/// The grid's coordinates go from -1 to 1, and name the image's last axis first.
Value grid_sample(Value image, Value grid, const GridSampling& how);
/// Those of the image and of the grid.
Values grid_sample_gradients(Value gradient, Value image, Value grid, const GridSampling& how);

}  // namespace treadle::ops
