// The only code that is built against PyTorch's ABI.
#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/TensorBase.h>

#include <map>
#include <treadle/aten.hpp>

namespace c10 {
class OperatorHandle;
struct IValue;
}  // namespace c10

namespace treadle::adapter {

inline const c10::Device kDevice(c10::DeviceType::PrivateUse1, 0);

/// Rethrows the current exception, with Treadle's errors as PyTorch's.
[[noreturn]] void rethrow_for_torch();

template <class Body>
auto for_torch(Body body) {
  try {
    return body();
  } catch (const Error&) {
    rethrow_for_torch();
  }
}

// device.cpp

/// Gives PyTorch the allocator, guard, hooks and profiler of the device.
void register_device(const std::string& driver);
/// That of the device, which opens at the first call.
aten::Runtime& runtime();
c10::Allocator* allocator();
/// Takes over a block of the device's.
c10::DataPtr adopt(aten::Block* block);
/// The block that holds a tensor, and the tensor's offset in it in elements.
std::pair<aten::Block*, std::int64_t> locate(const at::TensorBase& tensor);
void resize_storage(const c10::Storage& storage, std::size_t bytes);

// generator.cpp

const at::Generator& default_generator();
at::Generator new_generator();
/// Fresh random bits from one of the device's generators.
std::uint64_t draw(const at::Generator& generator);

// tensors.cpp

/// Adds a tensor of the device, or one of no dimensions on the CPU.
void add_tensor(aten::Inputs& inputs, const at::TensorBase& tensor, bool written, bool weights = false);
void add_complex(aten::Inputs& inputs, c10::complex<double> number, int scalar_type = -1);
/// A tensor over `data`, which `owner` allocated, or None.
at::TensorBase make_tensor(const aten::Output& output, c10::DataPtr data, c10::Allocator* owner);
int default_float();

// Each of these registers kernels for the device.

/// Allocation, views and copies.
void register_storage_kernels();
/// Each overload of each op in the table, and the error for all others.
void register_table_kernels();
/// PyTorch's own kernels of these ops for the CPU's tensors of `layout`: "", "Sparse" or "SparseCsr".
void borrow_kernels(const std::vector<std::string>& ops, const std::string& layout);
void register_autocast();
/// The collectives of torch.distributed.
void register_collectives();

// fallback.cpp

/// Whether TREADLE_CPU_FALLBACK is set.
bool may_use_cpu();
void run_on_cpu(const c10::OperatorHandle& op, std::vector<c10::IValue>* stack);
/// Warns the first time for each op.
void count_cpu_fallback(const std::string& op);
std::map<std::string, std::int64_t> cpu_fallbacks();

}  // namespace treadle::adapter
