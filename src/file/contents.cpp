// The fields of each structure in a file. A change here needs a new format version, and docs/format.md.
#include "file/contents.hpp"

#include <ranges>

#include "file/codec.hpp"
#include "file/soundness.hpp"
#include "graph/copy.hpp"

namespace treadle::file {
namespace {

/// A node, with its inputs as positions among the earlier ones.
struct StoredNode {
  graph::Operation operation{};
  std::vector<std::size_t> inputs{};
  std::optional<Bytes> data{};
  std::string source{};
};

struct StoredGraph {
  std::vector<StoredNode> nodes;
  std::vector<std::size_t> outputs;
};

}  // namespace

}  // namespace treadle::file

namespace treadle {

static void fields(auto& io, Declared& x) {
  TREADLE_FIELD(name);
  TREADLE_FIELD(dtype);
  TREADLE_FIELD(shape);
}

static void fields(auto& io, Bounds& x) {
  TREADLE_FIELD(least);
  TREADLE_FIELD(most);
}

namespace kernel {

static void fields(auto& io, Capabilities& x) {
  TREADLE_FIELD(target);
  TREADLE_SPARSE(f16);
  TREADLE_SPARSE(int64);
  TREADLE_SPARSE(float64);
  TREADLE_SPARSE(rounds_quotients);
  TREADLE_FIELD(unrolls);
  TREADLE_SPARSE(rounds_halves);
  TREADLE_SPARSE(float_controls);
  TREADLE_SPARSE(float_atomics);
  TREADLE_SPARSE(vulkan_memory_model);
  TREADLE_SPARSE(subgroup);
  TREADLE_SPARSE(matrix);
  TREADLE_SPARSE(architecture);
  TREADLE_SPARSE(bf16);
  TREADLE_SPARSE(async_copies);
  TREADLE_SPARSE(warpgroups);
  TREADLE_FIELD(cores);
  TREADLE_FIELD(max_threads);
  TREADLE_FIELD(shared_bytes);
  TREADLE_FIELD(max_bindings);
  TREADLE_FIELD(max_groups);
  TREADLE_FIELD(max_binding_bytes);
  TREADLE_FIELD(max_buffer_bytes);
}

}  // namespace kernel

namespace plan {

static void fields(auto& io, Kernel& x) {
  TREADLE_FIELD(name);
  io.text("code", x.code);
  TREADLE_FIELD(writes);
  TREADLE_FIELD(parameters);
  TREADLE_SPARSE(uses_matrices);
  TREADLE_SPARSE(starts_early);
  TREADLE_FIELD(threads);
  TREADLE_FIELD(shared_bytes);
}

static void fields(auto& io, Buffer& x) { TREADLE_FIELD(constant); }

static void fields(auto& io, Binding& x) {
  TREADLE_FIELD(buffer);
  TREADLE_SPARSE(offset);
  TREADLE_FIELD(bytes);
}

static void fields(auto& io, TensorMap<Sym>& x) {
  TREADLE_FIELD(binding);
  TREADLE_FIELD(offset);
  TREADLE_FIELD(extents);
  TREADLE_FIELD(strides);
  TREADLE_FIELD(lines);
}

static void fields(auto& io, Launch& x) {
  TREADLE_FIELD(kernel);
  TREADLE_FIELD(bindings);
  TREADLE_FIELD(grid);
  TREADLE_FIELD(parameters);
  TREADLE_FIELD(maps);
  TREADLE_SPARSE(traffic);
  TREADLE_SPARSE(flops);
}

static void fields(auto& io, Variant& x) {
  TREADLE_FIELD(guards);
  TREADLE_FIELD(launches);
}

static void fields(auto& io, Step& x) {
  TREADLE_FIELD(variants);
  TREADLE_FIELD(sources);
  TREADLE_FIELD(fallible_sources);
  io.text("listing", x.listing);
}

static void fields(auto& io, Port& x) {
  TREADLE_FIELD(name);
  TREADLE_FIELD(dtype);
  TREADLE_FIELD(shape);
  TREADLE_FIELD(buffer);
}

static void fields(auto& io, Plan& x) {
  TREADLE_FIELD(inputs);
  TREADLE_FIELD(outputs);
  TREADLE_FIELD(requirements);
  TREADLE_FIELD(buffers);
  TREADLE_FIELD(status);
  TREADLE_FIELD(kernels);
  TREADLE_FIELD(steps);
  io.text("listing", x.listing);
}

}  // namespace plan

namespace file {
namespace {

void fields(auto& io, StoredNode& node) {
  graph::Operation& x = node.operation;
  TREADLE_FIELD(kind);
  TREADLE_FIELD(dtype);
  TREADLE_FIELD(shape);
  TREADLE_SPARSE(fn);
  TREADLE_SPARSE(reduction);
  TREADLE_SPARSE(axes);
  TREADLE_SPARSE(roles);
  TREADLE_SPARSE(index);
  TREADLE_SPARSE(conditions);
  TREADLE_SPARSE(fill);
  TREADLE_FIELD(inverse);
  TREADLE_SPARSE(normalizes);
  TREADLE_SPARSE(zero_undefined_rows);
  TREADLE_SPARSE(combines);
  TREADLE_SPARSE(in_place);
  TREADLE_SPARSE(number);
  io.sparse("inputs", node.inputs);
  io("data", node.data);
  io("source", node.source);
}

void fields(auto& io, StoredGraph& x) {
  TREADLE_FIELD(nodes);
  TREADLE_FIELD(outputs);
}

StoredGraph flattened(const graph::Graph& graph) {
  StoredGraph stored;
  std::vector<std::size_t> positions(graph.size());
  for (const graph::Value node : graph::inputs_and_live_nodes(graph)) {
    positions[node->id] = stored.nodes.size();
    StoredNode& added = stored.nodes.emplace_back(static_cast<const graph::Operation&>(*node));
    for (const graph::Value x : node->inputs) added.inputs.push_back(positions[x->id]);
    if (node->kind == graph::Kind::Constant || node->kind == graph::Kind::Custom) added.data = node->data;
    added.source = node->source;
  }
  for (const graph::Port& output : graph.outputs) stored.outputs.push_back(positions[output.value->id]);
  return stored;
}

/// Its ports have no names yet.
std::shared_ptr<graph::Graph> linked(StoredGraph stored) {
  const auto graph = std::make_shared<graph::Graph>();
  graph::Values nodes;
  const auto node_at = [&](std::size_t position) {
    expect(position < nodes.size(), "an earlier node");
    return nodes[position];
  };
  for (auto& [operation, inputs, data, source] : stored.nodes) {
    for (const std::size_t position : inputs) operation.inputs.push_back(node_at(position));
    check_operation(operation);
    graph->source = source;
    nodes.push_back(graph->add(std::move(operation), data.value_or(Bytes())));
    if (nodes.back()->kind != graph::Kind::Input) continue;
    expect(nodes.back()->number == std::ssize(graph->inputs), "inputs in order");
    graph->inputs.push_back({"", nodes.back()});
  }
  for (const std::size_t position : stored.outputs) graph->outputs.push_back({"", node_at(position)});
  return graph;
}

}  // namespace

static void fields(auto& io, State& x) {
  fields(io, static_cast<Declared&>(x));
  TREADLE_FIELD(initial);
}

static void fields(auto& io, Counter& x) {
  TREADLE_FIELD(name);
  TREADLE_FIELD(step);
  TREADLE_FIELD(most);
}

template <class Io>
static void fields(Io& io, CompiledPlan& x) {
  TREADLE_FIELD(target);
  TREADLE_FIELD(capabilities);
  if constexpr (Io::kReads) {
    x.plan = io.template nested<plan::Plan>("plan");
  } else {
    plan::Plan plan = x.plan();
    io.nested("plan", plan);
  }
}

template <class Io>
static void fields(Io& io, Program& x) {
  TREADLE_SPARSE(empty);
  TREADLE_FIELD(plans);
  std::vector<Sym> requirements;
  if constexpr (Io::kReads) {
    x.graph = linked(io.template nested<StoredGraph>("graph")());
    io("requirements", requirements);
    x.graph->requirements.insert_range(requirements);
  } else {
    StoredGraph stored = flattened(*x.graph);
    io.nested("graph", stored);
    requirements.assign_range(x.graph->requirements);
    io("requirements", requirements);
  }
}

static void fields(auto& io, OnnxFiles& x) {
  TREADLE_FIELD(model);
  TREADLE_FIELD(external_data);
}

static void fields(auto& io, Contents& x) {
  TREADLE_FIELD(inputs);
  TREADLE_FIELD(outputs);
  TREADLE_FIELD(sizes);
  TREADLE_FIELD(state);
  TREADLE_FIELD(counters);
  TREADLE_FIELD(programs);
  TREADLE_FIELD(onnx);
  TREADLE_FIELD(compiler);
  TREADLE_SPARSE(not_for_browsers);
}

std::vector<Bytes> encode(Contents contents) {
  BlobWriter blobs;
  return blobs.finish(Encoder(blobs).document(contents));
}

Contents decode(const Bytes& file) {
  Contents contents = reading([&] {
    Json manifest;
    const auto blobs = std::make_shared<const std::vector<Bytes>>(read_blobs(file, manifest));
    check(!manifest.contains("code"), "the file holds a kernel, not a model");
    return Decoder(blobs).document<Contents>(manifest);
  });
  check_contents(contents);
  for (const Program& program : contents.programs) {
    auto& inputs = program.graph->inputs;
    for (auto [port, declared] : std::views::zip(inputs, contents.inputs)) port.name = declared.name;
    for (auto [port, state] :
         std::views::zip(inputs | std::views::drop(contents.inputs.size()), contents.state))
      port.name = state.name;
    for (auto [port, declared] : std::views::zip(program.graph->outputs, contents.outputs))
      port.name = declared.name;
  }
  return contents;
}

}  // namespace file
}  // namespace treadle
