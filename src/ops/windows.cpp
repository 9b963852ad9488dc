#include "ops/windows.hpp"

#include <algorithm>

#include "base/check.hpp"

namespace treadle::ops {

void check_window(Value x, const Window& window) {
  const std::size_t count = window.size.size();
  check(count >= 1 && x->shape.size() == count + 2, "a window of size {} does not fit shape {}",
        shape_text(window.size), shape_text(x->shape));
  for (const Integers* values : {&window.size, &window.stride, &window.dilation}) {
    check(values->size() == count && std::ranges::min(*values) >= 1,
          "sizes, strides and dilations must be {} positive numbers, not {}", count, shape_text(*values));
  }
  check(window.pad_before.size() == count && window.pad_after.size() == count, "expected {} pads", 2 * count);
}

Sym window_count(const Window& window, std::size_t i, const Sym& extent) {
  const Sym span = Sym(window.size[i] - 1) * window.dilation[i] + 1;
  const Sym room = extent + window.pad_before[i] + window.pad_after[i] - span;
  check(!proves_less(room, window.ceil_mode ? 1 - window.stride[i] : 0),
        "a window of {} elements does not fit an axis of {}", span, extent);
  if (!window.ceil_mode) return room / window.stride[i] + 1;
  // The last window must start before the trailing padding.
  return min(ceil_div(room, window.stride[i]) + 1, ceil_div(extent + window.pad_before[i], window.stride[i]));
}

Value windows_of(Value x, const Window& window, const Sym& groups, Scalar fill) {
  const std::size_t count = window.size.size();
  Shape shape{x->shape[0]};
  for (std::size_t i = 0; i < count; ++i) shape.push_back(window_count(window, i, x->shape[1 + i]));
  shape.push_back(groups);
  shape.insert(shape.end(), window.size.begin(), window.size.end());
  shape.push_back(x->shape.back() / groups);

  const Coordinates at = axes_of(shape);
  Coordinates index{at[0]};
  std::vector<Sym> inside;
  for (std::size_t i = 0; i < count; ++i) {
    const Sym& place = index.emplace_back(at[1 + i] * window.stride[i] +
                                          at[2 + count + i] * window.dilation[i] - window.pad_before[i]);
    inside.push_back(place);
    if (window.pad_after[i] != 0 || window.ceil_mode) inside.push_back(x->shape[1 + i] - 1 - place);
  }
  index.push_back(at[1 + count] * shape.back() + at.back());
  return graph::view(x, shape, index, {inside, fill});
}

}  // namespace treadle::ops
