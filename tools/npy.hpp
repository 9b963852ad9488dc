// NumPy's .npy files, and the .npz archives that hold several.
#pragma once

#include <treadle/treadle.hpp>

namespace treadle::tool {

/// An .npy file gives one tensor, whose name is empty.
Tensors read_arrays(const std::filesystem::path& path);

/// Writes an .npy or an .npz file, by the path's extension. A failure leaves an existing file as it was.
void write_arrays(const std::filesystem::path& path, const Tensors& tensors);

}  // namespace treadle::tool
