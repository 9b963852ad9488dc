#include "api/runner.hpp"

#include <random>

namespace treadle {

Runner::Runner() {
  std::random_device source;
  entropy_ = std::uniform_int_distribution<std::uint64_t>()(source);
}

}  // namespace treadle
