// The builder that Treadle's own schedules use, for `Kernel::build`. docs/kernels.md is its guide.
#pragma once

#include <treadle/kernel.hpp>

#include "custom/functions.hpp"
#include "kernel/collective.hpp"
#include "kernel/definition.hpp"
#include "kernel/tile/accumulator.hpp"
