#pragma once

#include <functional>

namespace treadle {

/// Calls `body(i)` for each i below `count`, on up to `threads` cores, and rethrows an error that any call
/// threw.
void parallel_for(std::size_t count, const std::function<void(std::size_t)>& body, std::size_t threads = 64);

}  // namespace treadle
