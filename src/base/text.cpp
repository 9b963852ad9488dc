#define FMT_HEADER_ONLY
#include "base/text.hpp"

#include <fmt/format.h>

// Other files see only the declaration of this function, so its inline definition must be kept.
[[gnu::used]] static const auto kFormatTo = &fmt::detail::vformat_to;

namespace treadle {

std::string format_arguments(fmt::string_view pattern, fmt::format_args arguments) {
  return fmt::vformat(pattern, arguments);
}

}  // namespace treadle
