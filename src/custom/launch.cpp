#include "custom/launch.hpp"

#include <algorithm>
#include <mutex>
#include <ranges>

#include "base/check.hpp"
#include "graph/primitives.hpp"

namespace treadle::custom {
namespace {

std::mutex registry_mutex;
std::map<std::string, std::shared_ptr<const Source>> registry;

}  // namespace

std::string enrol(const std::shared_ptr<const Source>& source) {
  const std::scoped_lock lock(registry_mutex);
  return registry.try_emplace(digest(source->file.span()), source).first->first;
}

const Source& enrolled(const std::string& key) {
  const std::scoped_lock lock(registry_mutex);
  check(registry.contains(key),
        "this process has not loaded the custom kernel that the program was traced with");
  return *registry.at(key);
}

Shape geometry(const kernel::Definition& definition, Shape grid, std::vector<int64_t> local) {
  if (grid.empty() && definition.items > 0) grid = {definition.items};
  check(!grid.empty() && grid.size() <= 3, "a grid of threads has 1 to 3 axes, not {}", grid.size());
  check(local.empty() || local.size() == grid.size(), "the workgroup {} and the grid differ in their axes",
        shape_text(local));
  const std::vector<int64_t> required(std::from_range, definition.local);
  if (local.empty() && required[0] == 0) {
    check(!definition.is_cooperative(),
          "its threads work together, so give the size of a workgroup as `local`");
    local = grid.size() == 1 ? std::vector<int64_t>{256} : std::vector<int64_t>{32, 8};
  }
  if (local.empty()) local = required;
  local.resize(3, 1);
  grid.resize(3, 1);
  check(required[0] == 0 || local == required, "it needs workgroups of {}, not {}", shape_text(required),
        shape_text(local));
  for (int axis = 0; axis < 3; ++axis) {
    check(local[axis] > 0 && local[axis] <= 1024 && !proves_less(grid[axis], 0),
          "a grid of {} cannot have workgroups of {}", shape_text(grid), shape_text(local));
    grid.emplace_back(local[axis]);
  }
  return grid;
}

Shape words_of(const kernel::Argument& argument, Scalar value) {
  const DType dtype = argument.dtype.value_or(DType::U32);
  // Files do not always tell signed from unsigned, so either range will do.
  const int bits = dtype == DType::Bool ? 1 : 8 * size_of(dtype);
  const bool fits =
      !is_float(value.dtype()) &&
      (bits == 64 || (value.as_int() >= -(int64_t{1} << (bits - 1)) && value.as_int() < int64_t{1} << bits));
  check(is_float(dtype) || fits, "argument '{}' is {}, which cannot hold {}", argument.name, dtype, value);
  const Scalar held = is_float(dtype) ? Scalar::of_float(computed_as(dtype),
                                                         Scalar::of_float(dtype, value.as_float()).as_float())
                                      : Scalar::of_int(dtype, value.as_int());
  if (bits < 64) return {is_float(dtype) ? held.word() : static_cast<std::uint32_t>(held.as_int())};
  return {static_cast<std::uint32_t>(held.words()), static_cast<std::uint32_t>(held.words() >> 32)};
}

void check_dtype(const kernel::Argument& buffer, DType given) {
  const DType wanted = buffer.dtype.value_or(given);
  check(is_float(wanted) || is_float(given) ? wanted == given : size_of(wanted) == size_of(given),
        "argument '{}' must hold {}, not {}", buffer.name, wanted, given);
}

graph::Values launch(const Source& source, graph::Values buffers, Shape numbers, bool checked,
                     bool in_place) {
  const kernel::Definition& definition = source.definition;
  std::vector<bool> written;
  for (const kernel::Argument& argument : definition.arguments) {
    if (argument.role == kernel::Role::Buffer) written.push_back(argument.written);
  }
  check(std::ranges::contains(written, true), "it writes to no buffer");
  graph::Graph& graph = *buffers.at(0)->graph;
  const bool cooperative = definition.is_cooperative();
  for (int axis = 0; axis < 3 && cooperative; ++axis) {
    const Sym spare = numbers[axis] % numbers[3 + axis];
    check(!spare.is_constant() || spare == 0, "a grid of {} is not whole workgroups of {}", numbers[axis],
          numbers[3 + axis]);
    if (!in_place) graph.require(-spare);
  }
  graph::Values inputs;
  for (const auto& [x, changes] : std::views::zip(buffers, written)) {
    const graph::Value whole = graph::only_reshapes(x) && !changes ? x->inputs[0] : x;
    if (x->count() == 0) {
      inputs.push_back(graph::own_copy(graph::full(graph, {}, Scalar::of_int(DType::U8, 0))));
    } else {
      inputs.push_back(!in_place && (changes || whole->count() == 1) ? graph::own_copy(x) : whole);
    }
  }
  if (const auto& table = definition.constants) {
    const graph::Value x = graph::constant(graph, DType::U8, {std::ssize(table->span())}, *table);
    inputs.push_back(table->size() == 1 ? graph::own_copy(x) : x);
  }
  const bool runs = product(std::span(numbers).first(3)) != 0;
  const graph::Value node = graph.add({.kind = graph::Kind::Custom,
                                       .dtype = DType::U8,
                                       .shape{},
                                       .inputs = inputs,
                                       .index = std::move(numbers),
                                       .number = checked ? 1 : 0},
                                      source.file);
  graph::Values results;
  for (int i = 0; i < std::ssize(buffers); ++i) {
    const graph::Value x = buffers[i];
    if (!written[i]) continue;
    results.push_back(!runs || x->count() == 0 ? x
                                               : graph.add({.kind = graph::Kind::Written,
                                                            .dtype = x->dtype,
                                                            .shape = x->shape,
                                                            .inputs = {node},
                                                            .number = i}));
  }
  return results;
}

}  // namespace treadle::custom
