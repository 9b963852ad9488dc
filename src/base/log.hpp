#pragma once

#include <chrono>
#include <cstdio>
#include <cstdlib>

#include "base/text.hpp"

namespace treadle {

/// An environment variable, or "" when it is not set.
inline std::string setting(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

/// What each value of TREADLE_DEBUG adds.
enum class Log : std::uint8_t { Always, Devices, Timings, Ir, Source };

inline bool logging(Log level) {
  static const long chosen = std::strtol(setting("TREADLE_DEBUG").c_str(), nullptr, 10);
  return static_cast<long>(level) <= chosen;
}

template <class... Args>
void log(Log level, fmt::format_string<const Args&...> pattern, const Args&... arguments) {
  if (logging(level))
    std::fputs(("treadle: " + treadle::format(pattern, arguments...) + "\n").c_str(), stderr);
}

/// Runs `body`, and logs how long that took.
template <class Body>
auto timed(std::string_view name, Body body) {
  const auto start = std::chrono::steady_clock::now();
  auto result = body();
  log(Log::Timings, "{} took {:.1f} ms", name,
      std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count());
  return result;
}

}  // namespace treadle
