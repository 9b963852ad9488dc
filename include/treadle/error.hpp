#pragma once

#include <stdexcept>

#define TREADLE_API __attribute__((visibility("default")))

namespace treadle {

/// The base of every error that Treadle throws. The message names the cause.
struct TREADLE_API Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// A file, tensor or option is missing or malformed.
struct TREADLE_API InputError : Error {
  using Error::Error;
};

/// The model is valid, but uses something that Treadle or the device lacks.
struct TREADLE_API UnsupportedError : Error {
  using Error::Error;
};

/// An index in the data was out of range. No other memory was touched.
struct TREADLE_API IndexError : Error {
  using Error::Error;
};

/// There is no such device, or it failed.
struct TREADLE_API DeviceError : Error {
  using Error::Error;
};

/// The device cannot hold a tensor. It keeps working afterwards.
struct TREADLE_API OutOfMemoryError : DeviceError {
  using DeviceError::DeviceError;
};

/// A fault in Treadle itself.
struct TREADLE_API InternalError : Error {
  using Error::Error;
};

}  // namespace treadle
