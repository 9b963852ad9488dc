#include <algorithm>
#include <chrono>
#include <treadle/treadle.hpp>

#include "api/inspect.hpp"
#include "api/signature.hpp"
#include "base/log.hpp"
#include "runtime/disk_cache.hpp"
#include "runtime/tuner.hpp"

namespace treadle {

/// One general plan serves every set of sizes that meets its requirements. Any other set, such as an empty
/// batch or a dynamic size that broadcasts, gets a plan of its own, or the error that compiling it raises.
struct Model::State {
  static constexpr std::size_t kMaxSpecialPlans = 8;

  State(onnx::Importer file, const Options& options)
      : importer(std::move(file)),
        declared(importer->inputs()),
        device(runtime::open_device(options.driver)),
        capabilities(device.adapter.capabilities),
        plain(without(options.disable, capabilities)),
        tuning_key(options.tune ? format("{} without {}", TREADLE_VERSION, join(options.disable)) : ""),
        resources(device),
        general(build({}, plain)) {
    for (const auto& input : declared)
      inputs.push_back(describe_tensor(input.name, input.dtype, input.shape));
    for (const auto& output : general->plan().outputs)
      outputs.push_back(describe_tensor(output.name, output.dtype, output.shape));
    if (!options.tune && std::ranges::all_of(declared, is_static, &onnx::DeclaredInput::shape))
      importer.reset();
  }

  std::unique_ptr<runtime::Executable> build(const Sizes& fixed, const CompileOptions& options) {
    auto last = std::chrono::steady_clock::now();
    const auto timed = [&](std::string_view stage, auto result) {
      const auto start = std::exchange(last, std::chrono::steady_clock::now());
      log(Log::Timings, "{} took {:.1f} ms", stage,
          std::chrono::duration<double, std::milli>(last - start).count());
      return result;
    };
    const auto graph = timed("importing", importer.value().import(fixed));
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
    auto offered = build(arguments.sizes, options);
    if (std::ranges::all_of(offered->plan().steps,
                            [](const plan::Step& step) { return step.variants.size() == 1; }))
      return offered;
    found = runtime::tune(*offered, *device.device, arguments.tensors);
    for (const auto& [listing, candidate] : found) entry(listing).write(std::to_string(candidate));
    return build(arguments.sizes, options);
  }

  /// Calls `method` of the executable that serves `given`.
  template <class Method>
  auto call(const Tensors& given, Method method) {
    const Arguments arguments = match_inputs(declared, given);
    const std::scoped_lock lock(mutex);
    if (tuning_key.empty() && general->accepts(arguments.sizes))
      return std::invoke(method, *general, arguments.tensors, arguments.sizes);
    auto found = std::ranges::find(special, arguments.sizes, &Special::first);
    if (found == special.end())
      found = special.emplace(special.begin(), arguments.sizes,
                              tuning_key.empty() ? build(arguments.sizes, plain) : build_tuned(arguments));
    special.splice(special.begin(), special, found);
    if (special.size() > kMaxSpecialPlans) special.pop_back();
    return std::invoke(method, *found->second, arguments.tensors, Sizes());
  }

  using Special = std::pair<Sizes, std::unique_ptr<runtime::Executable>>;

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

Inspection Model::inspect() const { return treadle::inspect(state_->general->plan(), state_->capabilities); }

Statistics Model::statistics() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->resources.statistics;
}

}  // namespace treadle
