#include <algorithm>

#include "base/check.hpp"
#include "base/system.hpp"
#include "drivers/cuda/library.hpp"

namespace treadle::drivers {
namespace cuda {
namespace {

constexpr int kOldestDriver = 12040;
constexpr int kOldestDevice = 75;

Library load_library() {
  const auto opened = system::Library::open(system::kCudaLibrary);
  check<DeviceError>(opened.has_value(), "cuda: NVIDIA's driver, {}, is not installed", system::kCudaLibrary);
  Library library{};
  const auto find = [&](auto& function, const char* name) {
    check<DeviceError>(opened->find(function, name),
                       "cuda: the driver lacks {}; it must be for CUDA 12.4 or later", name);
  };
#define TREADLE_QUOTE(name) #name
#define TREADLE_FIND(name) find(library.name, TREADLE_QUOTE(name));
  TREADLE_CUDA_FUNCTIONS(TREADLE_FIND)
#undef TREADLE_FIND
#undef TREADLE_QUOTE
  find(library.elapsed_time, "cuEventElapsedTime");
  return library;
}

}  // namespace

const Library& api() {
  static const Library library = load_library();
  return library;
}

void verify(CUresult result, std::string_view doing) {
  if (result == CUDA_SUCCESS) return;
  if (result == CUDA_ERROR_OUT_OF_MEMORY) fail<OutOfMemoryError>("out of memory on cuda while {}", doing);
  const char* message = nullptr;
  api().cuGetErrorString(result, &message);
  fail<DeviceError>("cuda: {} while {}", message != nullptr ? message : "an unknown error", doing);
}

}  // namespace cuda

std::vector<Adapter> cuda_adapters() {
  using namespace cuda;
  int version = 0;
  int count = 0;
  verify(api().cuInit(0), "starting");
  verify(api().cuDriverGetVersion(&version), "starting");
  check<DeviceError>(version >= kOldestDriver,
                     "cuda: the driver is for CUDA {}.{}, and must be for 12.4 or later", version / 1000,
                     version % 1000 / 10);
  verify(api().cuDeviceGetCount(&count), "listing devices");

  std::vector<Adapter> adapters;
  for (int i = 0; i < count; ++i) {
    CUdevice device = 0;
    std::array<char, 256> name{};
    std::size_t memory = 0;
    verify(api().cuDeviceGet(&device, i), "listing devices");
    verify(api().cuDeviceGetName(name.data(), name.size(), device), "listing devices");
    verify(api().cuDeviceTotalMem(&memory, device), "listing devices");
    const auto attribute = [&](CUdevice_attribute which) {
      int value = 0;
      verify(api().cuDeviceGetAttribute(&value, which, device), "listing devices");
      return value;
    };
    const int level = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                      attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    if (level < kOldestDevice) continue;
    kernel::Capabilities capabilities = kernel::cuda_capabilities(level);
    capabilities.shared_bytes = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
    capabilities.cores = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    capabilities.max_buffer_bytes = std::min(capabilities.max_buffer_bytes, static_cast<int64_t>(memory));
    adapters.push_back(
        {{.id{}, .driver = "cuda", .name = name.data()}, capabilities, format("{} {}", version, level), [=] {
           return open(device);
         }});
  }
  check<DeviceError>(!adapters.empty(), "cuda: no device has compute capability 7.5 or later");
  return adapters;
}

}  // namespace treadle::drivers
