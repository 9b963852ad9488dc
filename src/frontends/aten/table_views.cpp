// Views, copies, and the factories and arithmetic on sizes that only a graph holds.
#include "frontends/aten/call.hpp"

namespace treadle::aten {
namespace {

using namespace ops;

Argument same(Call& in) { return in[0]; }

Argument expand_to(Call& in) {
  Shape shape = in.sizes(1);
  check(shape.size() >= in[0]->shape.size(), "cannot expand {} to {}", shape_text(in[0]->shape),
        shape_text(shape));
  for (std::size_t back = 1; back <= in[0]->shape.size(); ++back) {
    Sym& extent = shape[shape.size() - back];
    if (extent == -1) extent = in[0]->shape[in[0]->rank() - back];
  }
  return expand(in[0], shape);
}

Value swapped(Value x, int64_t a, int64_t b) {
  if (x->rank() < 2) return x;
  Integers axes = axes_between(0, x->rank());
  std::swap(axes[normalize_axis(a, x->rank())], axes[normalize_axis(b, x->rank())]);
  return transpose(x, axes);
}

Argument squeeze_ones(Call& in) {
  const Value x = in[0];
  if (x->rank() == 0) return x;
  Integers axes = in.has("dim") ? in.integers("dim") : axes_between(0, x->rank());
  std::erase_if(axes, [&](int64_t axis) {
    const Sym& extent = x->shape[normalize_axis(axis, x->rank())];
    if (!extent.is_constant()) in.graph.require(extent - 2);
    return extent != 1;
  });
  return squeeze(x, axes);
}

Value sliced(const Call& in, Value x) {
  const int64_t past_the_end = std::numeric_limits<int64_t>::max();
  return slice(x, in.integer("dim"), in.has("start") ? in.size("start") : 0,
               in.has("end") ? in.size("end") : past_the_end, in.integer("step"));
}

Value selected(const Call& in, Value x) {
  const int axis = in.axis("dim", x);
  const Sym index = in.size("index");
  if (!proves_less(index, 0)) in.graph.require(index);
  return squeeze(graph::slice(x, axis, proves_less(index, 0) ? index + x->shape[axis] : index, 1), {axis});
}

/// `x` with `source` in the place of the elements that `part` takes along `axis`.
Value with_part(const Call& in, Value x, Value source, int axis, Value (*part)(const Call&, Value)) {
  const Value places = part(in, graph::positions(in.graph, DType::I32, x->shape, axes_of(x->shape)[axis]));
  if (places->count() == 0) return x;
  if (places->count() == x->count()) return ops::reshape(source, x->shape);
  if (source->rank() < x->rank()) source = unsqueeze(source, {axis});
  const Sym start = substitute(places->index[0], Coordinates(places->rank()));
  const int64_t step = in.has("step") ? in.integer("step") : 1;
  Coordinates at = axes_of(x->shape);
  const Sym distance = at[axis] - start;
  at[axis] = distance / step;
  const std::vector<Sym> inside{distance, source->shape[axis] - 1 - at[axis], -(distance % step)};
  const Value mask = graph::view(in.full(source->shape, DType::Bool, 1), x->shape, at,
                                 {inside, Scalar::of_int(DType::Bool, 0)});
  return where(mask, graph::view(cast(source, x->dtype), x->shape, at, {inside, Scalar::of_int(x->dtype, 0)}),
               x);
}

Row scatter_into(Value (*part)(const Call&, Value)) {
  return [=](Call& in) { return with_part(in, in[0], in[1], in.axis("dim", in[0]), part); };
}

Row gradient_of(Value (*part)(const Call&, Value)) {
  return [=](Call& in) {
    const Value zeros = in.full(in.sizes("input_sizes"), in[0]->dtype, 0);
    return with_part(in, zeros, in[0], in.axis("dim", zeros), part);
  };
}

Argument split_evenly(Call& in) {
  const Sym& extent = in[0]->shape[in.axis("dim", in[0])];
  const Sym each = in.size(1);
  Shape sizes(std::max<int64_t>(fixed(ceil_div(extent, each)), 1) - 1, each);
  sizes.push_back(extent - each * std::ssize(sizes));
  return split(in[0], in.integer("dim"), sizes);
}

Argument unbind(Call& in) {
  const int axis = in.axis("dim", in[0]);
  Values parts = split(in[0], axis, Shape(fixed(in[0]->shape[axis]), 1));
  for (Value& part : parts) part = squeeze(part, {axis});
  return parts;
}

Argument unfold(Call& in) {
  const Value x = with_axis(in[0]);
  const int axis = in.axis("dimension", x);
  Shape shape = x->shape;
  shape[axis] = (shape[axis] - in.size("size")) / in.integer("step") + 1;
  shape.push_back(in.size("size"));
  Coordinates index = axes_of(shape);
  index[axis] = index[axis] * in.integer("step") + index.back();
  index.pop_back();
  const Value windows = graph::view(x, shape, index);
  return in[0]->rank() == 0 ? squeeze(windows, {0}) : windows;
}

Argument stack(Call& in) {
  Values parts = in.tensors(0);
  for (Value& part : parts)
    part = unsqueeze(cast(part, in.promoted(in.argument(0).items)), {in.integer("dim")});
  return ops::concat(parts, in.integer("dim"));
}

/// The shape and dtype of a factory's result, which may follow a tensor.
std::pair<Shape, DType> made(const Call& in, DType otherwise) {
  return {in.has("size") || !in.has("self") ? in.sizes("size") : in[0]->shape,
          in.dtype(in.has("self") ? in[0]->dtype : otherwise)};
}

Row filled(const std::optional<double> value) {
  return [=](Call& in) {
    const Key key = in.has("s") ? "s" : "fill_value";
    const auto [shape, dtype] = made(in, value || in.has("s") ? in.default_float() : in.promoted({key}));
    return value ? in.full(shape, dtype, *value) : expand(in.as(key, dtype), shape);
  };
}

Row drawn(Value (*distribution)(Value, const Shape&, DType)) {
  return [=](Call& in) {
    const auto [shape, dtype] = made(in, in.default_float());
    return narrow(distribution(in.random_key(), shape, dtype), dtype);
  };
}

Row on_sizes(Sym (*body)(const Sym&, const Sym&)) {
  return [=](Call& in) { return body(in.size(0), in.size(1)); };
}

}  // namespace

Table view_table() {
  using S = const Sym&;
  const Row reshaped = [](Call& in) {
    return in.has("dtype") ? graph::map(Fn::Bitcast, in.dtype({}), {in[0]})
                           : ops::reshape(in[0], in.sizes(1));
  };
  // clang-format off
  Table table{
      {"_to_copy", [](Call& in) { return cast(in[0], in.dtype(in[0]->dtype)); }},
      {"_unsafe_view", reshaped},
      {"alias", same},
      {"clone", same},
      {"copy", [](Call& in) { return expand(in.as(1, in[0]->dtype), in[0]->shape); }},
      {"detach", same},
      {"expand", expand_to},
      {"lift_fresh_copy", same},
      {"permute", [](Call& in) { return transpose(in[0], in.integers(1)); }},
      {"rand", drawn(random_uniform)},
      {"rand_like", drawn(random_uniform)},
      {"randn", drawn(random_normal)},
      {"randn_like", drawn(random_normal)},
      {"scalar_tensor", filled({})},
      {"select", [](Call& in) { return selected(in, in[0]); }},
      {"select_backward", gradient_of(selected)},
      {"select_scatter", scatter_into(selected)},
      {"size.add", on_sizes([](S a, S b) { return a + b; })},
      {"size.floordiv", on_sizes([](S a, S b) { return a / b; })},
      {"size.mod", on_sizes([](S a, S b) { return a % b; })},
      {"size.mul", on_sizes([](S a, S b) { return a * b; })},
      {"size.neg", [](Call& in) { return -in.size(0); }},
      {"size.require", [](Call& in) { in.graph.require(in.size(0)); return Values(); }},
      {"size.sub", on_sizes([](S a, S b) { return a - b; })},
      {"size.sym_max", on_sizes(max)},
      {"size.sym_min", on_sizes(min)},
      {"slice", [](Call& in) { return sliced(in, in[0]); }},
      {"slice_backward", gradient_of(sliced)},
      {"slice_scatter", scatter_into(sliced)},
      {"split", split_evenly},
      {"split_with_sizes", [](Call& in) { return split(in[0], in.integer("dim"), in.sizes(1)); }},
      {"squeeze", squeeze_ones},
      {"stack", stack},
      {"sym_numel", [](Call& in) { return in[0]->count(); }},
      {"sym_size", [](Call& in) { return in[0]->shape[in.axis("dim", in[0])]; }},
      {"t", [](Call& in) { return swapped(in[0], 0, 1); }},
      {"transpose", [](Call& in) { return swapped(in[0], in.integer(1), in.integer(2)); }},
      {"unbind", unbind},
      {"unfold", unfold},
      {"unsafe_split", split_evenly},
      {"unsqueeze", [](Call& in) { return unsqueeze(in[0], {in.integer(1)}); }},
      {"view", reshaped},
  };
  // clang-format on
  for (const auto& [name, value] :
       {std::pair<std::string, std::optional<double>>("empty", 0), {"zeros", 0}, {"ones", 1}, {"full", {}}}) {
    for (const std::string& op : {name, name + "_like", "new_" + name}) table[op] = filled(value);
  }
  for (const char* op : {"empty_strided", "new_empty_strided", "empty_permuted"}) table[op] = filled(0);
  return table;
}

}  // namespace treadle::aten
