// A .treadle file that holds one custom kernel. A graph holds such a file in each of its Custom nodes.
#pragma once

#include <treadle/error.hpp>

#include "kernel/definition.hpp"

namespace treadle::file {

TREADLE_API Bytes encode_kernel(kernel::Definition definition);
TREADLE_API kernel::Definition decode_kernel(const Bytes& file);

}  // namespace treadle::file
