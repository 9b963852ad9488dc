#include "api/inspect.hpp"

#include "api/save.hpp"
#include "api/signature.hpp"
#include "api/targets.hpp"
#include "base/check.hpp"
#include "emit/emit.hpp"
#include "frontends/onnx/importer.hpp"
#include "graph/copy.hpp"

namespace treadle {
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
  if (!is_treadle_file(path))
    return inspect(compile(*onnx::Importer(path).import({}), capabilities, options), capabilities);
  const file::Contents contents = read_contents(path);
  check<UnsupportedError>(!contents.onnx, "{}", contents.not_for_browsers);
  const auto graph = graph::copy(*contents.programs.back().graph);
  return inspect(plan_program(*graph, contents.outputs.size(), capabilities, options), capabilities);
}

}  // namespace treadle
