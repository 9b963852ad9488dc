#include "custom/llvm_tool.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/check.hpp"
#include "file/container.hpp"
#include "file/kernels.hpp"

namespace treadle::custom {
namespace {

namespace fs = std::filesystem;

/// A folder for one run of the tool.
class Run {
 public:
  Run() {
    std::string name = fs::temp_directory_path() / "treadle-XXXXXX";
    check(mkdtemp(name.data()) != nullptr, "cannot make the folder '{}'", name);
    folder = name;
  }
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;
  ~Run() {
    std::error_code ignored;
    fs::remove_all(folder, ignored);
  }

  /// Gives what the tool wrote to the file that is its first argument.
  Bytes operator()(const std::vector<std::string>& arguments) const {
    Dl_info library{};
    dladdr(reinterpret_cast<void*>(&read_kernel), &library);
    const fs::path tool = fs::path(library.dli_fname).parent_path() / "../bin/treadle-llvm";
    const fs::path result = folder / "result";
    const fs::path messages = folder / "messages";
    std::vector<const char*> words{tool.c_str(), result.c_str()};
    for (const std::string& argument : arguments) words.push_back(argument.c_str());
    words.push_back(nullptr);

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, messages.c_str(), O_WRONLY | O_CREAT, 0600);
    pid_t child = 0;
    const int failure =
        posix_spawn(&child, words[0], &actions, nullptr, const_cast<char**>(words.data()), environ);
    posix_spawn_file_actions_destroy(&actions);
    check<UnsupportedError>(failure == 0,
                            "this Treadle was built without LLVM; see docs/kernels.md for what to install");
    int status = 0;
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
    }
    if (status == 0) return read_file(result);

    const Bytes bytes = read_file(messages);
    std::string said(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    said.erase(said.find_last_not_of('\n') + 1);
    const int code = WIFEXITED(status) ? WEXITSTATUS(status) : -1;
    if (code == 1) throw InputError(said);
    check<UnsupportedError>(code != 127, "{}; docs/kernels.md says what to install", said);
    throw UnsupportedError(code == 2 ? said : "LLVM failed on this input: " + said);
  }

  fs::path folder;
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
    file::write_atomically(arguments.back(), {file::encode_kernel(definition)});
  }
  return run(arguments);
}

}  // namespace treadle::custom
