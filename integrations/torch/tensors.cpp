// PyTorch's tensors and errors as Treadle's, and back.
#include <ATen/EmptyTensor.h>
#include <ATen/core/Tensor.h>
#include <c10/core/DefaultDtype.h>

#include "adapter.hpp"

namespace treadle::adapter {

void rethrow_for_torch() {
  try {
    throw;
  } catch (const UnsupportedError& error) {
    C10_THROW_ERROR(NotImplementedError, error.what());
  } catch (const IndexError& error) {
    C10_THROW_ERROR(IndexError, error.what());
  } catch (const OutOfMemoryError& error) {
    C10_THROW_ERROR(OutOfMemoryError, error.what());
  } catch (const Error& error) {
    C10_THROW_ERROR(Error, error.what());
  }
}

int default_float() { return static_cast<int>(c10::get_default_dtype_as_scalartype()); }

void add_complex(aten::Inputs& inputs, c10::complex<double> number, int scalar_type) {
  inputs.complex();
  inputs.number(number.real(), scalar_type);
  inputs.number(number.imag(), scalar_type);
}

void add_tensor(aten::Inputs& inputs, const at::TensorBase& tensor, bool written, bool weights) {
  const auto type = static_cast<int>(c10::toRealValueType(tensor.scalar_type()));
  if (tensor.is_privateuseone()) {
    const auto [block, offset] = locate(tensor);
    if (!tensor.is_complex())
      return inputs.tensor(block, type, offset, tensor.sizes(), tensor.strides(), written, weights);
    c10::DimVector strides(tensor.strides());
    for (int64_t& stride : strides) stride *= 2;
    inputs.complex();
    for (const int part : {0, 1})
      inputs.tensor(block, type, 2 * offset + part, tensor.sizes(), strides, written, weights);
    return;
  }
  TORCH_CHECK(tensor.is_cpu() && tensor.dim() == 0 && !written,
              "Expected all tensors to be on the same device, but found at least two devices, ", kDevice,
              " and ", tensor.device(), "!");
  const c10::Scalar value = at::Tensor(tensor).item();
  const int declared = tensor.unsafeGetTensorImpl()->is_wrapped_number() ? -1 : type;
  if (value.isComplex()) return add_complex(inputs, value.toComplexDouble(), declared);
  inputs.number(value.isFloatingPoint() ? aten::Number(value.toDouble())
                : value.isBoolean()     ? aten::Number(value.toBool())
                                        : aten::Number(value.toLong()),
                declared);
}

at::TensorBase make_tensor(const aten::Output& output, c10::DataPtr data, c10::Allocator* owner) {
  if (output.scalar_type < 0) return {};
  const caffe2::TypeMeta dtype = c10::scalarTypeToTypeMeta(static_cast<c10::ScalarType>(output.scalar_type));
  const c10::DispatchKey key = c10::computeDispatchKey(dtype.toScalarType(), c10::kStrided, data.device());
  c10::Storage storage(c10::Storage::use_byte_size_t(),
                       c10::multiply_integers(output.sizes) * dtype.itemsize(), std::move(data), owner, true);
  at::TensorBase tensor = at::detail::make_tensor_base<c10::TensorImpl>(std::move(storage), key, dtype);
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(c10::IntArrayRef(output.sizes),
                                                      c10::IntArrayRef(output.strides));
  return tensor;
}

}  // namespace treadle::adapter
