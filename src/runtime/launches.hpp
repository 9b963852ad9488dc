// A plan's expressions at one set of sizes.
#pragma once

#include "runtime/resources.hpp"

namespace treadle::runtime {

bool all_hold(const std::vector<Sym>& conditions, const Sizes& sizes);

const plan::Variant& variant_for(const plan::Step& step, const Sizes& sizes);

/// All but the pipeline and the buffers. Offsets are from the start of the plan's buffers.
drivers::Dispatch unbound_dispatch(const plan::Plan& plan, const plan::Launch& launch, const Sizes& sizes,
                                   const kernel::Capabilities& capabilities);

/// The contents of a status buffer.
using Status = std::array<std::uint32_t, plan::kFaultKinds>;

/// Throws the error for a status that is not clear. `sources` gives the ops behind a step's number.
[[noreturn]] void raise_fault(const Status& status,
                              const std::function<std::vector<std::string>(std::uint32_t)>& sources);

}  // namespace treadle::runtime
