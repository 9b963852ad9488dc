#include <ATen/EmptyTensor.h>
#include <ATen/ExpandUtils.h>
#include <ATen/SDPBackend.h>
#include <ATen/native/Resize.h>
#include <ATen/native/transformers/attention.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/is_set_to_native.h>
#include <ATen/ops/set_native.h>
#include <ATen/ops/unfold_native.h>
#include <ATen/ops/view_as_complex_native.h>
#include <ATen/ops/view_as_real_native.h>
#include <ATen/ops/view_native.h>
#include <torch/library.h>

#include "adapter.hpp"

namespace treadle::adapter {
namespace {

using at::IntArrayRef;
using at::Tensor;
using std::optional;

constexpr c10::DispatchKeySet kKeys(c10::DispatchKey::PrivateUse1);

c10::ScalarType checked(optional<c10::ScalarType> dtype, optional<c10::Device> device) {
  TORCH_CHECK(!device || device->index() <= 0, "there is no device ", *device, "; the only one is ", kDevice);
  return c10::dtype_or_default(dtype);
}

Tensor empty(IntArrayRef size, optional<c10::ScalarType> dtype, optional<c10::Layout>,
             optional<c10::Device> device, optional<bool>, optional<c10::MemoryFormat> format) {
  return at::detail::empty_generic(size, allocator(), kKeys, checked(dtype, device), format);
}

Tensor empty_strided(IntArrayRef size, IntArrayRef stride, optional<c10::ScalarType> dtype,
                     optional<c10::Layout>, optional<c10::Device> device, optional<bool>) {
  return at::detail::empty_strided_generic(size, stride, allocator(), kKeys, checked(dtype, device));
}

void grow_to_fit(const Tensor& x) {
  const std::size_t bytes =
      at::detail::computeStorageNbytes(x.sizes(), x.strides(), x.element_size(), x.storage_offset());
  if (bytes > x.storage().nbytes()) resize_storage(x.storage(), bytes);
}

const Tensor& resize(const Tensor& x, IntArrayRef size, optional<c10::MemoryFormat> format) {
  at::detail::check_size_nonnegative(size);
  if (x.sizes() != size) x.unsafeGetTensorImpl()->set_sizes_contiguous(size);
  if (format) x.unsafeGetTensorImpl()->empty_tensor_restride(*format);
  grow_to_fit(x);
  return x;  // NOLINT(bugprone-return-const-ref-from-parameter): the signature is PyTorch's.
}

Tensor& set_storage(Tensor& x, c10::Storage storage, int64_t offset, IntArrayRef size, IntArrayRef stride) {
  at::native::checkSetStorage(x, std::move(storage), offset, size, stride, false);
  x.unsafeGetTensorImpl()->set_storage_offset(offset);
  if (stride.empty()) {
    x.unsafeGetTensorImpl()->set_sizes_contiguous(size);
  } else {
    x.unsafeGetTensorImpl()->set_sizes_and_strides(size, stride);
  }
  grow_to_fit(x);
  return x;
}

Tensor& set_empty(Tensor& x) {
  return set_storage(x, empty({0}, x.scalar_type(), {}, {}, {}, {}).storage(), 0, {0}, {});
}

/// The same memory with no lazy negation or conjugation, and as integers if kernels lack its dtype.
Tensor raw(const Tensor& x, bool as_integers) {
  if (!as_integers && !x.is_neg() && !x.is_conj()) return x;
  const auto dtype = !as_integers            ? x.scalar_type()
                     : x.element_size() == 8 ? c10::kLong
                     : x.element_size() == 4 ? c10::kInt
                     : x.element_size() == 1 ? c10::kByte
                                             : x.scalar_type();
  Tensor plain = at::detail::make_tensor<c10::TensorImpl>(c10::Storage(x.storage()), kKeys,
                                                          c10::scalarTypeToTypeMeta(dtype));
  plain.unsafeGetTensorImpl()->set_sizes_and_strides(x.sizes(), x.strides(), x.storage_offset());
  return plain;
}

void copy_on_device(const Tensor& from, const Tensor& to) {
  static const auto* const copy = new aten::Function("copy_", {"self", "src"});
  const bool opaque = from.dtype() == to.dtype() && !aten::dtype_of(static_cast<int>(to.scalar_type()));
  thread_local aten::Inputs inputs;
  inputs.begin(default_float());
  add_tensor(inputs, raw(to, opaque), true);
  add_tensor(inputs, from.is_cpu() ? from : raw(from, opaque), false);
  copy->call(runtime(), inputs);
  if (!from.is_cpu() && from.is_neg() != to.is_neg()) raw(to, false).neg_();
  if (from.is_conj() != to.is_conj()) at::imag(raw(to, false)).neg_();
}

/// Whether a tensor of the device is one run of bytes that a transfer can take.
bool is_one_run(const Tensor& x) {
  return x.is_non_overlapping_and_dense() && locate(x).second * x.element_size() % 4 == 0;
}

/// A tensor on the CPU whose bytes are laid out as those of `x`: `host`, if that is one.
Tensor twin_of(const Tensor& x, const Tensor& host) {
  if (host.is_cpu() && host.dtype() == x.dtype() && host.sizes() == x.sizes() &&
      host.strides() == x.strides() && host.is_neg() == x.is_neg() && host.is_conj() == x.is_conj())
    return host;
  const Tensor twin = at::detail::empty_strided_cpu(x.sizes(), x.strides(), x.scalar_type());
  twin._set_neg(x.is_neg());
  twin._set_conj(x.is_conj());
  return twin;
}

void upload(const Tensor& from, const Tensor& to) {
  const bool ends_on_word = to.nbytes() % 4 == 0 || (to.storage_offset() + to.numel()) * to.element_size() ==
                                                        static_cast<int64_t>(to.storage().nbytes());
  if (!is_one_run(to) || !ends_on_word) {
    const Tensor whole = empty(to.sizes(), to.scalar_type(), {}, {}, {}, {});
    upload(from, whole);
    return copy_on_device(whole, to);
  }
  const Tensor twin = twin_of(to, from);
  if (!twin.is_same(from)) twin.copy_(from);
  const auto [block, offset] = locate(to);
  runtime().upload(*block, offset * to.element_size(),
                   {static_cast<const std::byte*>(twin.const_data_ptr()), twin.nbytes()});
}

void download(const Tensor& from, const Tensor& to) {
  if (!is_one_run(from)) {
    const Tensor whole = empty(from.sizes(), from.scalar_type(), {}, {}, {}, {});
    copy_on_device(from, whole);
    return download(whole, to);
  }
  const Tensor twin = twin_of(from, to);
  const auto [block, offset] = locate(from);
  runtime().download(*block, offset * from.element_size(),
                     {static_cast<std::byte*>(twin.mutable_data_ptr()), twin.nbytes()});
  if (!twin.is_same(to)) to.copy_(twin);
}

Tensor copy_from(const Tensor& from, const Tensor& to, bool) {
  TORCH_CHECK(at::is_expandable_to(from.sizes(), to.sizes()), "cannot copy shape ", from.sizes(),
              " to shape ", to.sizes());
  if (to.numel() == 0) return to;
  // A number needs no transfer, and so no wait.
  const bool is_number = from.is_cpu() && from.dim() == 0 && !from.is_neg() && !to.is_neg() &&
                         aten::dtype_of(static_cast<int>(from.scalar_type())) &&
                         aten::dtype_of(static_cast<int>(to.scalar_type())) &&
                         to.scalar_type() != c10::kDouble;
  for_torch([&] {
    (!to.is_privateuseone()                 ? download
     : from.is_privateuseone() || is_number ? copy_on_device
                                            : upload)(from, to);
  });
  return to;
}

Tensor copy_and_resize(const Tensor& from, const Tensor& to) {
  return copy_from(from, to.resize_(from.sizes()), false);
}

c10::Scalar item(const Tensor& x) {
  return copy_from(x, at::detail::empty_cpu(x.sizes(), x.scalar_type()), false).item();
}

/// Without this, `Module.to` would make new parameters, and so untie those that are shared.
bool can_take_data(const Tensor& x, const Tensor& from) {
  const auto plain = [](const Tensor& t) {
    return t.layout() == c10::kStrided && !t.is_meta() && !t.is_nested() && !t.is_quantized();
  };
  return plain(x) && plain(from);
}

/// The fused op takes [batch, heads, length, width]. PyTorch spells out the rest.
int64_t choose_attention(const Tensor& query, const Tensor& key, const Tensor& value, const optional<Tensor>&,
                         double dropout, bool, optional<double>, bool grouped) {
  const auto fits = [&](const Tensor& x) {
    return x.dim() == 4 && x.sym_numel() > 0 && x.sym_size(0) == query.sym_size(0) &&
           (grouped ? query.sym_size(1) % x.sym_size(1) == 0 : query.sym_size(1) == x.sym_size(1));
  };
  const bool fused = query.dim() == 4 && fits(query) && fits(key) && fits(value) && dropout < 1 &&
                     at::globalContext().userEnabledOverrideableSDP();
  return static_cast<int64_t>(fused ? at::SDPBackend::overrideable : at::SDPBackend::math);
}

}  // namespace

void borrow_kernels(const std::vector<std::string>& ops, const std::string& layout) {
  struct Borrowed : c10::OperatorKernel {
    explicit Borrowed(c10::DispatchKey from) : key(from) {}
    void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet, torch::jit::Stack* stack) const {
      op.callBoxedForDispatchKey(key, *stack);
    }
    c10::DispatchKey key;
  };
  auto& library = *new torch::Library(torch::Library::IMPL, "aten",
                                      c10::parseDispatchKey(layout + "PrivateUse1"), __FILE__, __LINE__);
  for (const std::string& op : ops)
    library.impl(op.c_str(), torch::CppFunction::makeFromBoxedFunctor(
                                 std::make_unique<Borrowed>(c10::parseDispatchKey(layout + "CPU"))));
}

void register_storage_kernels() {
  auto& library =
      *new torch::Library(torch::Library::IMPL, "aten", c10::DispatchKey::PrivateUse1, __FILE__, __LINE__);
  library.impl("empty.memory_format", TORCH_FN(empty));
  library.impl("empty_strided", TORCH_FN(empty_strided));
  library.impl("resize_", TORCH_FN(resize));
  library.impl("set_", TORCH_FN(set_empty));
  library.impl("set_.source_Storage", static_cast<Tensor& (*)(Tensor&, c10::Storage)>(at::native::set_));
  library.impl("set_.source_Storage_storage_offset", TORCH_FN(set_storage));
  library.impl("set_.source_Tensor", TORCH_FN(at::native::set_tensor_));
  library.impl("is_set_to", TORCH_FN(at::native::is_set_to));
  library.impl("_has_compatible_shallow_copy_type", TORCH_FN(can_take_data));
  library.impl("record_stream", [](Tensor&, c10::Stream) {});
  library.impl("as_strided", TORCH_FN(at::native::as_strided_tensorimpl));
  library.impl("view", static_cast<Tensor (*)(const Tensor&, IntArrayRef)>(at::native::view));
  library.impl("_reshape_alias", TORCH_FN(at::native::_reshape_alias));
  library.impl("unfold", TORCH_FN(at::native::unfold));
  library.impl("view_as_real", TORCH_FN(at::native::view_as_real));
  library.impl("view_as_complex", TORCH_FN(at::native::view_as_complex));
  library.impl("_copy_from", TORCH_FN(copy_from));
  library.impl("_copy_from_and_resize", TORCH_FN(copy_and_resize));
  library.impl("_local_scalar_dense", TORCH_FN(item));
  library.impl("_fused_sdp_choice", TORCH_FN(choose_attention));
  at::native::_fused_sdp_choice_stub.set_privateuse1_dispatch_ptr(choose_attention);
  // Copies resolve these flags themselves. PyTorch would first clone the tensor, which is a copy again.
  for (const auto key : {c10::DispatchKey::Conjugate, c10::DispatchKey::Negative}) {
    auto& lazy = *new torch::Library(torch::Library::IMPL, "aten", key, __FILE__, __LINE__);
    for (const char* name : {"_copy_from", "_copy_from_and_resize"})
      lazy.impl(name, torch::CppFunction::makeFallthrough());
  }
}

}  // namespace treadle::adapter
