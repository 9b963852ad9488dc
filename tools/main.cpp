#include <CLI/CLI.hpp>
#include <iostream>

#include "commands.hpp"

namespace {

using treadle::tool::Arguments;

CLI::App& model_command(CLI::App& app, const char* name, const char* help, Arguments& arguments,
                        void (*action)(const Arguments&)) {
  CLI::App& command = *app.add_subcommand(name, help);
  command.add_option("model", arguments.model, "An ONNX or a .treadle file")->required();
  command.add_option("-d,--driver", arguments.options.driver, "cuda, vulkan, webgpu or a device's id");
  command
      .add_option("--disable", arguments.options.disable,
                  "Features of the device to do without, or limits or fusion")
      ->delimiter(',')
      ->allow_extra_args(false);
  command.callback([&arguments, action] { action(arguments); });
  return command;
}

int parse_and_run(int argc, char** argv) {
  namespace tool = treadle::tool;
  constexpr const char* kInputsHelp = "NAME=FILE.npy, FILE.npz, or FILE.npy for a model with one input";
  Arguments arguments;
  CLI::App app("Runs machine-learning models on any GPU.", "treadle");
  app.set_version_flag("--version", TREADLE_VERSION);
  app.require_subcommand(1);

  app.add_subcommand("devices", "List the devices, the default one first")->callback(tool::list_devices);

  CLI::App& run = model_command(app, "run", "Run a model on NumPy files", arguments, tool::run);
  run.add_option("inputs", arguments.inputs, kInputsHelp);
  run.add_option("-o,--output", arguments.output,
                 "An .npz file, or an .npy file for a model with one output");

  CLI::App& bench =
      model_command(app, "bench", "Time a model, from host input to host output", arguments, tool::bench);
  bench.add_option("inputs", arguments.inputs, std::string(kInputsHelp) + "; the others are made up");
  bench.add_option("-s,--size", arguments.sizes, "NAME=SIZE for a dynamic dimension")
      ->allow_extra_args(false);
  bench.add_option("-n,--runs", arguments.runs, "How many runs to time; by default, two seconds of them")
      ->check(CLI::PositiveNumber);
  bench.add_flag("--profile", arguments.profile, "Also show the device's time for each launch");

  bench.add_option("--trace", arguments.trace, "Write the launches to this file, as a Chrome trace");
  for (CLI::App* command : {&run, &bench})
    command->add_flag("--tune", arguments.options.tune,
                      "Time several kernels for each group, and keep the fastest");

  CLI::App& compile = *app.add_subcommand("compile", "Write a model as a .treadle file");
  compile.callback([&] { tool::compile(arguments); });
  compile.add_option("model", arguments.model, "An ONNX, a .pt2 or a .treadle file")->required();
  compile.add_option("-o,--output", arguments.output,
                     "By default, the model's name with .treadle, in this folder");
  compile
      .add_option(
          "-t,--target", arguments.targets,
          "webgpu for browsers, which is the default, an architecture such as sm_90, a device's id, or none")
      ->delimiter(',')
      ->allow_extra_args(false);
  CLI::Option* decoder = compile.add_flag(
      "--decoder", arguments.decoder, "The model is one that generate takes, and its cache becomes state");
  compile.add_option("-s,--size", arguments.sizes, "NAME=SIZE or NAME=LEAST:MOST for a dynamic dimension")
      ->allow_extra_args(false)
      ->excludes(decoder);
  compile
      .add_option("--context", arguments.context,
                  "The tokens that a decoder's cache holds; at most 2048 by default")
      ->check(CLI::PositiveNumber)
      ->needs(decoder);
  compile.add_option("--dtype", arguments.dtype, "float32, float16 or bfloat16")->needs(decoder);
  compile.add_option("--quantize", arguments.quantize, "int8 or int4")->needs(decoder);

  CLI::App& inspect = model_command(app, "inspect", "Show the graph, the fused groups and the kernels",
                                    arguments, tool::inspect);
  inspect.add_option("--target", arguments.target,
                     "Compile with no device, for webgpu or an architecture such as sm_90");
  inspect.add_flag("--graph", arguments.graph, "Show only the optimised graph");
  inspect.add_flag("--groups", arguments.groups, "Show only the fused groups");
  inspect.add_flag("--kernels", arguments.kernels, "Show only the kernels' source");
  inspect.add_option("--save", arguments.save, "Write each kernel to this folder, as .wgsl, .spv or .ptx");

  CLI::App& translate =
      *app.add_subcommand("translate", "Write a kernel, or those of a model, in another form");
  treadle::TranslateOptions& how = arguments.translation;
  translate.callback([&] { std::cout << treadle::translate(arguments.model, arguments.output, how); });
  translate.add_option("input", arguments.model, "A .cl, .ll, .bc, .spv, .treadle or .onnx file")->required();
  translate.add_option("-o,--output", arguments.output, "A .wgsl, .spv, .ptx, .ll or .bc file")->required();
  translate.add_option("--to", how.to, "wgsl, spirv, opencl-spirv, ptx or llvm");
  translate.add_option("-k,--kernel", how.kernel, "Which of the input's kernels");
  translate.add_option("--local", how.local, "The threads of a workgroup, such as 16,16")
      ->delimiter(',')
      ->allow_extra_args(false);
  translate.add_option("--local-bytes", how.local_bytes, "The size of each __local argument");
  translate.add_option("--clang", how.clang_options, "An option for Clang, as in --clang=-DTILE=8")
      ->allow_extra_args(false);

  app.add_subcommand("generate", "Generate text with a language model");
  // Tokenizers and the model hub are Python's.
  if (argc > 1 && std::string_view(argv[1]) == "generate") tool::hand_to_python({argv + 1, argv + argc});

  CLI11_PARSE(app, argc, argv);
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return parse_and_run(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "treadle: error: " << error.what() << '\n';
    return 1;
  }
}
