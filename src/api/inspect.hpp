#pragma once

#include <treadle/treadle.hpp>

#include "compile/compile.hpp"

namespace treadle {

Inspection inspect(const plan::Plan& plan, const kernel::Capabilities& capabilities);

}  // namespace treadle
