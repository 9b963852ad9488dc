// Ops that make tensors, or move and pick their elements.
#include <algorithm>
#include <cmath>

#include "base/check.hpp"
#include "frontends/onnx/call.hpp"
#include "graph/fold.hpp"
#include "ops/functions.hpp"

namespace treadle::onnx {
namespace {

using namespace ops;

Value size_vector(const Call& in, const Shape& sizes) {
  return graph::symbols(in.graph, DType::I64, {std::ssize(sizes)}, sizes);
}

Shape as_sizes(const Integers& values) { return {values.begin(), values.end()}; }

Sym one_size(const Call& in, std::size_t i) {
  const Shape sizes = in.sizes(i);
  check(sizes.size() == 1, "input {} must have one element, not {}", i, sizes.size());
  return sizes[0];
}

Value constant(const Call& in) {
  if (const Integers one = in.wide_integers("value_int"); in.has("value_int"))
    return in.scalar(one.empty() ? 0 : one[0]);
  if (in.has("value_float"))
    return graph::full(in.graph, {}, Scalar::of_float(DType::F32, in.real("value_float", 0)));
  if (in.has("value_ints")) return size_vector(in, as_sizes(in.wide_integers("value_ints")));
  if (!in.has("value_floats")) return in.tensor("value");
  const auto values = in.reals("value_floats");
  return graph::constant(in.graph, DType::F32, {std::ssize(values)}, Bytes::copy_of(std::as_bytes(values)));
}

Value constant_of_shape(const Call& in) {
  const Value fill =
      in.has("value") ? in.tensor("value") : graph::full(in.graph, {}, Scalar::of_float(DType::F32, 0));
  return expand(ops::reshape(fill, {}), in.sizes(0));
}

Value shape(const Call& in) {
  const int64_t rank = in[0]->rank();
  const auto position = [&](std::string_view name, int64_t otherwise) {
    const int64_t axis = in.wide_integers(name).empty() ? otherwise : in.wide_integers(name)[0];
    return in[0]->shape.begin() + std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const auto start = position("start", 0);
  return size_vector(in, {start, std::max(start, position("end", rank))});
}

Value reshape_op(const Call& in) {
  Shape sizes = in.sizes(1);
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] != 0 || in.flag("allowzero")) continue;
    check(axis < in[0]->shape.size(), "shape {} copies an axis that {} lacks", shape_text(sizes),
          shape_text(in[0]->shape));
    sizes[axis] = in[0]->shape[axis];
  }
  return ops::reshape(in[0], sizes);
}

Value flatten_op(const Call& in) {
  const int64_t axis = in.integer("axis", 1);
  const std::span sizes(in[0]->shape);
  const std::size_t outer = axis == in[0]->rank() ? axis : normalize_axis(axis, in[0]->rank());
  return ops::reshape(in[0], {product(sizes.first(outer)), product(sizes.subspan(outer))});
}

Value transpose_op(const Call& in) {
  Integers reversed = axes_between(0, in[0]->rank());
  std::ranges::reverse(reversed);
  return transpose(in[0], in.integers("perm", reversed));
}

Value squeeze_op(const Call& in) {
  Integers axes = in.attribute_or_input("axes", 1);
  if (!axes.empty()) return squeeze(in[0], axes);
  for (int axis = 0; axis < in[0]->rank(); ++axis) {
    const Sym& extent = in[0]->shape[axis];
    if (extent == 1) axes.push_back(axis);
    if (!extent.is_constant()) in.graph.require(extent - 2);
  }
  return squeeze(in[0], axes);
}

Value slice_op(const Call& in) {
  const Shape starts = in.opset() < 10 ? as_sizes(in.wide_integers("starts")) : in.sizes(1);
  const Shape ends = in.opset() < 10 ? as_sizes(in.wide_integers("ends")) : in.sizes(2);
  const Integers axes = in.has("axes") || in.optional(3) ? in.attribute_or_input("axes", 3)
                                                         : axes_between(0, std::ssize(starts));
  const Integers steps = in.optional(4) ? in.constants(4) : Integers(starts.size(), 1);
  check(ends.size() == starts.size() && axes.size() == starts.size() && steps.size() == starts.size(),
        "starts, ends, axes and steps have different lengths");
  Value x = in[0];
  for (std::size_t i = 0; i < axes.size(); ++i) x = ops::slice(x, axes[i], starts[i], ends[i], steps[i]);
  return x;
}

Outputs split_op(const Call& in) {
  const int axis = normalize_axis(in.integer("axis", 0), in[0]->rank());
  Shape sizes = in.optional(1) ? in.sizes(1) : as_sizes(in.integers("split"));
  if (sizes.empty() && in.output_count() > 0) {
    const Sym& whole = in[0]->shape[axis];
    const auto count = static_cast<int64_t>(in.output_count());
    sizes.assign(count, ceil_div(whole, count));
    sizes.back() = whole - sizes[0] * (count - 1);
  }
  return split(in[0], axis, sizes);
}

Value concat_op(const Call& in) {
  check(!in.inputs.empty(), "input 0 is missing");
  return ops::concat(in.inputs_from(0), in.integer("axis"));
}

Value pad_op(const Call& in) {
  const Shape pads = in.opset() < 11 ? as_sizes(in.integers("pads")) : in.sizes(1);
  const std::vector<int> axes =
      normalize_axes(in.optional(3) ? in.constants(3) : axes_between(0, in[0]->rank()), in[0]->rank());
  check(pads.size() == 2 * axes.size(), "expected {} pads, not {}", 2 * axes.size(), shape_text(pads));
  Shape before(in[0]->rank());
  Shape after(in[0]->rank());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    before[axes[i]] = pads[i];
    after[axes[i]] = pads[i + axes.size()];
  }
  const auto mode = static_cast<Padding>(in.choice("mode", {"constant", "edge", "reflect", "wrap"}));
  // What is cropped is not wrapped or reflected.
  Value x = in[0];
  for (int axis = 0; mode != Padding::Constant && axis < x->rank(); ++axis) {
    x = ops::slice(x, axis, max(-before[axis], 0), x->shape[axis] + min(after[axis], 0), 1);
    before[axis] = max(before[axis], 0);
    after[axis] = max(after[axis], 0);
  }
  return pad(x, before, after, mode, in.has("value") ? like(in[0], in.real("value", 0)) : in.optional(2));
}

Value range_op(const Call& in) {
  const double step = in.number(2);
  check(step != 0, "the step must not be 0");
  // A float bound is a constant, or a size that was cast.
  const auto bound = [&](std::size_t i) -> std::optional<Sym> {
    Value x = in[i];
    while (is_float(x->dtype) && (x->kind == graph::Kind::View || x->is_map(Fn::Cast))) x = x->inputs[0];
    const auto number = graph::uniform_value(in[i]);
    if (number)
      return is_float(in[i]->dtype) && !number->is(static_cast<double>(number->as_int()))
                 ? std::nullopt
                 : std::optional<Sym>(number->as_int());
    if (!is_float(in[i]->dtype)) return one_size(in, i);
    return !is_float(x->dtype) && x->count() == 1 ? std::optional(in.sizes_of(x)[0]) : std::nullopt;
  };
  const auto start = bound(0);
  const auto limit = bound(1);
  const auto stride = bound(2);
  check(stride != Sym(std::numeric_limits<int64_t>::min()), "the step {} has no opposite in int64", step);
  const Sym count =
      start && limit && stride
          ? ceil_div(step > 0 ? *limit - *start : *start - *limit, std::abs(stride->constant()))
          : Scalar::of_float(DType::I64, std::ceil((in.number(1) - in.number(0)) / step)).as_int();
  return range(ops::reshape(in[0], {}), count, ops::reshape(in[2], {}));
}

using Writer = std::function<Value(Value x, Value updates, std::optional<Reduction>)>;

Value scatter_with(const Call& in, const Writer& write) {
  using enum Reduction;
  const std::array<std::optional<Reduction>, 5> reductions{std::nullopt, Sum, Product, Max, Min};
  const std::size_t choice = in.choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
  if (choice < reductions.size()) return write(in[0], in[2], reductions[choice]);
  const DType wide = is_float(in[0]->dtype) ? computed_as(in[0]->dtype) : DType::I64;
  const auto ones = [&](Value x) { return graph::full(in.graph, x->shape, Scalar::of_int(DType::I32, 1)); };
  const Value sums = write(cast(in[0], wide), cast(in[2], wide), Sum);
  const Value counts = cast(write(ones(in[0]), ones(in[2]), Sum), wide);
  return narrow(is_float(wide) ? quotient(sums, counts) : floor_divide(sums, counts), in[0]->dtype);
}

Value scatter_elements_op(const Call& in) {
  return scatter_with(in, [&](Value x, Value updates, std::optional<Reduction> reduction) {
    return scatter_elements(x, in[1], updates, in.integer("axis", 0), reduction);
  });
}

Value scatter_nd_op(const Call& in) {
  return scatter_with(in, [&](Value x, Value updates, std::optional<Reduction> reduction) {
    return scatter_nd(x, in[1], updates, reduction);
  });
}

}  // namespace

Table tensor_table() {
  return {
      {"Concat", concat_op},
      {"Constant", constant},
      {"ConstantOfShape", constant_of_shape},
      {"Expand", [](const Call& in) { return expand(in[0], in.sizes(1)); }},
      {"Flatten", flatten_op},
      {"Gather", [](const Call& in) { return take(in[0], in[1], in.integer("axis", 0)); }},
      {"GatherElements", [](const Call& in) { return gather_elements(in[0], in[1], in.integer("axis", 0)); }},
      {"GatherND", [](const Call& in) { return gather_nd(in[0], in[1], in.integer("batch_dims", 0)); }},
      {"Pad", pad_op},
      {"Range", range_op},
      {"Reshape", reshape_op},
      {"Scatter", scatter_elements_op},
      {"ScatterElements", scatter_elements_op},
      {"ScatterND", scatter_nd_op},
      {"Shape", shape},
      {"Size", [](const Call& in) { return in.scalar(in[0]->count()); }},
      {"Slice", slice_op},
      {"Split", split_op},
      {"Squeeze", squeeze_op},
      {"Tile", [](const Call& in) { return tile(in[0], in.sizes(1)); }},
      {"Transpose", transpose_op},
      {"Trilu",
       [](const Call& in) {
         return triangle(in[0], in.optional(1) ? one_size(in, 1) : 0, in.flag("upper", true));
       }},
      {"Unsqueeze", [](const Call& in) { return unsqueeze(in[0], in.attribute_or_input("axes", 1)); }},
  };
}

}  // namespace treadle::onnx
