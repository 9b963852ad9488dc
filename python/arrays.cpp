#include "arrays.hpp"

#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <bit>

namespace treadle::python {
namespace {

namespace nb = nanobind;

constexpr std::array kDTypes{DType::Bool, DType::I8,  DType::U8,  DType::I16,  DType::U16, DType::I32,
                             DType::U32,  DType::I64, DType::F16, DType::BF16, DType::F32, DType::F64};

nb::dlpack::dtype to_dlpack(DType dtype) {
  using enum nb::dlpack::dtype_code;
  const auto code = dtype == DType::Bool   ? Bool
                    : dtype == DType::BF16 ? Bfloat
                    : is_unsigned(dtype)   ? UInt
                    : is_float(dtype)      ? Float
                                           : Int;
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
}

template <class Framework, class Owner>
nb::object exported(const Tensor& tensor, DType dtype, void* data, Owner owner, int kind, int ordinal) {
  const nb::capsule holder(new Owner(std::move(owner)),
                           [](void* held) noexcept { delete static_cast<Owner*>(held); });
  const std::vector<std::size_t> shape(tensor.shape().begin(), tensor.shape().end());
  return nb::ndarray<Framework>(data, shape.size(), shape.data(), holder, nullptr, to_dlpack(dtype), kind,
                                ordinal)
      .cast();
}

}  // namespace

Tensor to_tensor(const std::string& name, const Array& array, std::optional<DType> wanted) {
  const auto* found = std::ranges::find(kDTypes, array.dtype(), to_dlpack);
  if (found == kDTypes.end()) throw InputError("input '" + name + "' has a dtype that is not supported");
  const DType dtype = *found == DType::U16 && wanted == DType::BF16 ? DType::BF16 : *found;
  const std::vector<std::int64_t> shape(array.shape_ptr(), array.shape_ptr() + array.ndim());
  if (array.device_type() == nb::device::cuda::value)
    return Tensor::from_cuda(dtype, shape, array.device_id(), std::bit_cast<std::uintptr_t>(array.data()),
                             nullptr);
  if (array.device_type() != nb::device::cpu::value && array.device_type() != nb::device::cuda_host::value)
    throw InputError("input '" + name + "' is on another library's device, which is not CUDA's");
  return {dtype, shape, const_cast<void*>(array.data())};
}

Tensors to_tensors(const Model& model, const Arrays& arrays) {
  Tensors tensors;
  for (const auto& [name, given] : arrays) {
    const auto* array = std::get_if<Array>(&given);
    const auto declared = std::ranges::find(model.inputs(), name, &TensorInfo::name);
    const auto wanted = declared == model.inputs().end() ? std::nullopt : std::optional(declared->dtype);
    tensors.emplace(name, array != nullptr ? to_tensor(name, *array, wanted) : std::get<Tensor>(given));
  }
  return tensors;
}

nb::object to_array(const Tensor& tensor) {
  if (tensor.device() != nullptr) return nb::cast(tensor);
  const bool as_bits = tensor.dtype() == DType::BF16;
  const nb::object array = exported<nb::numpy>(tensor, as_bits ? DType::U16 : tensor.dtype(),
                                               tensor.bytes().data(), tensor, nb::device::cpu::value, 0);
  return as_bits ? array.attr("view")("bfloat16") : array;
}

nb::object numpy_dtype(DType dtype) { return nb::module_::import_("numpy").attr("dtype")(name_of(dtype)); }

void bind_tensor(nb::module_& m) {
  nb::class_<Tensor>(m, "Tensor")
      .def_prop_ro("dtype", [](const Tensor& tensor) { return numpy_dtype(tensor.dtype()); })
      .def_prop_ro("shape", &Tensor::shape)
      .def_prop_ro("device", &Tensor::device, nb::rv_policy::copy)
      .def("to_host", &Tensor::to_host, nb::call_guard<nb::gil_scoped_release>())
      .def("numpy", to_array)
      .def("exported", [](const Tensor& tensor, int ordinal) {
        if (tensor.device() == nullptr)
          return exported<nb::array_api>(tensor, tensor.dtype(), tensor.bytes().data(), tensor,
                                         nb::device::cpu::value, 0);
        const std::shared_ptr<void> lent = tensor.lend_to_cuda();
        return exported<nb::array_api>(tensor, tensor.dtype(), lent.get(), lent, nb::device::cuda::value,
                                       ordinal);
      });
  m.def("borrow", [](const Array& array) {
    return nb::ndarray<nb::array_api, nb::ro>(array).cast(nb::rv_policy::reference);
  });
}

}  // namespace treadle::python
