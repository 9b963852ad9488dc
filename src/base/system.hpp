// All that the library asks of the operating system. system.cpp has it for Linux, with the mapping and the
// versions of files that bytes.hpp declares.
#pragma once

#include <expected>
#include <functional>
#include <vector>

#include "base/bytes.hpp"

namespace treadle::system {

/// A shared library, which stays open until the process ends.
class Library {
 public:
  /// Or else why it cannot be opened.
  static std::expected<Library, std::string> open(const std::string& name);

  /// Whether it has the function.
  template <class Function>
  bool find(Function& function, const char* name) const {
    function = reinterpret_cast<Function>(address_of(name));
    return function != nullptr;
  }

 private:
  void* address_of(const char* name) const;

  void* handle_ = nullptr;
};

constexpr const char* kCudaLibrary = "libcuda.so.1";
constexpr const char* kWebGpuLibrary = "libwgpu_native.so";

/// The file that holds this code.
std::filesystem::path own_file();

/// A new folder among the temporary files, which only this user can open.
std::filesystem::path make_temporary_folder();

/// `path` holds either what it did before, or all of the pieces.
void write_atomically(const std::filesystem::path& path, const std::vector<Bytes>& pieces);

/// Waits for a program, whose standard error goes to `messages`. Gives its exit status, or -1 if it crashed,
/// or nothing if it did not start.
std::optional<int> run(const std::vector<std::string>& words, const std::filesystem::path& messages);

/// Runs `call`, and gives false if it aborts. Nothing that it had begun is undone. Any other abort goes on to
/// the handler that the process had.
bool returns_from(const std::function<void()>& call);

/// A hint that `memory` is about to be written whole, so that any part that is new should come in large
/// pages.
void prefer_large_pages(std::span<std::byte> memory);

/// `notice` runs in the child of each later fork.
void on_fork(void (*notice)());

}  // namespace treadle::system
