// What convolution and pooling share. Both read a view that holds every window, and both work channels-last.
#pragma once

#include "ops/ops.hpp"

namespace treadle::ops {

inline Value channels_last(Value x) { return move_axis(x, 1, x->rank() - 1); }
inline Value channels_first(Value x) { return move_axis(x, x->rank() - 1, 1); }

void check_window(Value x, const Window& window);

/// How many windows lie along spatial axis `i`, which has `extent` elements.
Sym window_count(const Window& window, std::size_t i, const Sym& extent);

/// From [batch, space..., channels] to [batch, positions..., groups, taps..., channels of a group].
Value windows_of(Value x, const Window& window, const Sym& groups, Scalar fill);

/// As [batch, channels * taps, windows], with zeros for the padding.
Value image_to_columns(Value x, const Window& window);
/// Sums such columns into an image whose spatial sizes are `space`.
Value columns_to_image(Value x, const Window& window, const Shape& space);

}  // namespace treadle::ops
