// Tensors to and from Python's arrays, by DLPack.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <treadle/treadle.hpp>
#include <variant>

namespace treadle::python {

using Array = nanobind::ndarray<nanobind::ro, nanobind::c_contig>;
using Arrays = std::map<std::string, std::variant<Tensor, Array>>;

/// The tensor refers to the array. NumPy cannot export bfloat16, so the package passes its bits as uint16,
/// for where that is `wanted`.
Tensor to_tensor(const std::string& name, const Array& array, std::optional<DType> wanted);
/// The tensors refer to the arrays.
Tensors to_tensors(const Model& model, const Arrays& arrays);
/// A NumPy array, or the tensor itself if it is on a device.
nanobind::object to_array(const Tensor& tensor);
nanobind::object numpy_dtype(DType dtype);
void bind_tensor(nanobind::module_& m);
void bind_kernel(nanobind::module_& m);

}  // namespace treadle::python
