#include "api/save.hpp"

#include <algorithm>
#include <fstream>
#include <ranges>

#include "api/targets.hpp"
#include "base/check.hpp"
#include "base/system.hpp"
#include "file/container.hpp"
#include "frontends/onnx/importer.hpp"
#include "graph/copy.hpp"
#include "graph/passes/passes.hpp"
#include "schedule/attention_layout.hpp"

namespace treadle {
namespace {

using AllBounds = std::map<std::string, Bounds>;

struct NeedsData : std::exception {};

/// Notes why a model is not one graph.
struct NoData final : onnx::Oracle {
  graph::Value answer(const onnx::Question& question) override {
    reason = format("a shape or a branch depends on the value of {}", question.x->source);
    throw NeedsData();
  }
  bool has_answered() const override { return false; }
  void fix(const Sym& size) override {
    reason = format("an op needs the size {} to be fixed", size);
    throw NeedsData();
  }

  std::string reason;
};

Sizes single_values(const AllBounds& sizes) {
  Sizes fixed;
  for (const auto& [name, bounds] : sizes) {
    if (bounds.least == bounds.most && bounds.least > 0) fixed[name] = bounds.least;
  }
  return fixed;
}

/// A graph takes each named size to be at least 1, so one that may be 0, such as the length of a past, gets a
/// program of its own.
void add_programs_for_empty_inputs(file::Contents& contents, onnx::Importer& importer, const Sizes& fixed) {
  constexpr std::size_t kMostSizes = 8;
  std::set<std::string> names;
  for (const Declared& input : contents.inputs) {
    for (const Sym& extent : input.shape) {
      if (!extent.is_constant() && !fixed.contains(extent.atom()->name)) names.insert(extent.atom()->name);
    }
  }
  for (const std::string& name : names | std::views::take(kMostSizes)) {
    Sizes sizes = fixed;
    sizes[name] = 0;
    NoData oracle;
    try {
      const auto graph = importer.import(sizes, &oracle);
      // Sizes that must equal this one are 0 too.
      Sizes zeros;
      for (const auto& [declared, port] : std::views::zip(contents.inputs, graph->inputs)) {
        for (const auto& [named, extent] : std::views::zip(declared.shape, port.value->shape)) {
          if (!named.is_constant() && extent == 0) zeros[named.atom()->name] = 0;
        }
      }
      const std::vector<std::string> empty(std::from_range, std::views::keys(zeros));
      if (!std::ranges::contains(contents.programs, empty, &file::Program::empty))
        contents.programs.insert(contents.programs.begin(), {graph::copy(*graph, zeros), empty});
    } catch (const NeedsData&) {  // NOLINT(bugprone-empty-catch): the size stays at least 1.
    } catch (const Error&) {      // NOLINT(bugprone-empty-catch)
    }
  }
}

file::Contents contents_of(onnx::Importer importer, const AllBounds& sizes) {
  file::Contents contents{importer.inputs()};
  NoData oracle;
  try {
    contents.programs.push_back({importer.import(single_values(sizes), &oracle)});
    for (const auto& [name, x] : contents.programs[0].graph->outputs)
      contents.outputs.push_back({name, x->dtype, x->shape});
    add_programs_for_empty_inputs(contents, importer, single_values(sizes));
  } catch (const NeedsData&) {
    contents.outputs = importer.outputs();
    contents.onnx = file::OnnxFiles{importer.bytes(), importer.external_data()};
    contents.not_for_browsers = oracle.reason;
  }
  return contents;
}

void narrow(AllBounds& sizes, const std::string& name, Bounds by) {
  Bounds& bounds = sizes.at(name);
  const Bounds both{std::max(bounds.least, by.least), std::min(bounds.most, by.most)};
  check(both.least <= both.most, "the size '{}' cannot be from {} to {}; the model takes {} to {}", name,
        by.least, by.most, bounds.least, bounds.most);
  bounds = both;
}

/// The values of a size outside which `requirement` is known to fail.
Bounds implied_bounds(const Sym& requirement, const std::string& name) {
  const auto fails_at = [&](const Sym& sizes) {
    const auto replace = [&](const Atom& atom) {
      return atom.name == name ? std::optional(sizes) : std::nullopt;
    };
    return proves_less(substitute(requirement, replace), 0);
  };
  // Past this, products of sizes could overflow.
  const auto values = std::views::iota(int64_t{1}, int64_t{1} << 15);
  const auto least =
      std::ranges::partition_point(values, [&](int64_t n) { return fails_at(Sym::index(0, n) + 1); });
  const auto most =
      std::ranges::partition_point(values, [&](int64_t n) { return !fails_at(Sym::size(name) + n); });
  return {least == values.end() || *least == 1 ? 0 : *least, most == values.end() ? Bounds().most : *most};
}

/// Gives each size of the inputs the bounds that the model implies, and then those that are `asked` for.
void settle_bounds(file::Contents& contents, const AllBounds& asked) {
  AllBounds& sizes = contents.sizes;
  for (const file::Program& program : contents.programs) {
    for (const std::string& name : program.empty) sizes.try_emplace(name, 0);
  }
  for (const Declared& input : contents.inputs) {
    for (const Sym& extent : input.shape) {
      if (!extent.is_constant()) sizes.try_emplace(extent.atom()->name, contents.onnx ? 0 : 1);
    }
  }
  for (const Sym& requirement :
       contents.onnx ? std::set<Sym>() : contents.programs.back().graph->requirements) {
    for (const std::string& name : std::views::keys(sizes)) {
      if (depends_on(requirement, Sym::size(name))) narrow(sizes, name, implied_bounds(requirement, name));
    }
  }
  for (const auto& [name, bounds] : asked) {
    check(sizes.contains(name), "the model has no dynamic size '{}'; it has {}", name,
          sizes.empty() ? "none" : join(std::views::keys(sizes)));
    narrow(sizes, name, bounds);
  }
}

/// Plans repack weights. The stored graph has been through those passes, so it shares the results.
void prepare_graphs(file::Contents& contents) {
  const Sizes fixed = single_values(contents.sizes);
  std::erase_if(contents.programs, [&](const file::Program& program) {
    return std::ranges::any_of(program.empty,
                               [&](const std::string& x) { return contents.sizes.at(x).least > 0; }) ||
           std::ranges::any_of(program.graph->requirements,
                               [&](const Sym& x) { return proves_less(graph::with_sizes(x, fixed), 0); });
  });
  check(contents.onnx || !contents.programs.empty(), "the model does not take the sizes that were given");
  for (Declared& output : contents.outputs) {
    for (Sym& extent : output.shape) extent = graph::with_sizes(extent, fixed);
  }
  for (file::Program& program : contents.programs) {
    program.graph = graph::copy(*program.graph, fixed);
    program.plans.clear();
    graph::optimize(
        *program.graph, [](graph::Value node) { return schedule::attention_fits({}, node); },
        !contents.shares_weights());
  }
}

/// The best first.
std::vector<kernel::Capabilities> kinds_of_browser(const graph::Graph& graph) {
  const bool has_f16 =
      std::ranges::contains(graph.order(), DType::F16, [](graph::Value x) { return x->dtype; });
  // Only a tensor that no default buffer holds makes a plan ask for more.
  int64_t largest = kernel::Capabilities().max_buffer_bytes;
  for (const graph::Value x : graph.order()) {
    if (x->kind <= graph::Kind::Constant && x->bytes().is_constant())
      largest = std::max(largest, round_up(x->bytes().constant(), 256));
  }
  std::vector<kernel::Capabilities> kinds;
  for (const int subgroup : {32, 4, 0}) {
    if (has_f16) kinds.push_back({.f16 = true, .subgroup = subgroup, .max_buffer_bytes = largest});
    kinds.push_back({.subgroup = subgroup, .max_buffer_bytes = largest});
  }
  return kinds;
}

void add_plans(file::Contents& contents, const std::string& target) {
  const kernel::Capabilities named = capabilities_of(target);
  check<UnsupportedError>(!contents.onnx, "{}", contents.not_for_browsers);
  for (file::Program& program : contents.programs) {
    for (const auto& capabilities :
         target == "webgpu" ? kinds_of_browser(*program.graph) : std::vector{named}) {
      plan::Plan plan = plan_program(*graph::copy(*program.graph), contents.outputs.size(), capabilities,
                                     {.shares_weights = contents.shares_weights()});
      program.plans.push_back({target, capabilities, [plan = std::move(plan)] { return plan; }});
    }
  }
}

}  // namespace

bool is_treadle_file(const std::filesystem::path& path) {
  std::array<char, 8> start{};
  const auto count = std::ifstream(path, std::ios::binary).read(start.data(), start.size()).gcount();
  return path.extension() == ".treadle" || file::has_signature(std::as_bytes(std::span(start).first(count)));
}

file::Contents read_contents(const std::filesystem::path& path) {
  const Bytes bytes = Bytes::map_file(path);
  return with_context([&] { return format("'{}'", path.string()); }, [&] { return file::decode(bytes); });
}

plan::Plan plan_program(graph::Graph& graph, std::size_t outputs, const kernel::Capabilities& capabilities,
                        CompileOptions options) {
  options.separate_outputs = true;
  plan::Plan plan = compile(graph, capabilities, options);
  plan.outputs.resize(std::min(outputs, plan.outputs.size()));
  return plan;
}

std::vector<std::string> save(file::Contents contents, const std::filesystem::path& path,
                              const SaveOptions& options, const std::string& also) {
  settle_bounds(contents, options.sizes);
  prepare_graphs(contents);
  contents.compiler = TREADLE_VERSION;
  std::vector<std::string> held;
  for (const std::string& target : options.targets.value_or({"webgpu", also})) {
    if (std::ranges::contains(held, target) || (target.empty() && !options.targets)) continue;
    // By default, a model that no browser can run is still saved for the native runtime.
    const auto leave_out = [&](const Error& error) {
      if (options.targets) fail<UnsupportedError>("cannot compile for {}: {}", target, error.what());
      if (target == "webgpu") contents.not_for_browsers = error.what();
      for (file::Program& program : contents.programs)
        std::erase_if(program.plans, [&](const file::CompiledPlan& plan) { return plan.target == target; });
    };
    try {
      add_plans(contents, target);
      held.push_back(target);
    } catch (const UnsupportedError& error) {
      leave_out(error);
    } catch (const OutOfMemoryError& error) {
      leave_out(error);
    }
  }
  system::write_atomically(path, file::encode(std::move(contents)));
  return held;
}

std::vector<std::string> save_onnx(const std::filesystem::path& model, const std::filesystem::path& path,
                                   const SaveOptions& options, const std::string& also) {
  std::error_code ignored;
  check(!std::filesystem::equivalent(model, path, ignored), "'{}' would replace the ONNX model",
        path.string());
  return save(contents_of(onnx::Importer(model), options.sizes), path, options, also);
}

std::vector<std::string> compile(const std::filesystem::path& model, const std::filesystem::path& output,
                                 const SaveOptions& options) {
  return is_treadle_file(model) ? save(read_contents(model), output, options)
                                : save_onnx(model, output, options);
}

}  // namespace treadle
