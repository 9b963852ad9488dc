#pragma once

#include <treadle/error.hpp>

#include "kernel/capabilities.hpp"
#include "kernel/ir.hpp"

namespace treadle::kernel {

/// Runs the passes below. An emitter can print the result one instruction at a time.
Kernel lower(Kernel kernel, const Capabilities& capabilities);
/// For a target that has flat memory, 64-bit numbers and no limits. An access of less than a word stays one,
/// and gives its bytes as `immediate`.
TREADLE_API Kernel lower_for_opencl(const Kernel& kernel);

/// Moves stores after the loads that follow them, which shader compilers do not dare, so that those overlap.
void sink_stores(Kernel& kernel);
/// Gives each buffer one element size, and makes each access one unconditional element of U32 words.
Kernel lower_memory(const Kernel& kernel, const Capabilities& capabilities, bool exact_widths = false);
/// Replaces the functions that targets lack, or define on a part of their domain.
Kernel lower_math(const Kernel& kernel, const Capabilities& capabilities);
/// Replaces each I64 by two U32.
Kernel lower_int64(const Kernel& kernel);
/// Binds a buffer that is past the binding limit in several pieces.
Kernel split_bindings(const Kernel& kernel, const Capabilities& capabilities);
/// Moves loads of constants before AwaitInputs, so that they overlap the last launch and each other.
void load_ahead(Kernel& kernel, const Capabilities& capabilities);

/// Spreads a grid of one axis, if it may be too long, over two.
Kernel fold_grid(const Kernel& kernel, const Capabilities& capabilities);
/// Drops the instructions and buffers that nothing uses.
void remove_dead(Kernel& kernel);

}  // namespace treadle::kernel
