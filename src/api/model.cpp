#include <algorithm>
#include <chrono>
#include <treadle/treadle.hpp>

#include "api/inspect.hpp"
#include "api/signature.hpp"
#include "base/check.hpp"
#include "base/log.hpp"
#include "graph/primitives.hpp"
#include "runtime/disk_cache.hpp"
#include "runtime/tuner.hpp"

namespace treadle {

/// One general plan serves every set of sizes that meets its requirements. Any other set, such as an empty
/// batch or a dynamic size that broadcasts, gets a plan of its own, or the error that compiling it raises.
struct Model::State {
  static constexpr std::size_t kMaxSpecialPlans = 8;
  static constexpr std::size_t kMaxDecidedPlans = 64;
  static constexpr std::size_t kMaxQuestions = 256;

  State(onnx::Importer file, const Options& options)
      : importer(std::move(file)),
        declared(importer->inputs()),
        device(runtime::open_device(options.driver)),
        capabilities(device.adapter.capabilities),
        plain(without(options.disable, capabilities)),
        tuning_key(options.tune ? format("{} without {}", TREADLE_VERSION, join(options.disable)) : ""),
        resources(device),
        general(build_general()) {
    for (const auto& input : declared)
      inputs.push_back(describe_tensor(input.name, input.dtype, input.shape));
    if (!general) {
      for (const auto& output : importer->outputs())
        outputs.push_back(describe_tensor(output.name, output.dtype, output.shape));
      return;
    }
    for (const auto& output : general->plan().outputs)
      outputs.push_back(describe_tensor(output.name, output.dtype, output.shape));
    if (!options.tune && std::ranges::all_of(declared, is_static, &onnx::DeclaredInput::shape))
      importer.reset();
  }

  std::unique_ptr<runtime::Executable> build(const Sizes& fixed, const CompileOptions& options,
                                             const onnx::Oracle& oracle) {
    auto last = std::chrono::steady_clock::now();
    const auto timed = [&](std::string_view stage, auto result) {
      const auto start = std::exchange(last, std::chrono::steady_clock::now());
      log(Log::Timings, "{} took {:.1f} ms", stage,
          std::chrono::duration<double, std::milli>(last - start).count());
      return result;
    };
    const auto graph = timed("importing", importer.value().import(fixed, oracle));
    plan::Plan plan = timed("planning", compile(*graph, capabilities, options));
    return timed("uploading", std::make_unique<runtime::Executable>(std::move(plan), resources));
  }

  std::unique_ptr<runtime::Executable> build_tuned(const Arguments& arguments) {
    const auto entry = [&](const std::string& listing) {
      return runtime::CacheEntry(device, "tuning", tuning_key + listing);
    };
    std::map<std::string, std::size_t> found;
    CompileOptions options = plain;
    options.tuned = [&](const std::string& listing) -> std::optional<std::size_t> {
      if (found.contains(listing)) return found.at(listing);
      const std::string cached = entry(listing).read();
      return cached.empty() ? std::nullopt : std::optional(std::stoul(cached));
    };
    auto offered = build(arguments.sizes, options, {});
    if (std::ranges::all_of(offered->plan().steps,
                            [](const plan::Step& step) { return step.variants.size() == 1; }))
      return offered;
    found = runtime::tune(*offered, *device.device, arguments.tensors);
    for (const auto& [listing, candidate] : found) entry(listing).write(std::to_string(candidate));
    return build(arguments.sizes, options, {});
  }

  /// Nothing if a shape or a branch depends on data, or needs sizes to be fixed.
  std::unique_ptr<runtime::Executable> build_general() {
    struct Undecided : std::exception {};
    try {
      return build({}, plain, [](graph::Value) -> graph::Value { throw Undecided(); });
    } catch (const Undecided&) {
      return nullptr;
    }
  }

  /// The answers so far, and the sizes, pick a plan: one for the next question, or at last one for the
  /// outputs.
  using Key = std::pair<Sizes, std::vector<std::string>>;
  struct Special {
    Key key;
    bool asks;
    std::shared_ptr<runtime::Executable> plan;
  };

  static std::string answer(const Special& question, const Arguments& arguments) {
    const Tensor value = question.plan->run(arguments.tensors, {}).begin()->second;
    return {reinterpret_cast<const char*>(value.bytes().data()), value.bytes().size()};
  }

  const Special& remember(Special entry) {
    if (special.size() == (general ? kMaxSpecialPlans : kMaxDecidedPlans)) special.pop_back();
    return special.emplace_front(std::move(entry));
  }

  runtime::Executable& special_plan(const Arguments& arguments) {
    Key key{arguments.sizes, {}};
    for (auto found = special.begin();
         (found = std::ranges::find(special, key, &Special::key)) != special.end();) {
      special.splice(special.begin(), special, found);
      if (!found->asks) return *found->plan;
      key.second.push_back(answer(*found, arguments));
    }
    if (general && !tuning_key.empty()) return *remember({key, false, build_tuned(arguments)}).plan;

    std::map<graph::Value, graph::Value> answered;
    const auto oracle = [&](graph::Value x) {
      if (answered.contains(x)) return answered.at(x);
      graph::Graph& graph = *x->graph;
      if (answered.size() == key.second.size()) {
        check<UnsupportedError>(answered.size() < kMaxQuestions,
                                "more than {} shapes and branches depend on data", kMaxQuestions);
        const std::string source = graph.source;
        graph.outputs = {{"answer", x}};
        const auto plan =
            std::make_shared<runtime::Executable>(compile(graph, capabilities, plain), resources);
        graph.outputs.clear();
        graph.source = source;
        key.second.push_back(answer(remember({key, true, plan}), arguments));
      }
      const Bytes data = Bytes::copy_of(std::as_bytes(std::span(key.second[answered.size()])));
      return answered[x] = graph::constant(graph, x->dtype, x->shape, data);
    };
    auto plan = build(arguments.sizes, plain, oracle);
    return *remember({key, false, std::move(plan)}).plan;
  }

  /// Calls `method` of the executable that serves `given`.
  template <class Method>
  auto call(const Tensors& given, Method method) {
    const Arguments arguments = match_inputs(declared, given);
    const std::scoped_lock lock(mutex);
    if (general && tuning_key.empty() && general->accepts(arguments.sizes))
      return std::invoke(method, *general, arguments.tensors, arguments.sizes);
    return std::invoke(method, special_plan(arguments), arguments.tensors, Sizes());
  }

  std::optional<onnx::Importer> importer;  // Holds the file's bytes, so only a dynamic model keeps it.
  std::vector<onnx::DeclaredInput> declared;
  runtime::OpenDevice& device;
  kernel::Capabilities capabilities;
  CompileOptions plain;
  std::string tuning_key;  // Empty unless each set of sizes is to be tuned.
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  std::mutex mutex;
  runtime::Resources resources;
  std::unique_ptr<runtime::Executable> general;
  std::list<Special> special;  // The latest first.
};

Model Model::load(const std::filesystem::path& path, const Options& options) {
  Model model;
  model.state_ = std::make_shared<State>(onnx::Importer(path), options);
  return model;
}

const std::vector<TensorInfo>& Model::inputs() const { return state_->inputs; }
const std::vector<TensorInfo>& Model::outputs() const { return state_->outputs; }
const DeviceInfo& Model::device() const { return state_->device.adapter.info; }

Tensors Model::run(const Tensors& inputs) const { return state_->call(inputs, &runtime::Executable::run); }

Profile Model::profile(const Tensors& inputs) const {
  return state_->call(inputs, &runtime::Executable::profile);
}

Inspection Model::inspect() const {
  const std::scoped_lock lock(state_->mutex);
  check<UnsupportedError>(state_->general || !state_->special.empty(),
                          "the model's plan depends on data, so run it first");
  return treadle::inspect((state_->general ? *state_->general : *state_->special.front().plan).plan(),
                          state_->capabilities);
}

Statistics Model::statistics() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->resources.statistics;
}

}  // namespace treadle
