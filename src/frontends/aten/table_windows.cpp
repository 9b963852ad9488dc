// Convolution, pooling and resizing, with their gradients.
#include <algorithm>

#include "frontends/aten/call.hpp"
#include "ops/windows.hpp"

namespace treadle::aten {
namespace {

using namespace ops;

/// One number stands for all spatial axes.
Integers each(const Call& in, Key key, std::size_t count, const Integers& otherwise) {
  Integers values = in.sizes(key).empty() ? otherwise : in.integers(key);
  if (values.size() == 1) values.resize(count, values[0]);
  check(values.size() == count, "{} must have {} numbers, not {}", key.name, count, shape_text(values));
  return values;
}

Window window_of(const Call& in, const Integers& size) {
  const Integers padding = each(in, "padding", size.size(), {0});
  check(std::ranges::min(padding) >= 0, "padding {} must not be negative", shape_text(padding));
  const Shape pads(padding.begin(), padding.end());
  return {size,
          each(in, "stride", size.size(), size),
          each(in, "dilation", size.size(), {1}),
          pads,
          pads,
          in.flag("ceil_mode")};
}

Shape space_of(Value x, std::size_t count) {
  check(x->shape.size() > count, "shape {} has no {} spatial axes", shape_text(x->shape), count);
  return {x->shape.end() - static_cast<int64_t>(count), x->shape.end()};
}

bool is_channels_last(const Argument& x) {
  return x.placement && x.tensor->rank() >= 4 && x.placement->order.back() == 1;
}

Window convolution_window(Call& in) {
  const Value weights = in["weight"];
  check(weights->rank() >= 3 && weights->rank() == in["input"]->rank(),
        "weights of shape {} do not fit shape {}", shape_text(weights->shape),
        shape_text(in["input"]->shape));
  for (const Key key : {"weight", "input"}) {
    if (is_channels_last(in.argument(key))) in.follow(in.argument(key));
  }
  Integers size;
  for (const Sym& extent : space_of(weights, weights->rank() - 2)) size.push_back(fixed(extent));
  Window window = window_of(in, size);
  window.planar = in.argument(0).placement && in.order.empty();
  return window;
}

Argument convolution(Call& in) {
  const Window window = convolution_window(in);
  const int64_t groups = in.integer("groups");
  if (!in.flag("transposed")) return conv(in[0], in[1], in.optional("bias"), window, groups);
  Shape space = space_of(in[0], window.size.size());
  const Integers extra = each(in, "output_padding", space.size(), {0});
  for (std::size_t i = 0; i < space.size(); ++i) {
    space[i] = (space[i] - 1) * window.stride[i] - window.pad_before[i] * 2 +
               (window.size[i] - 1) * window.dilation[i] + extra[i] + 1;
    check(!proves_less(space[i], 1), "the padding {} leaves no output", shape_text(window.pad_before));
  }
  return conv_transpose(in[0], in[1], in.optional("bias"), window, groups, space);
}

Argument convolution_backward(Call& in) {
  const Window window = convolution_window(in);
  const int64_t groups = in.integer("groups");
  const Shape mask = in.sizes("output_mask");
  const Value g = in[0];
  const Value x = in["input"];
  const bool transposed = in.flag("transposed");
  Values gradients(3);
  if (mask[0] != 0) {
    gradients[0] = transposed
                       ? conv(g, in["weight"], {}, window, groups)
                       : conv_transpose(g, in["weight"], {}, window, groups, space_of(x, window.size.size()));
    for (int axis = 2; axis < x->rank(); ++axis)
      gradients[0] = graph::slice(gradients[0], axis, 0, x->shape[axis]);
  }
  if (mask[1] != 0)
    gradients[1] =
        transposed ? conv_weight_gradient(x, g, window, groups) : conv_weight_gradient(g, x, window, groups);
  Integers axes = axes_between(1, g->rank());
  axes[0] = 0;
  if (mask[2] != 0) gradients[2] = squeeze(ops::reduce(Reduction::Sum, g, axes), axes);
  return gradients;
}

/// The batch axis is optional.
Argument columns(Call& in, bool to_image) {
  const bool single = in[0]->rank() == (to_image ? 2 : 3);
  const Value x = single ? unsqueeze(in[0], {0}) : in[0];
  const Window window = window_of(in, each(in, "kernel_size", 2, {}));
  const Value y =
      to_image ? columns_to_image(x, window, in.sizes("output_size")) : image_to_columns(x, window);
  return single ? squeeze(y, {0}) : y;
}

/// Pooling works channels-last. A tensor that lies plane by plane is that already, with each plane as a
/// batch.
class Planes {
 public:
  Planes(Call& in, Key key, std::size_t count) : in_(in), count_(count) {
    const Argument& x = in.argument(key);
    space_of(x.tensor, count);
    leading_.assign(x.tensor->shape.begin(), x.tensor->shape.end() - static_cast<int64_t>(count));
    as_batches_ = leading_.size() != 2 || (x.placement && !is_channels_last(x));
    if (!as_batches_) in.follow(x);
  }

  Value operator[](Key key) const {
    return reshaped(in_[key], as_batches_ ? Shape{product(leading_), 1} : leading_);
  }
  Value restore(Value result) const { return reshaped(result, leading_); }
  Window window() const {
    Window window = window_of(in_, each(in_, "kernel_size", count_, {}));
    for (std::size_t i = 0; i < count_; ++i)
      check(window.pad_before[i].constant() <= ((window.size[i] - 1) * window.dilation[i] + 1) / 2,
            "padding must be at most half of the window");
    return window;
  }

 private:
  Value reshaped(Value x, Shape shape) const {
    std::ranges::copy(space_of(x, count_), std::back_inserter(shape));
    return ops::reshape(x, shape);
  }

  const Call& in_;
  std::size_t count_;
  Shape leading_;
  bool as_batches_;
};

void add_pooling(Table& table, std::size_t count) {
  const auto divisor = [](const Call& in) { return static_cast<int64_t>(in.real("divisor_override", 0)); };
  const auto output_space = [=](const Call& in) {
    space_of(in[0], count);
    const Integers sizes = each(in, "output_size", count, {});
    return Shape(sizes.begin(), sizes.end());
  };
  table[format("max_pool{}d_with_indices", count)] = [=](Call& in) {
    const Planes planes(in, 0, count);
    const Maxima found = max_pool(planes[0], planes.window());
    return Values{planes.restore(found.values), planes.restore(found.positions)};
  };
  table[format("max_pool{}d_with_indices_backward", count)] = [=](Call& in) {
    const Planes planes(in, "self", count);
    return planes.restore(
        max_pool_gradient(planes[0], planes["indices"], planes.window(), space_of(in["self"], count)));
  };
  table[format("avg_pool{}d", count)] = [=](Call& in) {
    const Planes planes(in, 0, count);
    return planes.restore(
        average_pool(planes[0], planes.window(), in.flag("count_include_pad"), divisor(in)));
  };
  table[format("avg_pool{}d_backward", count)] = [=](Call& in) {
    const Planes planes(in, "self", count);
    return planes.restore(average_pool_gradient(planes[0], planes.window(), space_of(in["self"], count),
                                                in.flag("count_include_pad"), divisor(in)));
  };
  table[format("_adaptive_avg_pool{}d", count)] = [=](Call& in) {
    in.follow(in.argument(0));
    return adaptive_average_pool(in[0], output_space(in));
  };
  table[format("_adaptive_avg_pool{}d_backward", count)] = [=](Call& in) {
    return adaptive_average_pool_gradient(in[0], space_of(in["self"], count));
  };
  table[format("adaptive_max_pool{}d", count)] = [=](Call& in) {
    const Maxima found = adaptive_max_pool(in[0], output_space(in));
    return Values{found.values, found.positions};
  };
  const Row to_winners = [=](Call& in) {
    const auto flat = [&](Value x) {
      return ops::reshape(
          x, {product(std::span(x->shape).first(x->rank() - count)), product(space_of(x, count))});
    };
    const Value zeros = in.full(in["self"]->shape, in[0]->dtype, 0);
    return ops::reshape(scatter_elements(flat(zeros), flat(in["indices"]), flat(in[0]), 1, Reduction::Sum),
                        zeros->shape);
  };
  table[format("adaptive_max_pool{}d_backward", count)] = to_winners;
  table[format("fractional_max_pool{}d_backward", count)] = to_winners;
}

void add_resizing(Table& table, const std::string& name, Resampling::Filter filter, int count,
                  bool antialias = false) {
  for (const bool backward : {false, true}) {
    table[name + (backward ? "_backward" : "")] = [=](Call& in) {
      Value x = in[0];
      const Shape from = backward ? in.sizes("input_size") : x->shape;
      Shape to = in.sizes("output_size");
      // The overload that exported programs keep may have only these.
      std::vector<double> factors;
      for (const Argument& factor : in.argument("scale_factors").items) {
        const double scale = factors.emplace_back(factor.tag == Tag::Integer
                                                      ? static_cast<double>(fixed(factor.integer))
                                                      : to_scalar(factor.number, DType::F64).as_float());
        const Sym& extent = from.at(2 + to.size());
        const auto whole = static_cast<int64_t>(scale);
        to.push_back(static_cast<double>(whole) == scale
                         ? extent * whole
                         : static_cast<int64_t>(static_cast<double>(fixed(extent)) * scale));
      }
      check(std::ssize(from) == count + 2 && std::ssize(to) == count, "cannot resize shape {} to {}",
            shape_text(from), shape_text(to));
      check(is_float(x->dtype) || filter < Resampling::Filter::Linear,
            "the input must be floating-point, not {}", x->dtype);
      if (is_channels_last(in.argument(0))) in.follow(in.argument(0));
      std::vector<Resampling> how;
      for (int i = 0; i < count; ++i) {
        how.push_back(
            {filter, from[2 + i], to[i],
             in.real(count == 1 ? "scales" : std::array{"scales_w", "scales_h", "scales_d"}[count - 1 - i],
                     factors.empty() ? 0 : factors[i]),
             in.flag("align_corners"), antialias});
        if (backward) x = resample_gradient(x, 2 + i, how.back());
      }
      return narrow(backward ? x : resample(x, how), in[0]->dtype);
    };
  }
}

}  // namespace

Table window_table() {
  using enum Resampling::Filter;
  Table table{{"col2im", [](Call& in) { return columns(in, true); }},
              {"im2col", [](Call& in) { return columns(in, false); }},
              {"convolution", convolution},
              {"convolution_backward", convolution_backward},
              {"convolution_backward_overrideable", convolution_backward},
              {"convolution_overrideable", convolution}};
  for (const int count : {1, 2, 3}) {
    if (count > 1) add_pooling(table, count);
    add_resizing(table, format("upsample_nearest{}d", count), Nearest, count);
    add_resizing(table, format("_upsample_nearest_exact{}d", count), NearestCentre, count);
    add_resizing(table, format("upsample_{}linear{}d", std::array{"", "bi", "tri"}[count - 1], count), Linear,
                 count);
  }
  add_resizing(table, "upsample_bicubic2d", Cubic, 2);
  add_resizing(table, "_upsample_bilinear2d_aa", Linear, 2, true);
  add_resizing(table, "_upsample_bicubic2d_aa", Cubic, 2, true);
  return table;
}

}  // namespace treadle::aten
