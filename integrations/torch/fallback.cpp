#include <ATen/native/CPUFallback.h>

#include "adapter.hpp"

namespace treadle::adapter {
namespace {

std::mutex mutex;
std::map<std::string, int64_t> counts;

}  // namespace

bool may_use_cpu() {
  const char* value = std::getenv("TREADLE_CPU_FALLBACK");
  return value != nullptr && value == std::string_view("1");
}

void run_on_cpu(const c10::OperatorHandle& op, std::vector<c10::IValue>* stack) {
  count_cpu_fallback(op.schema().name());
  at::native::cpu_fallback(op, stack, true);
}

void count_cpu_fallback(const std::string& op) {
  const std::scoped_lock lock(mutex);
  if (counts[op]++ > 0) return;
  TORCH_WARN(op, " is not supported by Treadle, and runs on the CPU");
}

std::map<std::string, int64_t> cpu_fallbacks() {
  const std::scoped_lock lock(mutex);
  return counts;
}

}  // namespace treadle::adapter
