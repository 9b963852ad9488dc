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

void save_kernels(const Inspection& inspection, const std::filesystem::path& folder) {
  std::filesystem::create_directories(folder);
  int number = 0;
  for (const KernelSource& kernel : inspection.kernels)
    write_file(folder / fmt::format("{:03}_{}.{}", number++, kernel.name, kernel.extension), kernel.code);
}

}  // namespace

void write_file(const std::filesystem::path& path, std::string_view content) {
  std::ofstream file(path, std::ios::binary);
  if (!(file << content << std::flush)) throw InputError(fmt::format("cannot write '{}'", path.string()));
}

void list_devices() {
  const std::vector<DeviceInfo> all = devices();
  if (all.empty())
    throw DeviceError(
        "no device was found; install NVIDIA's driver, or `libvulkan1` and `mesa-vulkan-drivers`");
  for (const DeviceInfo& device : all) {
    fmt::println("{:9} {}{}  [{}]", device.id, device.name, device.software ? " (software)" : "",
                 fmt::join(device.features, ", "));
  }
}

void inspect(const Arguments& arguments) {
  const Inspection inspection =
      arguments.target.empty()
          ? Model::load(arguments.model, arguments.options).inspect()
          : treadle::inspect(arguments.model, arguments.target, arguments.options.disable);
  const bool all = !arguments.graph && !arguments.groups && !arguments.kernels && arguments.save.empty();
  show_ports("input", inspection.inputs);
  show_ports("output", inspection.outputs);
  fmt::println("{} groups and {} kernels", inspection.groups.size(), inspection.kernels.size());
  if (all || arguments.graph) fmt::print("\n== graph\n{}", inspection.graph);
  if (all || arguments.groups) show_groups(inspection);
  for (std::size_t i = 0; (all || arguments.kernels) && i < inspection.kernels.size(); ++i) {
    fmt::print("\n== kernel {} ({})\n{}", i, inspection.kernels[i].name, inspection.kernels[i].text);
  }
  if (!arguments.save.empty()) save_kernels(inspection, arguments.save);
}

}  // namespace treadle::tool
