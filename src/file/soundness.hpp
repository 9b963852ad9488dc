// A file whose checksums hold may still come from a faulty writer. These throw an InputError for one whose
// parts do not fit together.
#pragma once

#include "file/contents.hpp"

namespace treadle::file {

void expect(bool holds, const char* what);

/// Before it becomes a node.
void check_operation(const graph::Operation& x);
/// All but the plans.
void check_contents(const Contents& contents);
void check_plan(const plan::Plan& plan, const Program& program, const Contents& contents);

}  // namespace treadle::file
