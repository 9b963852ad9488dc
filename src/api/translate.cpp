#include <algorithm>
#include <mutex>
#include <ranges>
#include <treadle/kernel.hpp>

#include "base/check.hpp"
#include "base/system.hpp"
#include "compile/compile.hpp"
#include "custom/launch.hpp"
#include "custom/llvm_tool.hpp"
#include "emit/emit.hpp"
#include "file/container.hpp"
#include "frontends/onnx/importer.hpp"
#include "kernel/passes/passes.hpp"

namespace treadle {
namespace {

using kernel::Definition;
using kernel::Role;

std::string form_of(const std::filesystem::path& output, const std::string& asked) {
  static const std::map<std::string, std::string> kForms{
      {".wgsl", "wgsl"}, {".ptx", "ptx"}, {".ll", "llvm"}, {".bc", "llvm"}};
  const auto implied = kForms.find(output.extension());
  check(!asked.empty() || implied != kForms.end(),
        "'{}' does not tell the form; choose wgsl, spirv (for Vulkan), opencl-spirv, ptx or llvm with --to",
        output.string());
  const std::string form = asked.empty() ? implied->second : asked;
  check(std::ranges::contains(std::array{"wgsl", "spirv", "opencl-spirv", "ptx", "llvm"}, form),
        "there is no form '{}'; choose wgsl, spirv, opencl-spirv, ptx or llvm", form);
  return form;
}

/// What any device that takes the form has.
kernel::Capabilities capabilities_for(const std::string& form) {
  kernel::Capabilities capabilities = form == "ptx" ? kernel::cuda_capabilities(75) : kernel::Capabilities();
  if (form == "wgsl" || form == "ptx") return capabilities;
  capabilities.target = kernel::Target::Spirv;
  capabilities.int64 = capabilities.float64 = true;
  capabilities.max_binding_bytes = capabilities.max_buffer_bytes = capabilities.max_groups = INT32_MAX;
  if (form == "spirv") capabilities.max_groups = kernel::Capabilities().max_groups;
  return capabilities;
}

/// Its arguments are the group's operands in order, and then its dynamic sizes.
Definition as_definition(kernel::Kernel code, int inputs) {
  kernel::remove_dead(code);
  Definition definition{
      {}, {}, {code.threads, 1, 1}, code.grid[0].is_constant() ? code.grid[0].constant() * code.threads : 0};
  std::set<std::pair<int, int64_t>> operands;
  for (const kernel::Buffer& buffer : code.buffers) {
    if (buffer.is_bound()) operands.emplace(buffer.operand, buffer.offset);
  }
  for (const auto& [operand, offset] : operands)
    definition.arguments.push_back(
        {operand < inputs ? format("in{}", operand) : format("out{}", operand - inputs), Role::Buffer});
  for (kernel::Buffer& buffer : code.buffers) {
    if (!buffer.is_bound()) continue;
    buffer.operand =
        static_cast<int>(std::distance(operands.begin(), operands.find({buffer.operand, buffer.offset})));
    definition.arguments[buffer.operand].written |= buffer.access == kernel::Access::Write;
  }
  for (Sym& parameter : code.parameters) {
    definition.arguments.push_back({to_string(parameter), Role::Scalar, DType::I32});
    parameter = kernel::parameter_for({{}, 0, static_cast<int>(definition.arguments.size()) - 1});
  }
  code.custom = true;
  definition.code = std::move(code);
  return definition;
}

std::vector<Definition> kernels_of_model(const std::filesystem::path& path,
                                         const kernel::Capabilities& capabilities) {
  std::mutex mutex;
  std::map<std::string, Definition> by_code;
  const auto observe = [&](const std::string& code, const kernel::Kernel& kernel, int inputs) {
    const std::scoped_lock lock(mutex);
    by_code[code] = as_definition(kernel, inputs);
  };
  std::vector<Definition> all;
  for (const plan::Kernel& kernel :
       compile(*onnx::Importer(path).import({}), capabilities, {.observe = observe}).kernels) {
    all.push_back(by_code.at(kernel.code));
    all.back().code.name += format("_{}", all.size() - 1);
  }
  return all;
}

std::string signature_of(const Definition& definition) {
  return format("{}({}){}", definition.code.name,
                join(definition.arguments | std::views::transform(&kernel::Argument::name)),
                definition.items > 0 ? format(", on {} threads", definition.items) : "");
}

/// For a form in which the workgroup is fixed, and the rest are bindings and parameters.
std::pair<std::string, std::string> emit_one(const Definition& definition, const TranslateOptions& options,
                                             const kernel::Capabilities& capabilities) {
  const std::size_t axes = definition.local[0] == 0  ? std::max<std::size_t>(options.local.size(), 1)
                           : definition.local[2] > 1 ? 3
                           : definition.local[1] > 1 ? 2
                                                     : 1;
  Shape grid;
  while (definition.items == 0 && grid.size() < axes)
    grid.push_back(Sym::size(format("grid[{}]", grid.size())));
  custom::Binding binding{{}, custom::geometry(definition, grid, options.local)};
  std::vector<std::string> names;
  for (const kernel::Argument& argument : definition.arguments) {
    if (argument.role == Role::Buffer) names.push_back(argument.name);
    for (int word = 0; word < argument.words(); ++word) {
      binding.numbers.push_back(
          argument.role == Role::Local
              ? options.local_bytes
              : Sym::size(argument.words() == 1 ? argument.name : format("{}[{}]", argument.name, word)));
    }
  }
  if (definition.constants) names.emplace_back("the kernel's constants");
  while (binding.operands.size() < names.size())
    binding.operands.push_back({static_cast<int>(binding.operands.size()), 0});
  const kernel::Kernel lowered =
      kernel::lower(custom::specialize(definition, binding, capabilities), capabilities);
  auto bound = lowered.buffers | std::views::filter(&kernel::Buffer::is_bound) |
               std::views::transform([&](const kernel::Buffer& buffer) { return names[buffer.operand]; });
  return {emit::package(lowered, capabilities).code,
          format("{}\n  bindings: {}\n  parameters: {}\n  workgroups: {}, of {} threads\n",
                 definition.code.name, join(std::ranges::to<std::vector>(bound)), join(lowered.parameters),
                 join(lowered.grid, " by "), lowered.threads)};
}

}  // namespace

std::string translate(const std::filesystem::path& input, const std::filesystem::path& output,
                      const TranslateOptions& options) {
  const std::string form = form_of(output, options.to);
  std::error_code ignored;
  check(!std::filesystem::equivalent(input, output, ignored), "'{}' would replace the input",
        output.string());
  const kernel::Capabilities capabilities = capabilities_for(form);
  std::vector<Definition> all =
      input.extension() == ".onnx"
          ? kernels_of_model(input, capabilities)
          : std::vector{custom::read_kernel(input, options.kernel, options.clang_options)};
  const std::string names = join(all, ", ", [](const Definition& x) { return x.code.name; });
  std::erase_if(
      all, [&](const Definition& x) { return !options.kernel.empty() && x.code.name != options.kernel; });
  const bool through_llvm = form == "llvm" || form == "opencl-spirv";
  check(all.size() == 1 || (through_llvm && !all.empty()),
        "name one of the model's kernels with --kernel: {}", names);
  if (through_llvm) {
    system::write_atomically(output, {custom::export_kernels(all, form != "llvm"                ? "spv"
                                                                  : output.extension() == ".bc" ? "bc"
                                                                                                : "ll")});
    return join(all, "\n", signature_of) + "\n";
  }
  const auto [code, description] = emit_one(all[0], options, capabilities);
  system::write_atomically(output, {Bytes::copy_of(std::as_bytes(std::span(code)))});
  return description;
}

}  // namespace treadle
