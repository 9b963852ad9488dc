#include "compile/compile.hpp"

#include <algorithm>
#include <ranges>

#include "base/check.hpp"
#include "base/log.hpp"
#include "base/parallel.hpp"
#include "compile/limits.hpp"
#include "compile/memory.hpp"
#include "emit/emit.hpp"
#include "graph/passes/passes.hpp"
#include "kernel/passes/passes.hpp"
#include "schedule/attention_layout.hpp"
#include "schedule/evaluator.hpp"
#include "schedule/schedule.hpp"
#include "schedule/work.hpp"

namespace treadle {
namespace {

using graph::Value;
using kernel::Capabilities;
using schedule::Choices;
using schedule::Group;

/// The code for all groups of one structure. Its bindings name a group's operands, not the plan's buffers.
struct Template {
  const Group* group;
  std::string listing;
  std::vector<plan::Variant> variants{};
  std::vector<plan::Kernel> kernels{};
  Sym scratch_bytes = 0;
};

/// An Assign writes only a part of its buffer.
Sym bytes_written(const Group& group, const kernel::Buffer& buffer) {
  const graph::Values results = group.results();
  const std::size_t i = buffer.operand - group.result_operand();
  return i < results.size() ? min(buffer.bytes, schedule::body_of(results[i])->bytes()) : buffer.bytes;
}

void add_launch(Template& code, const kernel::Kernel& lowered, const Capabilities& capabilities) {
  plan::Kernel kernel = emit::package(lowered, capabilities);
  plan::Launch launch{static_cast<int>(code.kernels.size()), {}, lowered.grid, lowered.parameters};
  for (const kernel::Buffer& buffer : lowered.buffers) {
    if (!buffer.is_bound()) continue;

    launch.bindings.push_back({buffer.operand, buffer.offset, buffer.bytes});
    launch.traffic =
        launch.traffic +
        (buffer.operand < code.group->result_operand()
             ? min(buffer.bytes, schedule::bytes_read(*code.group, code.group->operands[buffer.operand]))
             : bytes_written(*code.group, buffer));
    if (buffer.operand != code.group->scratch_operand()) continue;
    code.scratch_bytes = max(code.scratch_bytes, buffer.offset + buffer.bytes);
  }
  for (const kernel::TensorMap& map : lowered.maps) {
    const auto binding =
        std::ranges::find(launch.bindings, lowered.buffers[map.buffer].operand, &plan::Binding::buffer);
    launch.maps.push_back({static_cast<int>(binding - launch.bindings.begin()), map.offset, map.extents,
                           map.strides, map.lines});
  }
  if (logging(Log::Source)) log(Log::Source, "{}", emit::readable(kernel.code, capabilities));
  code.kernels.push_back(std::move(kernel));
  code.variants.back().launches.push_back(std::move(launch));
}

/// The candidates that get a variant.
std::vector<Choices::Guarded> wanted(const Choices& choices, const std::string& listing,
                                     const CompileOptions& options) {
  std::vector<Choices::Guarded> chosen;
  for (const Choices::Guarded& choice : choices.defaults) {
    if (std::ranges::any_of(choice.guards, [](const Sym& guard) { return proves_less(guard, 0); })) continue;
    chosen.push_back(choice);
    if (std::ranges::all_of(choice.guards, proves_nonnegative)) break;
  }
  if (!options.tuned) return chosen;
  for (std::size_t i = 0; i < choices.candidates.size() && chosen.size() < kTunedCandidates; ++i) {
    if (i != chosen[0].candidate) chosen.push_back({i, {}});
  }
  const auto known = options.tuned(listing);
  return known && *known < chosen.size() ? std::vector{chosen[*known]} : chosen;
}

void generate(Template& code, const Capabilities& capabilities, const CompileOptions& options) {
  const Choices choices = schedule::schedule(*code.group, capabilities);
  for (const Choices::Guarded& choice : wanted(choices, code.listing, options)) {
    code.variants.push_back({choice.guards, {}});
    for (const kernel::Kernel& kernel : choices.candidates[choice.candidate]()) {
      add_launch(code, kernel::lower(kernel, capabilities), capabilities);
      if (options.observe) options.observe(code.kernels.back().code, kernel, code.group->result_operand());
    }
    code.variants.back().launches[0].flops = schedule::flops(*code.group);
  }
}

std::vector<std::string> sources_of(const Group& group, bool (*counts)(Value)) {
  std::vector<std::string> sources;
  for (const Value node : group.nodes) {
    if (counts(node) && !std::ranges::contains(sources, node->source)) sources.push_back(node->source);
  }
  return sources;
}

/// The node whose buffer `x` lies in. A custom kernel writes to its operands.
Value home_of(Value x) {
  while (x->kind == graph::Kind::Written) x = x->inputs[0]->inputs[x->number];
  return x;
}

/// Gives each tensor a buffer, and each group its step.
class Planner {
 public:
  Planner(graph::Graph& graph, const std::vector<Group>& groups, const CompileOptions& options)
      : graph_(graph), options_(options), pool_(plan_.buffers) {
    for (const Group& group : groups) {
      for (const Value operand : group.operands) ++readers_[home_of(operand)];
    }
    for (const graph::Port& output : graph.outputs) outputs_.insert(home_of(output.value));
    for (const graph::Port& input : graph.inputs) plan_.inputs.push_back(port(input));
  }

  void add_step(const Group& group, const Template& code) {
    std::vector<int> operands;
    for (const Value operand : group.operands) operands.push_back(buffer_of(operand));
    for (const Value result : group.results()) operands.push_back(buffer_of(result));
    if (group.can_fault() && !plan_.status) plan_.status = add_buffer({});
    operands.push_back(plan_.status.value_or(-1));
    operands.push_back(code.scratch_bytes == 0 ? -1 : pool_.acquire(code.scratch_bytes));

    const auto computes = [](Value node) { return !node->inputs.empty() && node->kind != graph::Kind::View; };
    const plan::Binding result{operands[group.result_operand()], 0, group.result->bytes()};
    plan::Step step{code.variants,
                    sources_of(group, computes),
                    sources_of(group, schedule::is_fallible),
                    code.listing,
                    result,
                    group.result->dtype,
                    is_prepared(group.result)};
    const int64_t number = options_.fault_number && group.can_fault()
                               ? options_.fault_number(step.fallible_sources)
                               : std::ssize(plan_.steps) + 1;
    if (step.sources.empty()) step.sources = {group.result->source};
    for (plan::Variant& variant : step.variants) {
      for (plan::Launch& launch : variant.launches) {
        launch.kernel = intern(code.kernels[launch.kernel]);
        std::ranges::replace(launch.parameters, Sym::size(schedule::kStepNumber), Sym(number));
        for (plan::Binding& binding : launch.bindings) binding.buffer = operands[binding.buffer];
      }
    }
    plan_.steps.push_back(std::move(step));

    if (operands.back() >= 0) pool_.release(operands.back());
    for (const Value operand : group.operands | std::views::transform(home_of)) {
      if (--readers_[operand] == 0 && operand->kind > graph::Kind::Constant && is_pooled(operand) &&
          !outputs_.contains(operand))
        pool_.release(buffers_[operand]);
    }
  }

  plan::Plan finish() {
    for (const graph::Port& output : graph_.outputs) plan_.outputs.push_back(port(output));
    plan_.requirements.assign(graph_.requirements.begin(), graph_.requirements.end());
    plan_.listing = to_string(graph_);
    return std::move(plan_);
  }

 private:
  plan::Port port(const graph::Port& of) {
    return {of.name, of.value->dtype, of.value->shape, buffer_of(of.value)};
  }

  int add_buffer(plan::Buffer buffer) {
    plan_.buffers.push_back(std::move(buffer));
    return static_cast<int>(plan_.buffers.size()) - 1;
  }

  bool is_prepared(Value node) const { return node->weights && !outputs_.contains(node); }

  bool is_pooled(Value node) const {
    return !node->overwrites() && !is_prepared(node) &&
           !(options_.separate_outputs && outputs_.contains(node));
  }

  int buffer_of(Value node) {
    node = home_of(node);
    if (node->overwrites()) return buffer_of(node->inputs[0]);
    const auto [entry, is_new] = buffers_.try_emplace(node);
    if (is_new)
      entry->second = node->kind == graph::Kind::Constant ? add_buffer({node->data})
                      : is_pooled(node)                   ? pool_.acquire(node->bytes())
                                                          : add_buffer({});
    return entry->second;
  }

  int intern(const plan::Kernel& kernel) {
    const auto [entry, is_new] = kernels_.try_emplace(kernel.code, static_cast<int>(plan_.kernels.size()));
    if (is_new) plan_.kernels.push_back(kernel);
    return entry->second;
  }

  graph::Graph& graph_;
  const CompileOptions& options_;
  plan::Plan plan_;
  BufferPool pool_;
  std::set<Value> outputs_;
  std::map<Value, int> readers_;
  std::map<Value, int> buffers_;
  std::map<std::string_view, int> kernels_;
};

}  // namespace

CompileOptions without(const std::vector<std::string>& features, kernel::Capabilities& capabilities) {
  CompileOptions options;
  for (const std::string& feature : features) {
    if (feature == "fusion") {
      options.fuse = false;
    } else {
      capabilities.disable(feature);
    }
  }
  return options;
}

plan::Plan compile(graph::Graph& graph, const Capabilities& capabilities, const CompileOptions& options) {
  graph::optimize(
      graph, [&](Value node) { return options.fuse && schedule::attention_fits(capabilities, node); },
      !options.shares_weights);
  const std::vector<graph::Port> declared = graph.outputs;
  if (options.separate_outputs) graph::separate_outputs(graph);
  if (logging(Log::Ir)) log(Log::Ir, "graph\n{}", to_string(graph));
  for (const graph::Port& output : graph.outputs) check_storable(output.value, capabilities);
  const std::vector<Group> groups = schedule::fuse(graph, capabilities, options.fuse);
  for (const Group& group : groups) {
    for (const Value operand : group.operands) check_storable(operand, capabilities);
  }
  for (const Value node : graph.order()) check_computable(node, capabilities);

  std::vector<std::string> listings;
  std::map<std::string, std::size_t> numbers;
  std::vector<Template> templates;
  for (const Group& group : groups) {
    listings.push_back(to_string(group));
    if (numbers.emplace(listings.back(), templates.size()).second)
      templates.push_back({&group, listings.back()});
  }
  parallel_for(templates.size(), [&](std::size_t i) { generate(templates[i], capabilities, options); });

  Planner planner(graph, groups, options);
  for (std::size_t i = 0; i < groups.size(); ++i)
    planner.add_step(groups[i], templates[numbers[listings[i]]]);
  plan::Plan plan = planner.finish();
  for (std::size_t i = 0; i < declared.size(); ++i) plan.outputs[i].shape = declared[i].value->shape;
  return plan;
}

}  // namespace treadle
