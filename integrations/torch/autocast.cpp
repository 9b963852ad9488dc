// The ops that autocast changes are those that it changes on CUDA.
#include <ATen/autocast_mode.h>

#include "adapter.hpp"

namespace treadle::adapter {
namespace {

using at::autocast::CastPolicy;
using c10::IValue;

constexpr c10::DeviceType kType = c10::DeviceType::PrivateUse1;

IValue cast(const IValue& value, c10::ScalarType to) {
  if (value.isTensor()) return at::autocast::cached_cast(to, value.toTensor(), kType);
  return value.isTensorList()
             ? IValue(at::autocast::cached_cast(to, at::TensorList(value.toTensorVector()), kType))
             : value;
}

template <CastPolicy Policy>
void with_policy(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::impl::ExcludeDispatchKeyGuard below(c10::DispatchKey::AutocastPrivateUse1);
  const auto arguments = std::span(*stack).last(op.schema().arguments().size());
  c10::ScalarType to = Policy == CastPolicy::fp32 ? c10::kFloat : at::autocast::get_autocast_dtype(kType);
  for (const IValue& value : arguments) {
    if (Policy == CastPolicy::promote && value.isTensor())
      to = at::autocast::prioritize(to, value.toTensor(), kType);
  }
  if (Policy != CastPolicy::fp32_set_opt_dtype) {
    for (IValue& value : arguments) value = cast(value, to);
  } else if (IValue& dtype = arguments[op.schema().argumentIndexWithName("dtype").value()];
             dtype.isNone() && at::autocast::is_eligible(arguments[0].toTensor(), kType)) {
    dtype = c10::kFloat;
  }
  op.callBoxed(stack);
}

}  // namespace

void register_autocast() {
  auto& rest = *new torch::Library(torch::Library::IMPL, "_", c10::DispatchKey::AutocastPrivateUse1, __FILE__,
                                   __LINE__);
  rest.fallback(torch::CppFunction::makeFallthrough());
  auto& library = *new torch::Library(torch::Library::IMPL, "aten", c10::DispatchKey::AutocastPrivateUse1,
                                      __FILE__, __LINE__);
  const auto add = [&](c10::BoxedKernel::BoxedKernelFunction* kernel,
                       std::initializer_list<const char*> names) {
    struct Boxed final : c10::OperatorKernel {
      explicit Boxed(c10::BoxedKernel::BoxedKernelFunction* given) : function(given) {}
      void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet, torch::jit::Stack* stack) const {
        function(op, stack);
      }
      c10::BoxedKernel::BoxedKernelFunction* function;
    };
    for (const char* name : names)
      library.impl(name, torch::CppFunction::makeFromBoxedFunctor(std::make_unique<Boxed>(kernel)));
  };
  // NOLINTBEGIN(bugprone-suspicious-missing-comma)
#define TREADLE_NAME(op, ...) #op __VA_OPT__("." #__VA_ARGS__),
  add(with_policy<CastPolicy::lower_precision_fp>, {AT_FORALL_LOWER_PRECISION_FP(TREADLE_NAME)});
  add(with_policy<CastPolicy::fp32>,
      {AT_FORALL_FP32(TREADLE_NAME) "norm.Scalar", "norm.ScalarOpt_dim", "binary_cross_entropy"});
  add(with_policy<CastPolicy::fp32_set_opt_dtype>, {AT_FORALL_FP32_SET_OPT_DTYPE(TREADLE_NAME)});
  add(with_policy<CastPolicy::promote>, {AT_FORALL_PROMOTE(TREADLE_NAME)});
#undef TREADLE_NAME
  // NOLINTEND(bugprone-suspicious-missing-comma)
}

}  // namespace treadle::adapter
