#pragma once

#include "runtime/executable.hpp"

namespace treadle::runtime {

/// Takes a plan of fixed sizes whose steps offer several variants, and finds the fastest for each listing.
/// A variant is timed only if, on the data that `inputs` bring it, it gives the result of the first.
/// Progress goes to standard error.
std::map<std::string, std::size_t> tune(Executable& executable, drivers::Device& device,
                                        const std::vector<Tensor>& inputs);

}  // namespace treadle::runtime
