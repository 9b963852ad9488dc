#pragma once

#include "ops/ops.hpp"

namespace treadle::solvers {

/// The recurrence of connectionist temporal classification, on logarithms of shape [steps, batch, states]. To
/// each score after the first step it adds the chance of all paths that lead there: from the same state, from
/// the one before, and from two before where `skips`, [batch, states], is true. Scores are float32 or
/// float64.
graph::Value sum_paths(graph::Value scores, graph::Value skips);

}  // namespace treadle::solvers
