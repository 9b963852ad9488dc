#include "api/inspect.hpp"

#include "api/signature.hpp"
#include "base/check.hpp"
#include "emit/emit.hpp"

namespace treadle {
namespace {

kernel::Capabilities capabilities_of(const std::string& target) {
  for (const int level : {75, 80, 86, 89, 90, 100, 120}) {
    if (target == format("sm_{}", level)) return kernel::cuda_capabilities(level);
  }
  check(target == "webgpu",
        "there is no target '{}'; choose webgpu, or one of sm_75, sm_80, sm_86, sm_89, sm_90, sm_100 and "
        "sm_120",
        target);
  return {};
}

}  // namespace

void add_plan(Inspection& inspection, const plan::Plan& plan, const kernel::Capabilities& capabilities) {
  inspection.graph += plan.listing;
  const auto earlier = static_cast<int>(inspection.kernels.size());
  for (const plan::Step& step : plan.steps) {
    GroupInfo& group = inspection.groups.emplace_back(GroupInfo{step.sources, step.listing, {}});
    for (const plan::Variant& variant : step.variants) {
      auto& kernels = group.variants.emplace_back();
      for (const plan::Launch& launch : variant.launches) kernels.push_back(earlier + launch.kernel);
    }
  }
  const char* extension = std::array{"wgsl", "spv", "ptx"}[static_cast<std::size_t>(capabilities.target)];
  for (const plan::Kernel& kernel : plan.kernels)
    inspection.kernels.push_back(
        {kernel.name, emit::readable(kernel.code, capabilities), kernel.code, extension});
}

Inspection inspect(const plan::Plan& plan, const kernel::Capabilities& capabilities) {
  Inspection inspection;
  for (const plan::Port& port : plan.inputs)
    inspection.inputs.push_back(describe_tensor(port.name, port.dtype, port.shape));
  for (const plan::Port& port : plan.outputs)
    inspection.outputs.push_back(describe_tensor(port.name, port.dtype, port.shape));
  add_plan(inspection, plan, capabilities);
  return inspection;
}

Inspection inspect(const std::filesystem::path& path, const std::string& target,
                   const std::vector<std::string>& disable) {
  kernel::Capabilities capabilities = capabilities_of(target);
  const CompileOptions options = without(disable, capabilities);
  return inspect(compile(*onnx::Importer(path).import({}), capabilities, options), capabilities);
}

}  // namespace treadle
