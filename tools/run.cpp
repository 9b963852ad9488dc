#include <fmt/ranges.h>

#include <algorithm>

#include "commands.hpp"
#include "npy.hpp"

namespace treadle::tool {
namespace {

template <class T>
std::string first_values(const Tensor& tensor) {
  constexpr std::size_t kShown = 8;
  const std::span<T> all = tensor.elements<T>();
  std::vector<std::string> shown;
  for (const T value : all.first(std::min(all.size(), kShown))) {
    if constexpr (std::is_integral_v<T>) {
      shown.push_back(fmt::format("{}", value));
    } else {
      shown.push_back(fmt::format("{:.6g}", static_cast<float>(value)));
    }
  }
  if (all.size() > kShown) shown.emplace_back("...");
  return fmt::format("{}", fmt::join(shown, " "));
}

std::string preview(const Tensor& tensor) {
  switch (tensor.dtype()) {
    case DType::I8: return first_values<std::int8_t>(tensor);
    case DType::I16: return first_values<std::int16_t>(tensor);
    case DType::U16: return first_values<std::uint16_t>(tensor);
    case DType::U32: return first_values<std::uint32_t>(tensor);
    case DType::U8:
    case DType::Bool: return first_values<std::uint8_t>(tensor);
    case DType::I32: return first_values<std::int32_t>(tensor);
    case DType::I64: return first_values<std::int64_t>(tensor);
    case DType::F16: return first_values<_Float16>(tensor);
    case DType::BF16: return first_values<Bfloat>(tensor);
    default: return first_values<float>(tensor);
  }
}

}  // namespace

Tensors read_inputs(const Model& model, const std::vector<std::string>& specifications) {
  Tensors inputs;
  for (const std::string& specification : specifications) {
    // A file's own name may hold an equals sign.
    const std::size_t equals =
        std::filesystem::exists(specification) ? std::string::npos : specification.find('=');
    const bool named = equals != std::string::npos;
    const std::string path = named ? specification.substr(equals + 1) : specification;
    const Tensors arrays = read_arrays(path);
    if (named && arrays.size() != 1)
      throw InputError(fmt::format("'{}' holds {} arrays, so give it without a name", path, arrays.size()));
    for (const auto& [stored_name, tensor] : arrays) {
      std::string name = named ? specification.substr(0, equals) : stored_name;
      // numpy.savez calls an array that was given no name "arr_0".
      if ((name.empty() || name == "arr_0") && model.inputs().size() == 1) name = model.inputs()[0].name;
      if (name.empty())
        throw InputError(
            fmt::format("the model has {} inputs, so write NAME={}", model.inputs().size(), path));
      if (!inputs.emplace(name, tensor).second)
        throw InputError(fmt::format("input '{}' is given twice", name));
    }
  }
  return inputs;
}

void run(const Arguments& arguments) {
  const std::filesystem::path& output = arguments.output;
  if (!output.empty() && output.extension() != ".npy" && output.extension() != ".npz") {
    throw InputError(fmt::format("the output '{}' must end in .npy or .npz", output.string()));
  }
  const Model model = Model::load(arguments.model, arguments.options);
  if (output.extension() == ".npy" && model.outputs().size() != 1) {
    throw InputError(
        fmt::format("the model has {} outputs, so write them to an .npz file", model.outputs().size()));
  }
  const Tensors outputs = model.run(read_inputs(model, arguments.inputs));
  if (!output.empty()) write_arrays(output, outputs);
  for (const TensorInfo& info : model.outputs()) {
    const Tensor& tensor = outputs.at(info.name);
    fmt::println("{}: {}{} {}", info.name, name_of(tensor.dtype()), tensor.shape(), preview(tensor));
  }
}

}  // namespace treadle::tool
