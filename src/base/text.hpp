#pragma once

#include <fmt/base.h>

#include <string>
#include <string_view>
#include <treadle/dtype.hpp>
#include <utility>

#pragma GCC visibility push(default)
namespace treadle {

/// The one place that instantiates fmt's formatting machinery, which is slow to compile.
std::string format_arguments(fmt::string_view pattern, fmt::format_args arguments);

/// An object, so that a call with a standard string among its arguments does not also find std::format.
inline constexpr auto format = []<class... Args>(fmt::format_string<const Args&...> pattern,
                                                 const Args&... arguments) static {
  return format_arguments(pattern.get(), fmt::make_format_args(arguments...));
};

template <class Range, class Show>
std::string join(const Range& items, std::string_view separator, const Show& show) {
  std::string text;
  std::string_view gap;
  for (const auto& item : items) {
    text.append(gap).append(show(item));
    gap = separator;
  }
  return text;
}

template <class Range>
std::string join(const Range& items, std::string_view separator = ", ") {
  return join(items, separator, [](const auto& item) { return treadle::format("{}", item); });
}

/// Makes a type printable through a function that gives its text.
template <class T, auto Show>
struct TextFormatter {
  constexpr auto parse(fmt::format_parse_context& context) { return context.begin(); }
  auto format(const T& value, fmt::format_context& context) const {
    return fmt::format_to(context.out(), "{}", Show(value));
  }
};

}  // namespace treadle
#pragma GCC visibility pop

template <>
struct fmt::formatter<treadle::DType> : treadle::TextFormatter<treadle::DType, treadle::name_of> {};
