#include "file/soundness.hpp"

#include <algorithm>
#include <ranges>

#include "base/check.hpp"
#include "graph/copy.hpp"

namespace treadle::file {
namespace {

using graph::Kind;

constexpr std::size_t kMostAxes = 64;

/// Whether `holds` for each size and index in `value`.
bool all_variables(const Sym& value, const std::function<bool(const Atom&)>& holds) {
  return std::ranges::all_of(value.terms(), [&](const Term& term) {
    return std::ranges::all_of(term.factors, [&](const AtomPtr& atom) {
      return (atom->kind > Atom::Kind::Index || holds(*atom)) && all_variables(atom->left, holds) &&
             all_variables(atom->right, holds);
    });
  });
}

void expect_over_axes(const std::vector<Sym>& values, std::size_t rank) {
  const auto fits = [&](const Atom& x) { return x.kind == Atom::Kind::Size || std::cmp_less(x.id, rank); };
  for (const Sym& value : values) expect(all_variables(value, fits), "an index of an axis that there is");
}

void expect_shape(const Shape& shape) {
  expect(shape.size() <= kMostAxes, "fewer axes");
  expect_over_axes(shape, 0);
  for (const Sym& extent : shape)
    expect(!extent.is_constant() || extent.constant() >= 0, "no negative extent");
}

/// The sizes to which each run gives a value.
class KnownSizes {
 public:
  explicit KnownSizes(const Contents& contents, const std::vector<std::string>& empty = {}) {
    for (const Declared& input : contents.inputs) {
      for (const Sym& extent : input.shape) {
        if (extent.is_constant()) continue;
        expect(extent.atom() != nullptr && extent.atom()->kind == Atom::Kind::Size, "a number or a name");
        names_.insert(extent.atom()->name);
      }
    }
    for (const Counter& counter : contents.counters)
      expect(names_.insert(counter.name).second, "a counter with a name of its own");
    for (const std::string& name : empty) names_.erase(name);
  }

  void cover(const Sym& value, bool with_indices = false) const {
    const auto known = [&](const Atom& x) {
      return x.kind == Atom::Kind::Size ? names_.contains(x.name) : with_indices;
    };
    expect(all_variables(value, known), "only sizes that the model has");
  }
  void cover(const std::ranges::range auto& values, bool with_indices = false) const {
    for (const Sym& value : values) cover(value, with_indices);
  }

 private:
  std::set<std::string> names_;
};

std::size_t arity(Fn fn) {
  using enum Fn;
  if (fn == Fma || fn == Select || fn == Random) return 3;
  constexpr std::array kBinary{Add,         Sub,       Mul, Div,      FastMin, FastMax, Eq,  Lt,
                               Le,          And,       Or,  Xor,      Shl,     Shr,     Rem, PackHalves,
                               PackBfloats, PackWords, Min, Quotient, Max,     Pow};
  return std::ranges::contains(kBinary, fn) ? 2 : 1;
}

bool has_its_inputs(const graph::Operation& x) {
  const std::size_t count = x.inputs.size();
  switch (x.kind) {
    case Kind::Argument: return false;
    case Kind::View:
    case Kind::Unpack:
    case Kind::Stored:
    case Kind::Reduce: return count == 1;
    case Kind::Scan:
    case Kind::Sort: return count == 1 && x.axes.size() == 1;
    case Kind::Fourier: return count == 3 && x.axes.size() == 1;
    case Kind::Segments: return count == 2;
    case Kind::Map: return count == arity(x.fn);
    case Kind::Concat: return count > 0 && x.axes.size() == 1;
    case Kind::Gather: return count == 1 + x.axes.size();
    case Kind::Assign:
    case Kind::Scatter: return count == 2 + x.axes.size() && x.index.size() == x.inputs[0]->shape.size();
    case Kind::Contract: return count == 2 && x.roles.size() == x.shape.size();
    case Kind::Custom: return count > 0;
    case Kind::Written:
      return count == 1 && x.inputs[0]->kind == Kind::Custom && x.number >= 0 &&
             x.number < std::ssize(x.inputs[0]->inputs);
    case Kind::Attention: return count >= 4 && x.shape.size() >= 2;
    default: return count == 0 && (x.kind != Kind::Iota || x.shape.size() == 1);
  }
}

void check_program(const graph::Graph& graph, const Contents& contents, const KnownSizes& sizes) {
  std::vector<Declared> ports = contents.inputs;
  ports.append_range(contents.state);
  if (graph.inputs.size() > ports.size()) ports.push_back({"", DType::I64, {2}});
  expect(graph.inputs.size() == ports.size() && graph.outputs.size() >= contents.outputs.size(),
         "a graph with the model's inputs and outputs");
  for (const auto& [port, declared] : std::views::zip(graph.inputs, ports))
    expect(port.value->dtype == declared.dtype && port.value->shape.size() == declared.shape.size(),
           "inputs as they are declared");
  sizes.cover(graph.requirements);
  for (const graph::Value node : graph::inputs_and_live_nodes(graph)) {
    for (const auto& values : {node->shape, node->index, node->conditions, node->inverse.value_or(Shape())})
      sizes.cover(values, true);
  }
  try {
    graph::verify(graph);
  } catch (const InternalError& error) {
    fail("the file is malformed: {}", error.what());
  }
}

}  // namespace

void expect(bool holds, const char* what) { check(holds, "the file is malformed: expected {}", what); }

void check_operation(const graph::Operation& x) {
  expect(has_its_inputs(x), "as many inputs as a node takes");
  expect_shape(x.shape);
  const std::size_t source_rank = x.inputs.empty() ? 0 : x.inputs[0]->shape.size();
  for (const int axis : x.axes)
    expect(axis >= 0 && std::cmp_less(axis, source_rank), "an axis that there is");
  const bool writes = x.kind == Kind::Assign || x.kind == Kind::Scatter;
  expect_over_axes(x.index, (writes ? x.inputs[1]->shape : x.shape).size());
  expect_over_axes(x.conditions, x.shape.size());
  expect_over_axes(x.inverse.value_or(Shape()), source_rank);
  expect((x.kind != Kind::Assign && !x.in_place) ||
             (writes && (x.inputs[0]->kind == Kind::Input || x.inputs[0]->overwrites())),
         "writes only to inputs");
  for (int side = 0; side < 2 && x.kind == Kind::Contract; ++side) {
    const auto others = std::ranges::count(x.roles, side == 0 ? graph::Role::Column : graph::Role::Row);
    expect(std::ssize(x.roles) - others <= x.inputs[side]->rank(), "a product's axes in its inputs");
  }
}

void check_contents(const Contents& contents) {
  expect(contents.programs.empty() == contents.onnx.has_value(), "programs or else an ONNX model");
  const KnownSizes sizes(contents);
  for (const Declared& input : contents.inputs) expect_shape(input.shape);
  for (const State& state : contents.state) {
    expect_shape(state.shape);
    expect(is_static(state.shape), "state of a fixed shape");
    expect(!state.initial || product(state.shape) * size_of(state.dtype) == std::ssize(state.initial->span()),
           "initial state that fills its shape");
  }
  for (const Counter& counter : contents.counters) {
    sizes.cover(counter.step);
    expect(counter.most >= 0 && counter.most < Bounds().most, "a counter that fits a size");
  }
  for (const Program& program : contents.programs)
    check_program(*program.graph, contents, KnownSizes(contents, program.empty));
}

void check_plan(const plan::Plan& plan, const Program& program, const Contents& contents) {
  const KnownSizes sizes(contents, program.empty);
  const auto expect_among = [](int position, const auto& all) {
    expect(position >= 0 && position < std::ssize(all), "a buffer, kernel or binding that the plan has");
  };
  expect(plan.inputs.size() == program.graph->inputs.size() && plan.outputs.size() == contents.outputs.size(),
         "a plan with the model's inputs and outputs");
  for (const auto* ports : {&plan.inputs, &plan.outputs}) {
    for (const plan::Port& port : *ports) {
      expect_among(port.buffer, plan.buffers);
      sizes.cover(port.shape);
    }
  }
  if (plan.status) expect_among(*plan.status, plan.buffers);
  sizes.cover(plan.requirements);
  for (const plan::Variant& variant :
       plan.steps | std::views::transform(&plan::Step::variants) | std::views::join) {
    sizes.cover(variant.guards);
    for (const plan::Launch& launch : variant.launches) {
      expect_among(launch.kernel, plan.kernels);
      const plan::Kernel& kernel = plan.kernels[launch.kernel];
      expect(launch.bindings.size() == kernel.writes.size() &&
                 std::ssize(launch.parameters) == kernel.parameters,
             "the bindings and parameters that a kernel takes");
      sizes.cover(std::array{launch.grid[0], launch.grid[1], launch.traffic, launch.flops});
      sizes.cover(launch.parameters);
      for (const plan::Binding& binding : launch.bindings) {
        expect_among(binding.buffer, plan.buffers);
        expect(binding.offset >= 0, "a binding inside its buffer");
        sizes.cover(binding.bytes);
      }
      for (const plan::TensorMap<Sym>& map : launch.maps) {
        expect_among(map.binding, launch.bindings);
        for (const Shape& values : {{map.offset}, map.extents, map.strides}) sizes.cover(values);
      }
    }
  }
}

}  // namespace treadle::file
