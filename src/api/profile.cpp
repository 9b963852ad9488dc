#include <nlohmann/json.hpp>
#include <treadle/treadle.hpp>

#include "base/text.hpp"

namespace treadle {

std::string Profile::table() const {
  std::string text = format("{:>10} {:>7} {:>8}  {:28}  ops\n", "us", "GB/s", "TFLOP/s", "kernel");
  double total = 0;
  for (const KernelTime& launch : launches) {
    text +=
        format("{:10.1f} {:7.0f} {:>8}  {:28}  {}\n", launch.microseconds, launch.gigabytes_per_second(),
               launch.flops > 0 ? format("{:.1f}", launch.teraflops()) : "", launch.kernel, join(launch.ops));
    total += launch.microseconds;
  }
  text += format("{:10.1f} in {} launches, one at a time\n", total, launches.size());
  if (replay_microseconds > 0)
    text += format("{:10.1f} for a replay with no transfers\n", replay_microseconds);
  return text;
}

std::string Profile::chrome_trace() const {
  nlohmann::json events = nlohmann::json::array();
  double start = 0;
  for (const KernelTime& launch : launches) {
    events.push_back(
        {{"name", launch.kernel},
         {"ph", "X"},
         {"pid", 0},
         {"tid", 0},
         {"ts", start},
         {"dur", launch.microseconds},
         {"args",
          {{"ops", launch.ops}, {"GB/s", launch.gigabytes_per_second()}, {"TFLOP/s", launch.teraflops()}}}});
    start += launch.microseconds;
  }
  return nlohmann::json{{"traceEvents", events}}.dump();
}

}  // namespace treadle
