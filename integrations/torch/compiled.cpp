#include "compiled.hpp"

#include <ATen/CPUGeneratorImpl.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/DeviceGuard.h>

#include <bit>
#include <deque>

namespace treadle::adapter {
namespace {

using at::TensorBase;

std::uint64_t draw_on_cpu() {
  auto& generator = *at::detail::getDefaultCPUGenerator().get<at::CPUGeneratorImpl>();
  const std::scoped_lock lock(generator.mutex_);
  return generator.random64();
}

void add_at(aten::Inputs& inputs, aten::Block* block, int64_t offset, const TensorBase& tensor,
            Compiled::Use use) {
  inputs.tensor(block, static_cast<int>(tensor.scalar_type()), offset, tensor.sizes(), tensor.strides(),
                use.written, use.weights);
}

aten::Runtime& runtime_for(c10::Device device, const std::string& driver) {
  if (device.is_privateuseone()) return runtime();
  TORCH_CHECK_NOT_IMPLEMENTED(device.is_cpu() || device.is_cuda(), "Treadle cannot take tensors of ", device);
  return for_torch([&] { return std::ref(aten::Runtime::open(device.is_cuda() ? device.str() : driver)); });
}

}  // namespace

Compiled::Compiled(const std::string& graph, std::vector<Use> uses, c10::Device device,
                   const std::string& driver)
    : function_(graph), uses_(std::move(uses)), device_(device), runtime_(runtime_for(device, driver)) {}

std::vector<TensorBase> Compiled::operator()(const std::vector<Input>& given) const {
  return for_torch([&] {
    return device_.is_cpu() ? on_cpu(given) : device_.is_cuda() ? on_cuda(given) : on_device(given);
  });
}

aten::Inputs Compiled::inputs_for(const std::vector<Input>& given, const AddTensor& add) const {
  aten::Inputs inputs;
  inputs.tokens.reserve(12 * given.size());
  inputs.begin(default_float());
  inputs.seed = draw_on_cpu;
  for (std::size_t i = 0; i < given.size(); ++i) {
    if (std::holds_alternative<const TensorBase*>(given[i])) {
      const TensorBase& tensor = *std::get<const TensorBase*>(given[i]);
      if (tensor.device() == device_) {
        add(inputs, tensor, uses_[i]);
      } else {
        add_tensor(inputs, tensor, uses_[i].written);
      }
    } else if (const auto* size = std::get_if<int64_t>(&std::get<aten::Number>(given[i]))) {
      inputs.integer(*size);
    } else {
      inputs.number(std::get<aten::Number>(given[i]));
    }
  }
  return inputs;
}

std::vector<TensorBase> Compiled::on_device(const std::vector<Input>& given) const {
  std::vector<std::pair<const TensorBase*, bool>> tensors;
  aten::Inputs inputs = inputs_for(given, [&](aten::Inputs& to, const TensorBase& x, Use use) {
    tensors.emplace_back(&x, use.weights);
    add_tensor(to, x, use.written, use.weights);
  });
  inputs.seed = [] { return draw(default_generator()); };
  auto unchanged = starts_early_ ? std::optional(inputs) : std::nullopt;
  std::vector<TensorBase> results;
  for (const aten::Output& output : function_.call(runtime_, inputs))
    results.push_back(make_tensor(output, adopt(output.block), allocator()));
  if (unchanged) head_start_ = std::make_shared<const HeadStart>(std::move(*unchanged), tensors);
  return results;
}

void Compiled::start_early(const HeadStart::Tensors& fresh) const {
  starts_early_ = true;
  if (const auto last = head_start_.load()) last->start(function_, fresh);
}

std::vector<TensorBase> Compiled::on_cuda(const std::vector<Input>& given) const {
  struct Allocation : aten::Block {
    c10::DataPtr data;
  };
  const c10::DeviceGuard current(device_);
  const c10::impl::DeviceGuardImplInterface& cuda = *c10::impl::getDeviceGuardImpl(c10::kCUDA);
  c10::Allocator* owner = c10::GetAllocator(c10::kCUDA);
  std::deque<Allocation> blocks;
  aten::Inputs inputs = inputs_for(given, [&](aten::Inputs& to, const TensorBase& x, Use use) {
    const auto address =
        std::bit_cast<std::uintptr_t>(use.written ? x.storage().mutable_data() : x.storage().data());
    const auto skipped = static_cast<int64_t>(address % aten::Block::kAlignment);
    add_at(to, &blocks.emplace_back(Allocation{{address - skipped}, {}}),
           skipped / x.element_size() + x.storage_offset(), x, use);
  });
  const aten::Foreign foreign{
      cuda.getStreamNativeHandle(cuda.getStream(device_)), [&](int64_t bytes) {
        c10::DataPtr data = owner->allocate(bytes);
        return &blocks.emplace_back(Allocation{{std::bit_cast<std::uintptr_t>(data.get())}, std::move(data)});
      }};
  std::vector<TensorBase> results;
  for (const aten::Output& output : function_.call(runtime_, inputs, &foreign))
    results.push_back(make_tensor(output,
                                  output.block != nullptr
                                      ? std::move(static_cast<Allocation*>(output.block)->data)
                                      : owner->allocate(0),
                                  owner));
  return results;
}

std::vector<TensorBase> Compiled::on_cpu(const std::vector<Input>& given) const {
  std::vector<BlockPtr> blocks;
  std::vector<std::pair<aten::Block*, TensorBase>> downloads;
  aten::Inputs inputs = inputs_for(given, [&](aten::Inputs& to, const TensorBase& x, Use use) {
    // PyTorch passes Python's floats as tensors, which must not need a device that has float64.
    if (x.dim() == 0 && !use.written) return add_tensor(to, x, false);
    aten::Block* block =
        blocks.emplace_back(use.weights && !use.written ? resident(runtime_, x) : uploaded(runtime_, x))
            .get();
    add_at(to, block, 0, x, use);
    if (use.written) downloads.emplace_back(block, x);
  });
  const std::vector<aten::Output> outputs = function_.call(runtime_, inputs);
  for (const aten::Output& output : outputs) blocks.push_back(hold(runtime_, output.block));
  std::vector<TensorBase> results;
  for (const aten::Output& output : outputs) {
    c10::Allocator* owner = c10::GetCPUAllocator();
    const std::size_t element =
        output.block != nullptr ? c10::elementSize(static_cast<c10::ScalarType>(output.scalar_type)) : 0;
    results.push_back(
        make_tensor(output, owner->allocate(c10::multiply_integers(output.sizes) * element), owner));
    if (output.block != nullptr) downloads.emplace_back(output.block, results.back());
  }
  for (const auto& [block, tensor] : downloads)
    runtime_.download(*block, 0,
                      {static_cast<std::byte*>(tensor.mutable_data_ptr()), span_of(tensor).size()});
  return results;
}

}  // namespace treadle::adapter
