#pragma once

#define VK_NO_PROTOTYPES
#define VULKAN_HPP_NO_CONSTRUCTORS
#define VULKAN_HPP_NO_SETTERS
#define VULKAN_HPP_NO_SPACESHIP_OPERATOR
#define VULKAN_HPP_NO_SMART_HANDLE
#include <vulkan/vulkan_raii.hpp>

#include "base/check.hpp"
#include "drivers/driver.hpp"

namespace treadle::drivers::vulkan {

struct Instance {
  vk::raii::Context context;
  vk::raii::Instance handle{nullptr};
};

/// A physical device, and what Treadle uses of it.
struct Hardware {
  std::shared_ptr<Instance> instance;
  vk::raii::PhysicalDevice handle;
  std::uint32_t queue_family = 0;
  bool software = false;
  kernel::Capabilities capabilities{};
};

std::unique_ptr<Device> open(const Hardware& hardware);

/// Runs `body`, with Vulkan's errors as Treadle's.
template <class Body>
auto translating_errors(Body body) {
  try {
    return body();
  } catch (const vk::SystemError& error) {
    const auto result = static_cast<vk::Result>(error.code().value());
    if (result == vk::Result::eErrorOutOfDeviceMemory || result == vk::Result::eErrorOutOfHostMemory) {
      fail<OutOfMemoryError>("out of memory on vulkan: {}", error.what());
    }
    check<DeviceError>(result != vk::Result::eErrorDeviceLost,
                       "vulkan: the device is lost, and works again only in a new process ({})",
                       error.what());
    fail<DeviceError>("vulkan: {}", error.what());
  }
}

}  // namespace treadle::drivers::vulkan
