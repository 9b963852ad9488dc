// The work that a group must do, whatever its schedule. The profiler divides it by the time.
#pragma once

#include "schedule/fusion.hpp"

namespace treadle::schedule {

/// Two for each multiplication in its products. A causal mask halves attention's.
Sym flops(const Group& group);
/// All of an operand, or of a table only what is gathered.
Sym bytes_read(const Group& group, graph::Value operand);

}  // namespace treadle::schedule
