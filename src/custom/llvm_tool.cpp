#include "custom/llvm_tool.hpp"

#include "base/check.hpp"
#include "base/system.hpp"
#include "file/container.hpp"
#include "file/kernels.hpp"

namespace treadle::custom {
namespace {

namespace fs = std::filesystem;

/// A folder for one run of the tool.
class Run {
 public:
  Run() = default;
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;
  ~Run() {
    std::error_code ignored;
    fs::remove_all(folder, ignored);
  }

  /// Gives what the tool wrote to the file that is its first argument.
  Bytes operator()(const std::vector<std::string>& arguments) const {
    const fs::path result = folder / "result";
    const fs::path messages = folder / "messages";
    std::vector<std::string> words{system::own_file().parent_path() / "../bin/treadle-llvm", result};
    words.append_range(arguments);
    const std::optional<int> code = system::run(words, messages);
    check<UnsupportedError>(code.has_value(),
                            "this Treadle was built without LLVM; see docs/kernels.md for what to install");
    if (code == 0) return read_file(result);

    const Bytes bytes = read_file(messages);
    std::string said(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    said.erase(said.find_last_not_of('\n') + 1);
    if (code == 1) throw InputError(said);
    check<UnsupportedError>(code != 127, "{}; docs/kernels.md says what to install", said);
    throw UnsupportedError(code == 2 ? said : "LLVM failed on this input: " + said);
  }

  fs::path folder = system::make_temporary_folder();
};

}  // namespace

kernel::Definition read_kernel(const fs::path& path, const std::string& name,
                               const std::vector<std::string>& clang_options) {
  const Bytes bytes = read_file(path);
  if (path.extension() != ".treadle" && !file::has_signature(bytes.span())) {
    std::vector<std::string> arguments{"import", path, name};
    arguments.append_range(clang_options);
    return file::decode_kernel(Run()(arguments));
  }
  return with_context([&] { return format("'{}'", path.string()); },
                      [&] {
                        kernel::Definition definition = file::decode_kernel(bytes);
                        check(name.empty() || name == definition.code.name, "its kernel is '{}', not '{}'",
                              definition.code.name, name);
                        return definition;
                      });
}

Bytes export_kernels(const std::vector<kernel::Definition>& definitions, const std::string& form) {
  const Run run;
  std::vector<std::string> arguments{form};
  for (const kernel::Definition& definition : definitions) {
    arguments.push_back(run.folder / std::to_string(arguments.size()));
    system::write_atomically(arguments.back(), {file::encode_kernel(definition)});
  }
  return run(arguments);
}

}  // namespace treadle::custom
