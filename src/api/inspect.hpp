#pragma once

#include <treadle/treadle.hpp>

#include "compile/compile.hpp"

namespace treadle {

/// Adds its graph, groups and kernels.
void add_plan(Inspection& inspection, const plan::Plan& plan, const kernel::Capabilities& capabilities);
Inspection inspect(const plan::Plan& plan, const kernel::Capabilities& capabilities);

}  // namespace treadle
