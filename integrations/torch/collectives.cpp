// A collective on tensors of the device is the same collective on copies in the host's memory.
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "adapter.hpp"

namespace treadle::adapter {
namespace {

using at::Tensor;
using c10::IValue;

/// `value`, with what `change` makes of each tensor in it.
IValue with_tensors(const IValue& value, const std::function<Tensor(const Tensor&)>& change) {
  if (value.isTensor()) return change(value.toTensor());
  if (!value.isList()) return value;
  const c10::impl::GenericList items = value.toList().copy();
  for (std::size_t i = 0; i < items.size(); ++i) items.set(i, with_tensors(items.get(i), change));
  return items;
}

/// The tensors that a collective writes, and their copies.
class Staging {
 public:
  Tensor stage(const Tensor& x, bool written) {
    if (!x.defined() || !x.is_privateuseone()) return x;
    const Tensor copy = x.to(x.options().device(at::kCPU), false, false, at::MemoryFormat::Contiguous);
    if (written) pairs_.emplace_back(copy, x);
    return copy;
  }

  Tensor original(const Tensor& copy) const {
    const auto found =
        std::ranges::find_if(pairs_, [&](const auto& pair) { return pair.first.is_same(copy); });
    return found == pairs_.end() ? copy : found->second;
  }

  std::vector<Tensor> results() const {
    std::vector<Tensor> all;
    for (const auto& pair : pairs_) all.push_back(pair.second);
    return all;
  }

  /// The thread that waits and the backend's own may both come here.
  void copy_back() {
    std::call_once(copied_, [&] {
      const at::AutoDispatchBelowADInplaceOrView plain;
      for (const auto& [copy, x] : pairs_) x.copy_(copy);
    });
  }

 private:
  std::vector<std::pair<Tensor, Tensor>> pairs_;
  std::once_flag copied_;
};

class StagedWork final : public c10d::Work {
 public:
  StagedWork(c10::intrusive_ptr<Work> on_host, std::shared_ptr<Staging> staging)
      : on_host_(std::move(on_host)), staging_(std::move(staging)) {}

  bool wait(std::chrono::milliseconds timeout) override {
    if (!on_host_->wait(timeout)) return false;
    staging_->copy_back();
    return true;
  }

  bool isCompleted() override {
    if (!on_host_->isCompleted()) return false;
    if (isSuccess()) staging_->copy_back();
    return true;
  }

  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override {
    const auto finish = [staging = staging_](c10::ivalue::Future& done) {
      done.value();  // Throws what the collective did.
      staging->copy_back();
      return IValue(staging->results());
    };
    return on_host_->getFuture()->then(finish, c10::ListType::ofTensors());
  }

  std::vector<Tensor> result() override { return isCompleted() ? staging_->results() : on_host_->result(); }
  bool isSuccess() const override { return on_host_->isSuccess(); }
  std::exception_ptr exception() const override { return on_host_->exception(); }
  int sourceRank() const override { return on_host_->sourceRank(); }
  void abort() override { on_host_->abort(); }

 private:
  c10::intrusive_ptr<Work> on_host_;
  std::shared_ptr<Staging> staging_;
};

void on_host(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::FunctionSchema& schema = op.schema();
  const auto staging = std::make_shared<Staging>();
  const at::AutoDispatchBelowADInplaceOrView plain;
  const std::span arguments = std::span(*stack).last(schema.arguments().size());
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const std::string& name = schema.arguments()[i].name();
    const bool written = !name.starts_with("input") && schema.name() != "c10d::send";
    arguments[i] = with_tensors(arguments[i], [&](const Tensor& x) { return staging->stage(x, written); });
    if (name != "process_group") continue;
    // A group that was made for the device alone has its Gloo under the device's name.
    const auto group = arguments[i].toCustomClass<c10d::ProcessGroup>();
    if (!group->getDeviceTypes().empty() &&
        !std::ranges::contains(group->getDeviceTypes(), at::Device(at::kCPU)))
      group->setBackend(at::kCPU, c10d::ProcessGroup::GLOO, group->getBackend(kDevice.type()));
  }
  op.callBoxed(stack);
  for (IValue& result : std::span(*stack).last(schema.returns().size()))
    result = with_tensors(result, [&](const Tensor& x) { return staging->original(x); });
  const auto work = stack->back().toCustomClass<c10d::Work>();
  if (!work) return staging->copy_back();
  stack->back() = c10::intrusive_ptr<c10d::Work>(c10::make_intrusive<StagedWork>(work, staging));
}

struct NoWarnings final : c10::WarningHandler {
  void process(const c10::Warning&) override {}
};

}  // namespace

void register_collectives() {
  // PyTorch's kernels hand the tensors to a backend as they are, and it warns when they are replaced.
  NoWarnings handler;
  const c10::WarningUtils::WarningHandlerGuard quiet(&handler);
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  auto& library =
      *new torch::Library(torch::Library::IMPL, "c10d", c10::DispatchKey::PrivateUse1, __FILE__, __LINE__);
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    if (name.name.starts_with("c10d::") &&
        dispatcher.findOp(name)->hasKernelForDispatchKey(c10::DispatchKey::PrivateUse1))
      library.impl(c10::toString(name).c_str(), torch::CppFunction::makeFromBoxedFunction<on_host>());
  }
}

}  // namespace treadle::adapter
