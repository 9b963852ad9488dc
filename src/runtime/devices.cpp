#include "runtime/devices.hpp"

#include <algorithm>
#include <deque>

#include "base/check.hpp"
#include "base/log.hpp"

namespace treadle {
namespace runtime {
namespace {

/// A driver, which is loaded only when it is first asked for.
struct Driver {
  std::string_view name;
  std::vector<drivers::Adapter> (*list)();
  bool loaded = false;
  std::deque<OpenDevice> devices{};
  std::string why_none{};

  std::deque<OpenDevice>& load() {
    if (std::exchange(loaded, true)) return devices;
    try {
      for (drivers::Adapter& adapter : list()) {
        const kernel::Capabilities& has = adapter.capabilities;
        adapter.info.id = format("{}:{}", name, devices.size());
        for (const auto& [feature, present] : {std::pair("f16", has.f16),
                                               {"int64", has.int64},
                                               {"float64", has.float64},
                                               {"subgroups", has.subgroup > 0},
                                               {"matrices", has.matrix > 0},
                                               {"async", has.async_copies},
                                               {"warpgroups", has.warpgroups}}) {
          if (present) adapter.info.features.emplace_back(feature);
        }
        devices.push_back({std::move(adapter), nullptr});
      }
    } catch (const DeviceError& error) {
      why_none = error.what();
    }
    return devices;
  }
};

struct Registry {
  std::mutex mutex;
  std::array<Driver, 3> drivers{{{"cuda", drivers::cuda_adapters},
                                 {"vulkan", drivers::vulkan_adapters},
                                 {"webgpu", drivers::webgpu_adapters}}};
};

/// Never destroyed: GPU drivers may have shut down before static destructors run.
Registry& registry() {
  static auto* const instance = new Registry;
  return *instance;
}

[[noreturn]] void fail_for_want_of_a_device(const std::string& reasons) {
  fail<DeviceError>(
      "no device was found ({}). Install NVIDIA's driver, or for another GPU the Vulkan loader and Mesa, as "
      "with "
      "`apt install libvulkan1 mesa-vulkan-drivers`. Mesa also has a slow device that needs no GPU",
      reasons);
}

OpenDevice& best_device() {
  auto& all = registry().drivers;
  for (const bool software : {false, true}) {
    for (Driver& driver : all) {
      if (driver.load().empty() || driver.devices[0].adapter.info.software != software) continue;
      OpenDevice& found = driver.devices[0];
      if (software && !found.device)
        log(Log::Always, "no GPU was found; using the software device {} on {}", found.adapter.info.name,
            driver.name);
      return found;
    }
  }
  fail_for_want_of_a_device(join(all, "; ", [](const Driver& driver) { return driver.why_none; }));
}

OpenDevice& named_device(const std::string& choice) {
  auto& all = registry().drivers;
  const auto driver = std::ranges::find(all, choice.substr(0, choice.find(':')), &Driver::name);
  check(driver != all.end(), "there is no driver '{}'; choose from {}", choice,
        join(all, ", ", [](const Driver& d) { return d.name; }));
  auto& devices = driver->load();
  if (devices.empty()) fail_for_want_of_a_device(driver->why_none);
  if (choice == driver->name) return devices[0];
  const auto id = [](const OpenDevice& device) { return device.adapter.info.id; };
  const auto found = std::ranges::find(devices, choice, id);
  check<DeviceError>(found != devices.end(), "there is no device '{}'; choose from {}", choice,
                     join(devices, ", ", id));
  return *found;
}

}  // namespace

OpenDevice& open_device(std::string choice) {
  if (choice.empty()) choice = setting("TREADLE_DRIVER");
  const std::scoped_lock lock(registry().mutex);
  OpenDevice& chosen = choice.empty() ? best_device() : named_device(choice);
  if (!chosen.device) {
    const DeviceInfo& info = chosen.adapter.info;
    log(Log::Devices, "opening {}, {} ({})", info.id, info.name, join(info.features));
    chosen.device = chosen.adapter.open();
  }
  return chosen;
}

}  // namespace runtime

std::vector<DeviceInfo> devices() {
  const std::scoped_lock lock(runtime::registry().mutex);
  std::vector<DeviceInfo> all;
  for (runtime::Driver& driver : runtime::registry().drivers) {
    for (const runtime::OpenDevice& device : driver.load()) all.push_back(device.adapter.info);
  }
  std::ranges::stable_sort(all, {}, &DeviceInfo::software);
  return all;
}

}  // namespace treadle
