#include <fmt/ranges.h>

#include <fstream>

#include "commands.hpp"

namespace treadle::tool {
namespace {

void show_ports(std::string_view kind, const std::vector<TensorInfo>& ports) {
  for (const TensorInfo& port : ports) {
    std::vector<std::string> shape;
    for (const Dimension& dimension : port.shape)
      shape.push_back(dimension.size < 0 ? dimension.name : std::to_string(dimension.size));
    fmt::println("{} {}: {}[{}]", kind, port.name, name_of(port.dtype), fmt::join(shape, ", "));
  }
}

void show_groups(const Inspection& inspection) {
  int number = 0;
  for (const GroupInfo& group : inspection.groups) {
    fmt::print("\n== group {}: {}\n{}", number++, fmt::join(group.ops, ", "), group.listing);
    for (const std::vector<int>& variant : group.variants) {
      std::vector<std::string> names;
      names.reserve(variant.size());
      for (const int kernel : variant)
        names.push_back(fmt::format("kernel {} ({})", kernel, inspection.kernels[kernel].name));
      fmt::println("variant: {}", fmt::join(names, ", then "));
    }
  }
}

void save_kernels(const Inspection& inspection, const std::filesystem::path& folder,
                  std::string_view extension) {
  std::filesystem::create_directories(folder);
  int number = 0;
  for (const KernelSource& kernel : inspection.kernels) {
    const auto path = folder / fmt::format("{:03}_{}.{}", number++, kernel.name, extension);
    std::ofstream file(path, std::ios::binary);
    if (!(file << kernel.code << std::flush))
      throw InputError(fmt::format("cannot write '{}'", path.string()));
  }
}

}  // namespace

void list_devices() {
  const std::vector<DeviceInfo> all = devices();
  if (all.empty()) throw DeviceError("no device was found; install a Vulkan driver for your GPU");
  for (const DeviceInfo& device : all) {
    fmt::println("{:9} {}{}  [{}]", device.id, device.name, device.software ? " (software)" : "",
                 fmt::join(device.features, ", "));
  }
}

void inspect(const Arguments& arguments) {
  const Model model = Model::load(arguments.model, arguments.options);
  const Inspection inspection = model.inspect();
  const bool all = !arguments.graph && !arguments.groups && !arguments.kernels && arguments.save.empty();
  show_ports("input", model.inputs());
  show_ports("output", model.outputs());
  fmt::println("{} groups and {} kernels for {} ({})", inspection.groups.size(), inspection.kernels.size(),
               model.device().name, model.device().id);
  if (all || arguments.graph) fmt::print("\n== graph\n{}", inspection.graph);
  if (all || arguments.groups) show_groups(inspection);
  for (std::size_t i = 0; (all || arguments.kernels) && i < inspection.kernels.size(); ++i) {
    fmt::print("\n== kernel {} ({})\n{}", i, inspection.kernels[i].name, inspection.kernels[i].text);
  }
  if (!arguments.save.empty())
    save_kernels(inspection, arguments.save, model.device().driver == "webgpu" ? "wgsl" : "spv");
}

}  // namespace treadle::tool
