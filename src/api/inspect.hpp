#pragma once

#include <treadle/treadle.hpp>

#include "compile/compile.hpp"

namespace treadle {

/// Takes each of the named features out of `capabilities`, or out of the result.
CompileOptions without(const std::vector<std::string>& features, kernel::Capabilities& capabilities);

Inspection inspect(const plan::Plan& plan, const kernel::Capabilities& capabilities);

}  // namespace treadle
