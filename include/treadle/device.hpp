#pragma once

#include <string>
#include <treadle/error.hpp>
#include <vector>

namespace treadle {

struct DeviceInfo {
  std::string id;      ///< Such as "vulkan:0".
  std::string driver;  ///< "cuda", "vulkan" or "webgpu".
  std::string name;
  bool software = false;  ///< Runs on the CPU.
  /// Those of "f16", "int64", "float64", "subgroups", "matrices", "async" and "warpgroups" that it has.
  std::vector<std::string> features{};
};

/// Every usable device, with the default one first.
TREADLE_API std::vector<DeviceInfo> devices();

}  // namespace treadle
