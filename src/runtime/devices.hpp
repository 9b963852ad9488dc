#pragma once

#include "drivers/driver.hpp"

namespace treadle::runtime {

/// A device that is open until the process ends.
struct OpenDevice {
  drivers::Adapter adapter;
  std::unique_ptr<drivers::Device> device;
};

/// `choice` is a driver's name, a device's id, or empty for TREADLE_DRIVER and then the best device.
OpenDevice& open_device(std::string choice);

}  // namespace treadle::runtime
