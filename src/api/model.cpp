#include <algorithm>
#include <treadle/treadle.hpp>

#include "api/inspect.hpp"
#include "api/programs.hpp"
#include "api/save.hpp"
#include "api/stages.hpp"
#include "api/targets.hpp"
#include "base/check.hpp"
#include "base/log.hpp"
#include "file/container.hpp"
#include "file/soundness.hpp"
#include "runtime/disk_cache.hpp"
#include "runtime/tuner.hpp"

namespace treadle {

struct Model::State {
  explicit State(const Options& options)
      : device(runtime::open_device(options.driver)),
        capabilities(device.adapter.capabilities),
        plain(without(options.disable, capabilities)),
        tuning_key(options.tune ? format("without {}", join(options.disable)) : ""),
        resources(device) {}

  State(onnx::Importer importer, const Options& options) : State(options) {
    declare(importer.inputs());
    runner = std::make_unique<Stages>(std::move(importer), compiler(), options.tune);
  }

  State(file::Contents stored, const Options& options) : State(options) {
    const file::Contents& all = contents.emplace(std::move(stored));
    sizes = all.sizes;
    if (all.onnx) {
      onnx::Importer importer(all.onnx->model, all.onnx->external_data);
      declare(importer.inputs());
      runner = std::make_unique<Stages>(std::move(importer), compiler(), options.tune);
      return;
    }
    declare(all.inputs);
    plain.shares_weights = all.shares_weights();
    runner = std::make_unique<Programs>(all, device.adapter.info, std::bind_front(&State::stored_plan, this),
                                        compiler(), options.tune);
  }

  void declare(const std::vector<Declared>& all) {
    declared = all;
    for (const auto& [name, dtype, shape] : all) inputs.push_back(describe_tensor(name, dtype, shape));
  }

  Runner::Compiler compiler() {
    return [this](const Runner::GraphMaker& make, const std::optional<std::vector<Tensor>>& given) {
      check_unchanged();
      return given && !tuning_key.empty() ? build_tuned(make, *given) : build(make, plain);
    };
  }

  Runner::Plan upload(plan::Plan plan) {
    return timed("uploading",
                 [&] { return std::make_shared<runtime::Executable>(std::move(plan), resources); });
  }

  Runner::Plan stored_plan(const file::Program& program) {
    const auto found = std::ranges::find_if(
        program.plans, [&](const file::CompiledPlan& x) { return serves(x.capabilities, capabilities); });
    if (found == program.plans.end() || contents->compiler != TREADLE_VERSION || !plain.fuse) return nullptr;
    check_unchanged();
    plan::Plan plan = timed("reading the plan", std::cref(found->plan));
    file::check_plan(plan, program, *contents);
    return upload(std::move(plan));
  }

  Runner::Plan build(const Runner::GraphMaker& make, const CompileOptions& options) {
    const auto graph = make();
    const std::size_t outputs =
        contents && !contents->onnx ? contents->outputs.size() : graph->outputs.size();
    return upload(timed("planning", [&] { return plan_program(*graph, outputs, capabilities, options); }));
  }

  Runner::Plan build_tuned(const Runner::GraphMaker& make, std::vector<Tensor> given) {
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

  /// A .treadle file stays mapped.
  void check_unchanged() const {
    check(!contents || !version || !FileVersion(path).overwrites(*version),
          "'{}' has changed since the model was loaded; load it again", path.string());
  }

  Tensors run(const Tensors& given, const std::vector<std::string>& on_device, Profile* profile,
              const Allocate& allocate = {}) {
    const Arguments arguments = match_inputs(declared, given, device.adapter.info);
    check_bounds(sizes, arguments.sizes);
    const std::vector<TensorInfo>& outputs = runner->outputs();
    for (const std::string& name : on_device)
      check(std::ranges::contains(outputs, name, &TensorInfo::name), "the model has no output '{}'", name);
    runtime::Destinations destinations;
    for (const TensorInfo& output : outputs)
      destinations.kept.push_back(std::ranges::contains(on_device, output.name));
    if (allocate) {
      destinations.host = [&](std::size_t i, DType dtype, const std::vector<int64_t>& shape) {
        return Tensor(dtype, shape, allocate(outputs[i].name, dtype, shape));
      };
    }
    const std::scoped_lock lock(mutex);
    if (contents && contents->onnx) check_unchanged();
    const std::vector<Tensor> results = runner->run(arguments, destinations, profile);
    Tensors named;
    for (std::size_t i = 0; i < results.size(); ++i) named.emplace(outputs[i].name, results[i]);
    return named;
  }

  runtime::OpenDevice& device;
  kernel::Capabilities capabilities;
  CompileOptions plain;
  std::string tuning_key;  // Empty unless each set of sizes is to be tuned.
  runtime::Resources resources;
  std::vector<Declared> declared;
  std::vector<TensorInfo> inputs;
  std::map<std::string, Bounds> sizes;
  std::optional<file::Contents> contents;
  // Of a model that came from a file.
  std::filesystem::path path;
  std::optional<FileVersion> version;
  std::mutex mutex;
  std::unique_ptr<Runner> runner;
};

Model Model::load(const std::filesystem::path& path, const Options& options) {
  const FileVersion version(path);
  Model model;
  model.state_ = is_treadle_file(path)
                     ? std::make_shared<State>(timed("reading", [&] { return read_contents(path); }), options)
                     : std::make_shared<State>(onnx::Importer(path), options);
  model.state_->path = std::filesystem::absolute(path);
  model.state_->version = version;
  return model;
}

Model Model::parse(std::span<const std::byte> bytes, const Tensors& external_data, const Options& options) {
  std::map<std::string, Bytes> files;
  for (const auto& [name, tensor] : external_data)
    files[name] = Bytes::held_by(std::make_shared<Tensor>(tensor), tensor.bytes());
  const Bytes own = Bytes::copy_of(bytes);
  Model model;
  model.state_ = file::has_signature(bytes)
                     ? std::make_shared<State>(file::decode(own), options)
                     : std::make_shared<State>(onnx::Importer(own, std::move(files)), options);
  return model;
}

std::vector<std::string> Model::save(const std::filesystem::path& path, const SaveOptions& options) const {
  const State& state = *state_;
  state.check_unchanged();
  if (state.contents) return treadle::save(*state.contents, path, options, device().id);
  // The device holds the only copy of the weights, and in its own layout.
  check<UnsupportedError>(state.version.has_value(),
                          "an ONNX model that was parsed from memory cannot be saved");
  check(FileVersion(state.path).state == state.version->state,
        "'{}' has changed or gone since the model was loaded, and saving reads it again",
        state.path.string());
  return save_onnx(state.path, path, options, device().id);
}

const std::vector<TensorInfo>& Model::inputs() const { return state_->inputs; }
const std::vector<TensorInfo>& Model::outputs() const { return state_->runner->outputs(); }
const std::map<std::string, Bounds>& Model::sizes() const { return state_->sizes; }
const DeviceInfo& Model::device() const { return state_->device.adapter.info; }

Tensors Model::run(const Tensors& inputs, const std::vector<std::string>& on_device) const {
  return state_->run(inputs, on_device, nullptr);
}

void Model::run_into(const Tensors& inputs, const Allocate& allocate) const {
  state_->run(inputs, {}, nullptr, allocate);
}

void Model::reset() const {
  const std::scoped_lock lock(state_->mutex);
  state_->check_unchanged();
  state_->runner->reset();
}

Profile Model::profile(const Tensors& inputs) const {
  Profile profile;
  state_->run(inputs, {}, &profile);
  return profile;
}

Inspection Model::inspect() const {
  const std::scoped_lock lock(state_->mutex);
  check<UnsupportedError>(!state_->runner->latest().empty(),
                          "the model's plan depends on data, so run it first");
  Inspection all{inputs(), outputs(), {}, {}, {}};
  for (const Runner::Plan& stage : state_->runner->latest())
    add_plan(all, stage->plan(), state_->capabilities);
  return all;
}

Statistics Model::statistics() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->resources.statistics();
}

}  // namespace treadle
