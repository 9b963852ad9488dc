#include <algorithm>
#include <chrono>
#include <treadle/treadle.hpp>

#include "api/signature.hpp"
#include "base/log.hpp"
#include "compile/compile.hpp"
#include "emit/emit.hpp"
#include "runtime/executable.hpp"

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
        resources(device) {
    for (const std::string& feature : options.disable) {
      if (feature == "fusion") {
        fuse = false;
      } else {
        capabilities.disable(feature);
      }
    }
    general = build({});
    for (const auto& input : declared)
      inputs.push_back(describe_tensor(input.name, input.dtype, input.shape));
    for (const auto& output : general->plan().outputs)
      outputs.push_back(describe_tensor(output.name, output.dtype, output.shape));
    if (std::ranges::all_of(declared, is_static, &onnx::DeclaredInput::shape)) importer.reset();
  }

  std::unique_ptr<runtime::Executable> build(const Sizes& fixed) {
    auto last = std::chrono::steady_clock::now();
    const auto timed = [&](std::string_view stage, auto result) {
      const auto start = std::exchange(last, std::chrono::steady_clock::now());
      log(Log::Timings, "{} took {:.1f} ms", stage,
          std::chrono::duration<double, std::milli>(last - start).count());
      return result;
    };
    const auto graph = timed("importing", importer.value().import(fixed));
    plan::Plan plan = timed("planning", compile(*graph, capabilities, fuse));
    return timed("uploading", std::make_unique<runtime::Executable>(std::move(plan), resources));
  }

  /// Calls `method` of the executable that serves `given`.
  template <class Method>
  auto call(const Tensors& given, Method method) {
    const Arguments arguments = match_inputs(declared, given);
    const std::scoped_lock lock(mutex);
    if (general->accepts(arguments.sizes))
      return std::invoke(method, *general, arguments.tensors, arguments.sizes);
    auto found = std::ranges::find(special, arguments.sizes, &Special::first);
    if (found == special.end())
      found = special.emplace(special.begin(), arguments.sizes, build(arguments.sizes));
    special.splice(special.begin(), special, found);
    if (special.size() > kMaxSpecialPlans) special.pop_back();
    return std::invoke(method, *found->second, arguments.tensors, Sizes());
  }

  using Special = std::pair<Sizes, std::unique_ptr<runtime::Executable>>;

  std::optional<onnx::Importer> importer;  // Holds the file's bytes, so only a dynamic model keeps it.
  std::vector<onnx::DeclaredInput> declared;
  runtime::OpenDevice& device;
  kernel::Capabilities capabilities;
  bool fuse = true;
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

std::vector<KernelTime> Model::profile(const Tensors& inputs) const {
  return state_->call(inputs, &runtime::Executable::profile);
}

Inspection Model::inspect() const {
  const plan::Plan& plan = state_->general->plan();
  Inspection inspection{plan.listing, {}, {}};
  for (const plan::Step& step : plan.steps) {
    GroupInfo& group = inspection.groups.emplace_back(GroupInfo{step.sources, step.listing, {}});
    for (const plan::Variant& variant : step.variants) {
      auto& kernels = group.variants.emplace_back();
      for (const plan::Launch& launch : variant.launches) kernels.push_back(launch.kernel);
    }
  }
  for (const plan::Kernel& kernel : plan.kernels) {
    inspection.kernels.push_back(
        {kernel.name, emit::readable(kernel.code, state_->capabilities), kernel.code});
  }
  return inspection;
}

Statistics Model::statistics() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->resources.statistics;
}

}  // namespace treadle
