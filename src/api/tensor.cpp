#include <algorithm>
#include <treadle/treadle.hpp>

#include "base/check.hpp"
#include "base/shape.hpp"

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

}  // namespace treadle
