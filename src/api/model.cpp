#include <algorithm>
#include <treadle/treadle.hpp>

#include "api/inspect.hpp"
#include "api/stages.hpp"
#include "base/check.hpp"
#include "base/log.hpp"
#include "runtime/disk_cache.hpp"
#include "runtime/tuner.hpp"

namespace treadle {

struct Model::State {
  State(onnx::Importer importer, const Options& options)
      : declared(importer.inputs()),
        device(runtime::open_device(options.driver)),
        capabilities(device.adapter.capabilities),
        plain(without(options.disable, capabilities)),
        tuning_key(options.tune ? format("{} without {}", TREADLE_VERSION, join(options.disable)) : ""),
        resources(device),
        stages(
            std::move(importer),
            [this](const Stages::GraphMaker& make, const std::optional<std::vector<Tensor>>& given) {
              return given && !tuning_key.empty() ? build_tuned(make, *given) : build(make, plain);
            },
            options.tune) {
    for (const auto& input : declared)
      inputs.push_back(describe_tensor(input.name, input.dtype, input.shape));
  }

  Stages::Plan build(const Stages::GraphMaker& make, CompileOptions options) {
    const auto graph = make();
    options.separate_outputs = true;
    plan::Plan plan = timed("planning", [&] { return compile(*graph, capabilities, options); });
    return timed("uploading",
                 [&] { return std::make_shared<runtime::Executable>(std::move(plan), resources); });
  }

  Stages::Plan build_tuned(const Stages::GraphMaker& make, std::vector<Tensor> given) {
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
    auto offered = build(make, options);
    if (std::ranges::all_of(offered->plan().steps,
                            [](const plan::Step& step) { return step.variants.size() == 1; }))
      return offered;
    for (Tensor& tensor : given) tensor = tensor.to_host();
    found = runtime::tune(*offered, *device.device, given);
    for (const auto& [listing, candidate] : found) entry(listing).write(std::to_string(candidate));
    return build(make, options);
  }

  Tensors run(const Tensors& given, const std::vector<std::string>& on_device, Profile* profile) {
    const Arguments arguments = match_inputs(declared, given, device.adapter.info);
    const std::vector<TensorInfo>& outputs = stages.outputs();
    for (const std::string& name : on_device)
      check(std::ranges::contains(outputs, name, &TensorInfo::name), "the model has no output '{}'", name);
    std::vector<bool> kept;
    for (const TensorInfo& output : outputs) kept.push_back(std::ranges::contains(on_device, output.name));
    const std::scoped_lock lock(mutex);
    const std::vector<Tensor> results = stages.run(arguments, kept, profile);
    Tensors named;
    for (std::size_t i = 0; i < results.size(); ++i) named.emplace(outputs[i].name, results[i]);
    return named;
  }

  std::vector<onnx::DeclaredInput> declared;
  runtime::OpenDevice& device;
  kernel::Capabilities capabilities;
  CompileOptions plain;
  std::string tuning_key;  // Empty unless each set of sizes is to be tuned.
  std::vector<TensorInfo> inputs;
  std::mutex mutex;
  runtime::Resources resources;
  Stages stages;
};

Model Model::load(const std::filesystem::path& path, const Options& options) {
  Model model;
  model.state_ = std::make_shared<State>(onnx::Importer(path), options);
  return model;
}

Model Model::parse(std::span<const std::byte> onnx, const Tensors& external_data, const Options& options) {
  std::map<std::string, Bytes> files;
  for (const auto& [name, tensor] : external_data)
    files[name] = Bytes::held_by(std::make_shared<Tensor>(tensor), tensor.bytes());
  Model model;
  model.state_ = std::make_shared<State>(onnx::Importer(Bytes::copy_of(onnx), std::move(files)), options);
  return model;
}

const std::vector<TensorInfo>& Model::inputs() const { return state_->inputs; }
const std::vector<TensorInfo>& Model::outputs() const { return state_->stages.outputs(); }
const DeviceInfo& Model::device() const { return state_->device.adapter.info; }

Tensors Model::run(const Tensors& inputs, const std::vector<std::string>& on_device) const {
  return state_->run(inputs, on_device, nullptr);
}

Profile Model::profile(const Tensors& inputs) const {
  Profile profile;
  state_->run(inputs, {}, &profile);
  return profile;
}

Inspection Model::inspect() const {
  const std::scoped_lock lock(state_->mutex);
  check<UnsupportedError>(!state_->stages.latest().empty(),
                          "the model's plan depends on data, so run it first");
  Inspection all{inputs(), outputs(), {}, {}, {}};
  for (const Stages::Plan& stage : state_->stages.latest())
    add_plan(all, stage->plan(), state_->capabilities);
  return all;
}

Statistics Model::statistics() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->resources.statistics();
}

}  // namespace treadle
