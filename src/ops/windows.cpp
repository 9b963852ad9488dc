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

Value image_to_columns(Value x, const Window& window) {
  check_window(x, window);
  const int64_t count = std::ssize(window.size);
  const Value all = windows_of(channels_last(x), window, x->shape[1], Scalar::of_int(x->dtype, 0));
  const std::span<const Sym> shape = all->shape;
  const Shape flat{shape[0], product(shape.subspan(1, count)), product(shape.subspan(1 + count))};
  return swap_last_axes(ops::reshape(all, flat));
}

Value columns_to_image(Value x, const Window& window, const Shape& space) {
  const Shape taps(std::from_range, window.size);
  check(x->rank() == 3 && !taps.empty() && std::ranges::min(window.size) > 0,
        "columns of shape {} cannot hold blocks of shape {}", shape_text(x->shape), shape_text(taps));
  Shape shape{x->shape[0], x->shape[1] / product(taps)};
  shape.append_range(space);
  check_window(expand(like(x, 0), shape), window);
  const Integers summed = axes_between(std::ssize(shape), std::ssize(shape) + std::ssize(taps));
  shape.append_range(taps);
  const Coordinates at = axes_of(shape);
  Shape counts;
  Coordinates place;
  std::vector<Sym> exists;
  for (std::size_t i = 0; i < taps.size(); ++i) {
    const Sym reach = at[2 + i] + window.pad_before[i] - at[summed[i]] * window.dilation[i];
    counts.push_back(window_count(window, i, shape[2 + i]));
    place.push_back(reach / window.stride[i]);
    exists.insert(exists.end(), {reach, counts[i] - 1 - place[i], -(reach % window.stride[i])});
  }
  same_size(*x->graph, x->shape[1], shape[1] * product(taps), "the rows and the channels' blocks");
  same_size(*x->graph, x->shape[2], product(counts), "the columns and the image's blocks");
  const Sym row = at[1] * product(taps) + flatten(std::span(at).last(taps.size()), taps);
  const Value all =
      graph::view(x, shape, {at[0], row, flatten(place, counts)}, {exists, Scalar::of_int(x->dtype, 0)});
  return squeeze(ops::reduce(x->dtype == DType::Bool ? Reduction::Max : Reduction::Sum, all, summed), summed);
}

}  // namespace treadle::ops
