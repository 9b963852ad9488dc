#include "base/system.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csetjmp>
#include <csignal>
#include <mutex>
#include <random>

#include "base/check.hpp"

namespace treadle {

Bytes Bytes::map_file(const std::filesystem::path& path) {
  std::error_code problem;
  const auto size = std::filesystem::file_size(path, problem);
  check(!problem, "cannot read '{}': {}", path.string(), problem.message());
  if (size == 0) return {};
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  void* data = file < 0 ? MAP_FAILED : mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0);
  const int error = errno;
  close(file);
  check(data != MAP_FAILED, "cannot read '{}': {}", path.string(), std::generic_category().message(error));
  Bytes bytes;
  bytes.data_.reset(static_cast<std::byte*>(data), [size](void* start) { munmap(start, size); });
  bytes.size_ = size;
  return bytes;
}

FileVersion::FileVersion(const std::filesystem::path& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return;
  inode = status.st_ino;
  state = {status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
}

namespace system {

namespace fs = std::filesystem;

std::expected<Library, std::string> Library::open(const std::string& name) {
  Library library;
  library.handle_ = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library.handle_ == nullptr) return std::unexpected(dlerror());
  return library;
}

void* Library::address_of(const char* name) const { return dlsym(handle_, name); }

fs::path own_file() {
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(&own_file), &library);
  return library.dli_fname;
}

fs::path make_temporary_folder() {
  std::string name = fs::temp_directory_path() / "treadle-XXXXXX";
  check(mkdtemp(name.data()) != nullptr, "cannot make the folder '{}'", name);
  return name;
}

void write_atomically(const fs::path& path, const std::vector<Bytes>& pieces) {
  std::error_code ignored;
  const fs::path target = fs::weakly_canonical(path, ignored);
  const fs::file_status earlier = fs::status(target, ignored);
  check(!fs::exists(earlier) || fs::is_regular_file(earlier), "cannot write '{}': it is not a file",
        path.string());
  const fs::path partial = target.parent_path() / format(".treadle-{:08x}.partial", std::random_device()());
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(partial.c_str(), "wbxe"), std::fclose);
  if (file && fs::exists(earlier)) fs::permissions(partial, earlier.permissions(), ignored);
  const auto write = [&](const Bytes& piece) {
    return piece.size() == 0 || std::fwrite(piece.data(), piece.size(), 1, file.get()) == 1;
  };
  if (file && std::ranges::all_of(pieces, write) && std::fflush(file.get()) == 0 &&
      fsync(fileno(file.get())) == 0 && std::rename(partial.c_str(), target.c_str()) == 0)
    return;
  const std::string reason = std::generic_category().message(errno);
  if (file) fs::remove(partial, ignored);
  fail("cannot write '{}': {}", path.string(), reason);
}

std::optional<int> run(const std::vector<std::string>& words, const fs::path& messages) {
  std::vector<char*> arguments;
  for (const std::string& word : words) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, messages.c_str(), O_WRONLY | O_CREAT, 0600);
  pid_t child = 0;
  const int failure = posix_spawn(&child, words.at(0).c_str(), &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (failure != 0) return std::nullopt;
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

bool returns_from(const std::function<void()>& call) {
  // The handler may not allocate, as a thread's first use of a `thread_local` would.
  static pthread_key_t landing;
  static struct sigaction earlier{};
  static std::once_flag installed;
  std::call_once(installed, [] {
    pthread_key_create(&landing, nullptr);
    struct sigaction own{};
    own.sa_flags = SA_NODEFER;
    own.sa_handler = [](int) {
      if (void* place = pthread_getspecific(landing)) siglongjmp(*static_cast<sigjmp_buf*>(place), 1);
      sigaction(SIGABRT, &earlier, nullptr);
      raise(SIGABRT);
    };
    sigaction(SIGABRT, &own, &earlier);
  });
  struct Landing {
    Landing() { pthread_setspecific(landing, &place); }
    ~Landing() { pthread_setspecific(landing, nullptr); }
    sigjmp_buf place{};
  } here;
  if (sigsetjmp(here.place, 0) != 0) return false;
  call();
  return true;
}

void prefer_large_pages(std::span<std::byte> memory) {
  constexpr std::size_t kLargePage = std::size_t{2} << 20;
  void* start = memory.data();
  std::size_t size = memory.size();
  if (std::align(kLargePage, kLargePage, start, size) != nullptr)
    madvise(start, size / kLargePage * kLargePage, MADV_HUGEPAGE);
}

void on_fork(void (*notice)()) { pthread_atfork(nullptr, nullptr, notice); }

}  // namespace system
}  // namespace treadle
