#include <algorithm>
#include <treadle/aten.hpp>

#include "base/check.hpp"
#include "runtime/resources.hpp"

namespace treadle {
namespace {

std::size_t bytes_of(DType dtype, const std::vector<int64_t>& shape) {
  check(std::ranges::all_of(shape, [](int64_t extent) { return extent >= 0; }),
        "shape {} has a negative size", shape_text(shape));
  return (product(Shape(shape.begin(), shape.end())) * size_of(dtype)).constant();
}

}  // namespace

Tensor::Tensor(DType dtype, std::vector<int64_t> shape) : Tensor(dtype, std::move(shape), nullptr) {
  auto* data = static_cast<std::byte*>(::operator new(size_, std::nothrow));
  check<OutOfMemoryError>(data != nullptr, "out of memory: the host cannot allocate {} bytes", size_);
  data_.reset(data, [](void* owned) { ::operator delete(owned); });
}

Tensor::Tensor(DType dtype, std::vector<int64_t> shape, void* data)
    : dtype_(dtype),
      shape_(std::move(shape)),
      size_(bytes_of(dtype, shape_)),
      data_(std::shared_ptr<void>(), static_cast<std::byte*>(data)) {}

Tensor::Tensor(DType dtype, std::vector<int64_t> shape, const Memory& memory)
    : Tensor(dtype, std::move(shape), nullptr) {
  memory_ = std::make_shared<Memory>(memory);
}

Tensor Tensor::from_cuda(DType dtype, std::vector<int64_t> shape, int ordinal, std::uintptr_t address,
                         std::shared_ptr<void> owner) {
  // It outlives every tensor, so a recording serves each one that comes at the same address.
  static const auto kForever = std::make_shared<int>();
  check(address % aten::Block::kAlignment == 0,
        "a CUDA tensor must start on a multiple of {} bytes; pass a copy of it", aten::Block::kAlignment);
  runtime::OpenDevice& open = runtime::open_device(format("cuda:{}", ordinal));
  const runtime::Place place{{kForever, open.device->address_space()}, static_cast<int64_t>(address)};
  open.device->wait_for_others();
  return {dtype, std::move(shape), Memory{open, place, std::move(owner)}};
}

std::shared_ptr<void> Tensor::lend_to_cuda() const {
  check(memory_ && memory_->device.adapter.info.driver == "cuda", "the tensor is not on a CUDA device");
  drivers::Device& device = *memory_->device.device;
  return {std::bit_cast<void*>(device.address_of(memory_->place.buffer.get()) + memory_->place.offset),
          [memory = memory_, &device](void*) {
            try {
              device.wait_for_others();
            } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the next run reports a lost device.
            }
          }};
}

const DeviceInfo* Tensor::device() const { return memory_ ? &memory_->device.adapter.info : nullptr; }

std::span<std::byte> Tensor::bytes() const {
  if (memory_) fail("the tensor is on {}; to_host gives its elements", device()->id);
  return {data_.get(), size_};
}

Tensor Tensor::to_host() const {
  if (!memory_) return *this;
  Tensor copy(dtype_, shape_);
  memory_->device.device->run({}, nullptr, std::array{memory_->place.transfer(copy.bytes())});
  return copy;
}

Tensor Tensor::to(const DeviceInfo& target) const {
  if (memory_ && device()->id == target.id) return *this;
  runtime::OpenDevice& open = runtime::open_device(target.id);
  const runtime::Place place{open.device->allocate(runtime::padded(static_cast<int64_t>(size_)))};
  const Tensor host = to_host();
  open.device->run(std::array{place.transfer(host.bytes())}, nullptr, {});
  return {dtype_, shape_, Memory{open, place}};
}

}  // namespace treadle
