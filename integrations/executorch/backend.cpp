// Each delegated part of a program is a .treadle file. Loading this library registers the backend.
#include <executorch/runtime/backend/interface.h>
#include <executorch/runtime/core/exec_aten/util/tensor_util.h>

#include <algorithm>
#include <cstring>
#include <treadle/treadle.hpp>

namespace {

namespace et = executorch::runtime;
using executorch::aten::SizesType;
using Foreign = executorch::aten::Tensor;

/// Copies between row-major elements and a tensor whose axes may lie in another order.
void exchange(std::span<std::byte> dense, const Foreign& tensor, bool to_tensor) {
  auto* const memory = static_cast<std::byte*>(tensor.mutable_data_ptr());
  const bool is_dense = std::ranges::is_sorted(tensor.dim_order());
  const std::size_t piece = is_dense ? dense.size() : tensor.element_size();
  for (std::size_t at = 0; at < dense.size(); at += piece) {
    std::size_t offset = 0;
    for (std::size_t rest = at / piece, axis = tensor.dim(); axis-- > 0; rest /= tensor.sizes()[axis])
      offset += rest % tensor.sizes()[axis] * tensor.strides()[axis] * piece;
    std::memcpy(to_tensor ? memory + offset : &dense[at], to_tensor ? &dense[at] : memory + offset, piece);
  }
}

treadle::Tensor to_input(const et::EValue& value, treadle::DType dtype) {
  if (value.isInt()) return {dtype, {value.toInt(), 0}};
  const Foreign& tensor = value.toTensor();
  treadle::Tensor view(dtype, {std::from_range, tensor.sizes()}, tensor.mutable_data_ptr());
  if (view.bytes().size() != tensor.nbytes()) throw treadle::InputError("an input has another dtype");
  if (std::ranges::is_sorted(tensor.dim_order())) return view;
  const treadle::Tensor dense(dtype, view.shape());
  exchange(dense.bytes(), tensor, false);
  return dense;
}

void set_output(et::EValue& value, const treadle::Tensor& result) {
  if (value.isInt()) {
    value = result.elements<std::int64_t>()[0];
    return;
  }
  const Foreign& tensor = value.toTensor();
  const std::vector<SizesType> sizes(std::from_range, result.shape());
  if (et::resize_tensor(tensor, {sizes.data(), sizes.size()}) != et::Error::Ok ||
      tensor.nbytes() != result.bytes().size())
    throw treadle::InputError("an output does not fit the memory that the program planned for it");
  exchange(result.bytes(), tensor, true);
}

/// ExecuTorch has codes for errors, and a log for their causes.
template <class Body>
et::Error guarded(Body body) noexcept {
  try {
    body();
    return et::Error::Ok;
  } catch (const std::exception& error) {
    ET_LOG(Error, "treadle: %s", error.what());
    if (dynamic_cast<const treadle::OutOfMemoryError*>(&error) != nullptr)
      return et::Error::MemoryAllocationFailed;
    if (dynamic_cast<const treadle::UnsupportedError*>(&error) != nullptr) return et::Error::NotSupported;
    const bool is_users = dynamic_cast<const treadle::InputError*>(&error) != nullptr ||
                          dynamic_cast<const treadle::IndexError*>(&error) != nullptr;
    return is_users ? et::Error::InvalidArgument : et::Error::Internal;
  }
}

class Backend final : public et::BackendInterface {
 public:
  bool is_available() const override { return true; }

  et::Result<et::DelegateHandle*> init(et::BackendInitContext& /*context*/, et::FreeableBuffer* processed,
                                       et::ArrayRef<et::CompileSpec> specs) const override {
    et::DelegateHandle* handle = nullptr;
    const et::Error error = guarded([&] {
      treadle::Options options;
      for (const auto& [key, value] : specs) {
        if (key == std::string_view("driver"))
          options.driver.assign(static_cast<char*>(value.buffer), value.nbytes);
      }
      const std::span bytes(static_cast<const std::byte*>(processed->data()), processed->size());
      handle = new treadle::Model(treadle::Model::parse(bytes, {}, options));
      processed->Free();
    });
    if (error != et::Error::Ok) return error;
    return handle;
  }

  et::Error execute(et::BackendExecutionContext& /*context*/, et::DelegateHandle* handle,
                    et::Span<et::EValue*> arguments) const override {
    return guarded([&] {
      const auto& model = *static_cast<treadle::Model*>(handle);
      if (arguments.size() != model.inputs().size() + model.outputs().size())
        throw treadle::InputError("the program passes another number of values than its model has");
      et::EValue** next = arguments.begin();
      treadle::Tensors inputs;
      for (const treadle::TensorInfo& input : model.inputs())
        inputs.emplace(input.name, to_input(**next++, input.dtype));
      const treadle::Tensors results = model.run(inputs);
      for (const treadle::TensorInfo& output : model.outputs()) set_output(**next++, results.at(output.name));
    });
  }

  void destroy(et::DelegateHandle* handle) const override { delete static_cast<treadle::Model*>(handle); }
};

Backend backend;
[[maybe_unused]] const et::Error kRegistered = et::register_backend({"TreadleBackend", &backend});

}  // namespace
