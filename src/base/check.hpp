#pragma once

#include <treadle/error.hpp>

#include "base/text.hpp"

namespace treadle {

template <class E = InputError, class... Args>
[[noreturn]] void fail(fmt::format_string<const Args&...> pattern, const Args&... arguments) {
  throw E(treadle::format(pattern, arguments...));
}

template <class E = InputError, class... Args>
void check(bool holds, fmt::format_string<const Args&...> pattern, const Args&... arguments) {
  if (!holds) fail<E>(pattern, arguments...);
}

/// An invariant of Treadle's own, which no input should be able to break.
inline void ensure(bool holds, const char* invariant) {
  if (!holds) fail<InternalError>("internal error: expected that {}", invariant);
}

/// Runs `body`. An error in the user's input or model gains `context()` as a prefix.
template <class Context, class Body>
auto with_context(Context context, Body body) {
  try {
    return body();
  } catch (const InputError& error) {
    fail<InputError>("{}: {}", context(), error.what());
  } catch (const UnsupportedError& error) {
    fail<UnsupportedError>("{}: {}", context(), error.what());
  } catch (const IndexError& error) {
    fail<IndexError>("{}: {}", context(), error.what());
  }
}

}  // namespace treadle
