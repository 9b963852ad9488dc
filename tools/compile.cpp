#include <fmt/ranges.h>
#include <unistd.h>

#include <charconv>

#include "commands.hpp"

namespace treadle::tool {
namespace {

/// From NAME=SIZE or NAME=LEAST:MOST.
std::pair<std::string, Bounds> parse_bounds(const std::string& setting) {
  const std::size_t equals = setting.rfind('=');
  const char* const end = setting.data() + setting.size();
  Bounds bounds;
  auto parsed = std::from_chars(setting.data() + (equals + 1), end, bounds.least);
  bounds.most = bounds.least;
  if (parsed.ec == std::errc() && *parsed.ptr == ':')
    parsed = std::from_chars(parsed.ptr + 1, end, bounds.most);
  if (equals == std::string::npos || parsed.ec != std::errc() || parsed.ptr != end)
    throw InputError(
        fmt::format("--size {}: write NAME=SIZE or NAME=LEAST:MOST, with whole numbers", setting));
  return {setting.substr(0, equals), bounds};
}

}  // namespace

void hand_to_python(const std::vector<std::string>& arguments) {
  std::vector<const char*> words{"python3", "-P", "-m", "treadle"};
  for (const std::string& argument : arguments) words.push_back(argument.c_str());
  words.push_back(nullptr);
  execvp(words[0], const_cast<char**>(words.data()));
  throw std::system_error(errno, std::generic_category(), "this needs python3");
}

void compile(const Arguments& arguments) {
  const std::filesystem::path& model = arguments.model;
  std::filesystem::path output = arguments.output;
  if (output.empty()) {
    const auto name = (model.has_filename() ? model : model.parent_path()).filename();
    output = name.extension() == ".onnx" || name.extension() == ".pt2" ? name.stem() : name;
    if (output.extension() != ".treadle") output += ".treadle";
  }
  SaveOptions options;
  for (const std::string& setting : arguments.sizes) options.sizes.insert(parse_bounds(setting));

  // PyTorch and the model hub are Python's.
  if (arguments.decoder || model.extension() == ".pt2") {
    std::vector<std::string> words{"compile-parsed",
                                   arguments.decoder ? "decoder" : "program",
                                   model,
                                   output,
                                   fmt::format("{}", fmt::join(arguments.targets, ",")),
                                   std::to_string(arguments.context),
                                   arguments.dtype,
                                   arguments.quantize};
    for (const auto& [name, bounds] : options.sizes)
      words.insert(words.end(), {name, std::to_string(bounds.least), std::to_string(bounds.most)});
    hand_to_python(words);
  }
  if (!arguments.targets.empty()) std::erase(options.targets.emplace(arguments.targets), "none");
  const std::vector<std::string> held = treadle::compile(model, output, options);
  fmt::println("wrote {}, with plans for: {}", output.string(),
               held.empty() ? "no target" : fmt::format("{}", fmt::join(held, ", ")));
}

}  // namespace treadle::tool
