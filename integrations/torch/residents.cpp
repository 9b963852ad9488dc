// A tensor's version misses writes through `.data`. So a resident storage is made copy-on-write, with no
// other owner: any write then takes the mark off, and copies nothing. Memory that PyTorch shares is hashed
// instead.
#include <ATen/EmptyTensor.h>
#include <c10/core/impl/COW.h>

#include "compiled.hpp"

namespace treadle::adapter {
namespace {

namespace cow = c10::impl::cow;

struct Copy {
  BlockPtr block;
  std::string fingerprint;
};

struct Resident {
  c10::weak_intrusive_ptr<c10::StorageImpl> storage;
  const void* mark = nullptr;
  std::map<std::tuple<aten::Runtime*, const void*, std::size_t>, Copy> copies{};
};

}  // namespace

std::span<const std::byte> span_of(const at::TensorBase& tensor) {
  return {static_cast<const std::byte*>(tensor.const_data_ptr()),
          at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.element_size())};
}

BlockPtr hold(aten::Runtime& runtime, aten::Block* block) {
  return {block, [&runtime](aten::Block* held) {
            if (held != nullptr) runtime.release(held);
          }};
}

BlockPtr uploaded(aten::Runtime& runtime, const at::TensorBase& tensor) {
  const BlockPtr block = hold(runtime, runtime.allocate(std::ssize(span_of(tensor))));
  runtime.upload(*block, 0, span_of(tensor));
  return block;
}

BlockPtr resident(aten::Runtime& runtime, const at::TensorBase& tensor) {
  static std::mutex mutex;
  static auto& residents = *new std::map<c10::StorageImpl*, Resident>;
  const std::scoped_lock lock(mutex);
  c10::StorageImpl& storage = *tensor.storage().unsafeGetStorageImpl();
  if (!residents.contains(&storage))
    std::erase_if(residents, [](const auto& entry) { return entry.second.storage.expired(); });
  Resident& known =
      residents.try_emplace(&storage, Resident{tensor.storage().getWeakStorageImpl()}).first->second;
  // NumPy's views make a storage unresizable.
  const bool marked = cow::is_cow_data_ptr(storage.data_ptr());
  const bool watched = storage.resizable() && (marked || cow::has_simple_data_ptr(storage));
  if (watched && (!marked || known.mark != storage.data_ptr().get_context())) {
    known.copies.clear();
    cow::lazy_clone_storage(storage);
    known.mark = storage.data_ptr().get_context();
  }
  const std::span bytes = span_of(tensor);
  const std::string fingerprint = watched ? "" : aten::fingerprint(bytes);
  Copy& copy = known.copies[{&runtime, bytes.data(), bytes.size()}];
  if (!copy.block || copy.fingerprint != fingerprint) copy = {uploaded(runtime, tensor), fingerprint};
  return copy.block;
}

}  // namespace treadle::adapter
