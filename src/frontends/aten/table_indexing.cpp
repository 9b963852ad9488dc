// Ops that move elements: joining, padding, gathering and scattering.
#include <algorithm>

#include "frontends/aten/call.hpp"
#include "ops/taps.hpp"

namespace treadle::aten {
namespace {

using namespace ops;

Argument cat(Call& in) {
  const std::vector<Argument>& items = in.argument(0).items;
  const DType dtype = in.promoted(items);
  Values parts;
  for (const Argument& item : items) {
    if (item.tensor && item.tensor->shape == Shape{0}) continue;
    parts.push_back(in.convert(item, dtype));
  }
  const auto channels_last = [](const Argument& x) {
    return x.placement && x.tensor->rank() >= 4 && x.placement->order.back() == 1;
  };
  if (std::ranges::all_of(items, channels_last)) in.follow(items[0]);
  return parts.empty() ? in.full({0}, dtype, 0) : ops::concat(parts, in.integer("dim"));
}

Argument flip(Call& in) {
  const Value x = with_axis(in[0]);
  Coordinates index = axes_of(x->shape);
  for (const int axis : normalize_axes(in.integers(1), x->rank()))
    index[axis] = x->shape[axis] - 1 - index[axis];
  in.follow(in.argument(0));
  return ops::reshape(graph::view(x, x->shape, index), in[0]->shape);
}

Argument roll(Call& in) {
  const Shape shifts = in.sizes("shifts");
  Integers axes = in.integers("dims");
  const Value x = axes.empty() ? ops::reshape(in[0], {in[0]->count()}) : with_axis(in[0]);
  if (axes.empty()) axes = {0};
  check(axes.size() == shifts.size(), "{} shifts do not fit {} dimensions", shifts.size(), axes.size());
  Coordinates index = axes_of(x->shape);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const int axis = normalize_axis(axes[i], x->rank());
    index[axis] = (index[axis] - shifts[i]) % x->shape[axis];
  }
  return ops::reshape(graph::view(x, x->shape, index), in[0]->shape);
}

/// PyTorch lists the amounts from the last axis back.
Value padded(const Call& in, Value x, Key key, Padding mode, Value fill) {
  const Shape amounts = in.sizes(key);
  check(amounts.size() % 2 == 0 && amounts.size() / 2 <= x->shape.size(), "padding {} does not fit shape {}",
        shape_text(amounts), shape_text(x->shape));
  Shape before(x->rank());
  Shape after(x->rank());
  for (std::size_t i = 0, axis = x->rank() - 1; i < amounts.size(); i += 2, --axis) {
    before[axis] = amounts[i];
    after[axis] = amounts[i + 1];
    check(mode != Padding::Reflect || !proves_less(x->shape[axis] - 1, max(before[axis], after[axis])),
          "padding {} must be less than the sizes in {}", shape_text(amounts), shape_text(x->shape));
  }
  return pad(x, before, after, mode, fill);
}

Row edge_pad(Padding mode) {
  return [=](Call& in) { return padded(in, in[0], "padding", mode, {}); };
}

/// Each gradient is added to the element that its place was a copy of.
Row edge_pad_backward(Padding mode) {
  return [=](Call& in) {
    const Shape& shape = in[1]->shape;
    const Value sources =
        padded(in, graph::positions(in.graph, DType::I32, shape, flatten(axes_of(shape), shape)), "padding",
               mode, {});
    return ops::reshape(put(in.full({product(shape)}, in[0]->dtype, 0), {sources}, in[0], Reduction::Sum),
                        shape);
  };
}

Argument gather(Call& in) {
  const Value index = in["index"];
  if (index->count() == 0) return in.full(index->shape, in[0]->dtype, 0);
  return ops::reshape(gather_elements(with_axis(in[0]), from_start(with_axis(index)), in.axis("dim", in[0])),
                      index->shape);
}

Value index_vector(const Call& in) {
  check<IndexError>(in["index"]->rank() <= 1, "the index must be a vector, not of shape {}",
                    shape_text(in["index"]->shape));
  return with_axis(in["index"]);
}

/// Writes `updates` at `indices` along the axis "dim" of the first argument, as the argument "reduce" says.
Value scatter_along(Call& in, Value indices, Value updates, std::string_view how) {
  using enum Reduction;
  static const std::map<std::string_view, Reduction> kReductions{
      {"add", Sum},      {"sum", Sum},  {"mean", Sum}, {"multiply", Product},
      {"prod", Product}, {"amax", Max}, {"amin", Min}};
  check(how.empty() || kReductions.contains(how), "'{}' is not a reduction", how);
  const int axis = in.axis("dim", in[0]);
  in.follow(in.argument(0));
  if (indices->count() == 0) return in[0];
  const auto scatter = [&](Value into, Value values, std::optional<Reduction> reduction) {
    return scatter_elements(into, indices, expand(values, indices->shape), axis, reduction);
  };
  Value x = with_axis(in[0]);
  if (how.empty()) return ops::reshape(scatter(x, updates, {}), in[0]->shape);
  const Reduction reduction = kReductions.at(how);
  const bool with_self = !in.has("include_self") || in.flag("include_self");
  if (!with_self) x = scatter(x, graph::full(in.graph, {}, graph::identity_of(reduction, x->dtype)), {});
  x = scatter(x, updates, reduction);
  if (how == "mean") {
    const Value counts =
        scatter(in.full(x->shape, DType::I32, with_self ? 1 : 0), in.full({}, DType::I32, 1), Sum);
    const Value divisor = cast(maximum(counts, like(counts, 1)), x->dtype);
    x = is_float(x->dtype) ? x / divisor : floor_divide(x, divisor);
  }
  return ops::reshape(x, in[0]->shape);
}

Row scatter(std::string_view otherwise) {
  return [=](Call& in) {
    const Value indices = in["index"]->count() == 0 ? in["index"] : from_start(with_axis(in["index"]));
    Value updates = in.has("src") ? with_axis(in["src"]) : in.as("value", in[0]->dtype);
    for (int axis = 0; axis < updates->rank() && indices->count() != 0; ++axis) {
      check(updates->rank() == indices->rank() && !proves_less(updates->shape[axis], indices->shape[axis]),
            "indices of shape {} do not fit updates of shape {}", shape_text(indices->shape),
            shape_text(updates->shape));
      in.graph.require(updates->shape[axis] - indices->shape[axis]);
      updates = graph::slice(updates, axis, 0, indices->shape[axis]);
    }
    return scatter_along(in, indices, updates, in.has("reduce") ? in.text("reduce") : otherwise);
  };
}

/// Scatters whole slices.
Row scatter_slices(std::string_view otherwise) {
  return [=](Call& in) {
    const int axis = in.axis("dim", in[0]);
    const Value vector = in.has("source") ? from_start(index_vector(in)) : index_vector(in);
    Shape shape = with_axis(in[0])->shape;
    shape[axis] = vector->shape[0];
    Value updates = in.has("source") ? in["source"] : in.as("value", in[0]->dtype);
    if (in.has("alpha") && !in.is("alpha", 1))
      updates = updates->dtype == DType::Bool ? updates & in.as("alpha", DType::Bool)
                                              : updates * in.as("alpha", updates->dtype);
    return scatter_along(in, graph::view(vector, shape, {axes_of(shape)[axis]}), updates,
                         in.has("reduce") ? in.text("reduce") : otherwise);
  };
}

Argument index_put(Call& in) {
  const Values indices = in.tensors("indices");
  const Value values = in.argument("values").tensor ? in["values"] : in.as("values", in[0]->dtype);
  in.follow(in.argument(0));
  if (indices.size() == 1 && indices[0] && indices[0]->dtype == DType::Bool && values->count() == 1) {
    const Value mask = unsqueeze(indices[0], axes_between(indices[0]->rank(), in[0]->rank()));
    for (int axis = 0; axis < indices[0]->rank(); ++axis)
      same_size(in.graph, mask->shape[axis], in[0]->shape[axis], "the sizes of the mask and the tensor");
    const Value one = ops::reshape(values, {});
    return where(mask, in.flag("accumulate") ? narrow(widen(in[0]) + widen(one), one->dtype) : one, in[0]);
  }
  return put(in[0], indices, values, in.flag("accumulate") ? std::optional(Reduction::Sum) : std::nullopt);
}

Argument embedding_backward(Call& in) {
  const Value indices = in["indices"];
  const Sym rows = in.size("num_weights");
  Value shares = widen(in[0]);
  if (in.flag("scale_grad_by_freq")) {
    const Value counts =
        put(in.full({rows}, DType::I32, 0), {indices}, in.full({}, DType::I32, 1), Reduction::Sum);
    shares = shares / unsqueeze(cast(take(counts, indices, 0), shares->dtype), {-1});
  }
  if (!in.is("padding_idx", -1))
    shares = where(unsqueeze(equal(indices, in.as("padding_idx", indices->dtype)), {-1}), 0, shares);
  return narrow(
      put(in.full({rows, shares->shape.back()}, shares->dtype, 0), {indices}, shares, Reduction::Sum),
      in[0]->dtype);
}

Argument nonzero_static(Call& in) {
  const Value fill = in.as("fill_value", DType::I64);
  if (in[0]->rank() == 0) return expand(fill, {in.size("size"), 0});
  const Value flat = true_places(cast(in[0], DType::Bool), in.size("size"));
  return where(less(unsqueeze(flat, {1}), 0), fill, coordinates_at(flat, in[0]->shape));
}

// `unique` is these two, with a wait for the count between them.

Argument find_runs(Call& in) {
  const auto [order, starts] = runs_of(in[0], in.axis("dim", in[0]), in.flag("sort"));
  return Values{order, starts, count_true(starts)};
}

Argument measure_runs(Call& in) {
  const Distinct all = describe_runs({in["order"], in["starts"]}, in.size("count"));
  const auto if_asked = [&](Key key, Value x) { return in.flag(key) ? x : in.full({0}, DType::I64, 0); };
  return Values{all.firsts, if_asked("inverse", all.inverse), if_asked("counts", all.counts)};
}

GridSampling sampling_of(const Call& in) {
  const int64_t mode = in.integer("interpolation_mode");
  const int64_t padding = in.integer("padding_mode");
  check(mode >= 0 && mode <= 2 && padding >= 0 && padding <= 2, "there is no mode {} with padding {}", mode,
        padding);
  return {.reach = std::array{1, 0, 2}[mode],
          .padding = std::array{Padding::Constant, Padding::Edge, Padding::Reflect}[padding],
          .align_corners = in.flag("align_corners"),
          .folds_first = true};
}

Argument sample(Call& in) { return grid_sample(in[0], in[1], sampling_of(in)); }

Argument sample_backward(Call& in) {
  Values gradients = grid_sample_gradients(in[0], in[1], in[2], sampling_of(in));
  if (in.sizes("output_mask")[0] == 0) gradients[0] = {};
  return gradients;
}

}  // namespace

Table indexing_table() {
  const Row index = [](Call& in) { return pick(in[0], in.tensors("indices")); };
  // clang-format off
  Table table{
      {"_index_put_impl", index_put},
      {"_unsafe_index", index},
      {"_unsafe_index_put", index_put},
      {"cat", cat},
      {"constant_pad_nd", [](Call& in) { return padded(in, in[0], "pad", Padding::Constant, in.as("value", in[0]->dtype)); }},
      {"embedding", [](Call& in) { return take(in[0], from_start(in[1]), 0); }},
      {"embedding_dense_backward", embedding_backward},
      {"flip", flip},
      {"gather", gather},
      {"grid_sampler_2d", sample},
      {"grid_sampler_2d_backward", sample_backward},
      {"grid_sampler_3d", sample},
      {"grid_sampler_3d_backward", sample_backward},
      {"index", index},
      {"index_add", scatter_slices("add")},
      {"index_copy", scatter_slices("")},
      {"index_fill", scatter_slices("")},
      {"index_put", index_put},
      {"index_reduce", scatter_slices("")},
      {"index_select", [](Call& in) {
         const Value taken = take(with_axis(in[0]), from_start(index_vector(in)), in.axis("dim", in[0]));
         return in[0]->rank() == 0 ? ops::reshape(taken, {}) : taken;
       }},
      {"nonzero_static", nonzero_static},
      {"repeat", [](Call& in) { return tile(unsqueeze(in[0], axes_between(0, std::ssize(in.sizes(1)) - in[0]->rank())), in.sizes(1)); }},
      {"roll", roll},
      {"scatter", scatter("")},
      {"scatter_add", scatter("add")},
      {"scatter_reduce", scatter("")},
      {"treadle::find_runs", find_runs},
      {"treadle::measure_runs", measure_runs},
      {"tril", [](Call& in) { return triangle(in[0], in.size(1), false); }},
      {"triu", [](Call& in) { return triangle(in[0], in.size(1), true); }},
  };
  // clang-format on
  for (const auto& [name, mode] :
       {std::pair("reflection", Padding::Reflect), {"replication", Padding::Edge}}) {
    for (const int axes : {1, 2, 3}) {
      table[format("{}_pad{}d", name, axes)] = edge_pad(mode);
      table[format("{}_pad{}d_backward", name, axes)] = edge_pad_backward(mode);
    }
  }
  return table;
}

}  // namespace treadle::aten
