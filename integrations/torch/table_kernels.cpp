// One boxed kernel serves every overload of every op in the table: plain, in place and with `out`.
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/native/Resize.h>
#include <ATen/ops/_linalg_check_errors.h>
#include <torch/library.h>

#include <ranges>

#include "adapter.hpp"

namespace treadle::adapter {
namespace {

using at::Tensor;
using c10::IValue;

/// Moves indices to the device, and turns masks into the coordinates of their true elements.
IValue usable_indices(const Tensor& indexed, const IValue& given, bool keep_lone_mask) {
  c10::List<std::optional<Tensor>> indices;
  for (const IValue& item : given.toListRef()) {
    if (item.isNone() || !item.toTensor().defined()) {
      indices.push_back(std::nullopt);
      continue;
    }
    const Tensor index = item.toTensor().to(kDevice);
    if (index.scalar_type() != c10::kBool && index.scalar_type() != c10::kByte) {
      indices.push_back(index);
      continue;
    }
    const auto first = static_cast<int64_t>(indices.size());
    TORCH_CHECK_INDEX(
        first + index.dim() <= indexed.dim() && indexed.sizes().slice(first, index.dim()) == index.sizes(),
        "The shape of the mask ", index.sizes(), " does not match the shape of the indexed tensor ",
        indexed.sizes());
    if (keep_lone_mask && given.toListRef().size() == 1) {
      indices.push_back(index.to(c10::kBool));
      break;
    }
    for (const Tensor& part : index.nonzero().unbind(1)) indices.push_back(part);
  }
  return indices;
}

class Kernel final : public c10::OperatorKernel {
 public:
  Kernel(const c10::FunctionSchema& schema, const std::string& op) {
    const bool has_tensors = std::ranges::any_of(schema.arguments(), [](const c10::Argument& x) {
      return !x.is_out() && x.type()->kind() == c10::TypeKind::TensorType;
    });
    for (const c10::Argument& argument : schema.arguments()) {
      if (argument.is_out()) {
        ++outs_;
        continue;
      }
      const std::string& name = argument.name();
      if (name == "indices" && argument.type()->kind() == c10::TypeKind::ListType) indices_ = names_.size();
      if (name == "check_errors") check_errors_ = names_.size();
      names_.push_back(name);
      // The schema of native_batch_norm does not say that it updates its statistics.
      const bool written = (argument.alias_info() != nullptr && argument.alias_info()->isWrite()) ||
                           (op == "native_batch_norm" && name.starts_with("running_"));
      // A factory's numbers decide its shape.
      uses_.push_back({written, has_tensors && argument.type()->str().starts_with("Scalar")});
    }
    if (outs_ > 0) names_.emplace_back("out_type");
    tells_layout_ = op == "_linalg_det" || op == "_linalg_slogdet";
    if (tells_layout_) names_.emplace_back("contiguous");
    gives_list_ =
        schema.returns().size() == 1 && schema.returns()[0].type()->kind() == c10::TypeKind::ListType;
    op_ = op;
  }

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet, torch::jit::Stack* stack) {
    std::call_once(made_, [&] { function_.emplace(op_, names_); });
    try {
      run(op.schema(), *stack);
    } catch (const UnsupportedError&) {
      if (!may_use_cpu()) rethrow_for_torch();
      run_on_cpu(op, stack);
    } catch (const Error&) {
      rethrow_for_torch();
    }
  }

 private:
  struct Use {
    bool written;
    bool is_number;
  };

  void add(aten::Inputs& inputs, const IValue& value, Use use) const {
    if (value.isTensor() && value.toTensor().defined())
      return add_tensor(inputs, value.toTensor(), use.written);
    if (value.isInt()) return use.is_number ? inputs.number(value.toInt()) : inputs.integer(value.toInt());
    if (value.isDouble()) return inputs.number(value.toDouble());
    if (value.isBool()) return inputs.number(value.toBool());
    if (value.isString()) return inputs.text(value.toStringView());
    if (value.isComplexDouble()) return add_complex(inputs, value.toComplexDouble());
    if (value.isGenerator()) inputs.seed = [&value] { return draw(value.toGenerator()); };
    if (!value.isList()) return inputs.none();
    inputs.list(value.toListRef().size());
    for (const IValue& item : value.toListRef()) add(inputs, item, use);
  }

  void run(const c10::FunctionSchema& schema, torch::jit::Stack& stack) const {
    const auto arguments = std::span(stack).last(uses_.size() + outs_);
    const std::span outs = arguments.last(outs_);
    if (indices_)
      arguments[*indices_] = usable_indices(arguments[0].toTensor(), arguments[*indices_],
                                            op_.contains("put") && arguments[2].toTensor().numel() == 1);
    // PyTorch leaves lazy conjugation and negation to the kernels of products and solvers.
    for (const auto& [value, use] : std::views::zip(arguments, uses_)) {
      if (!value.isTensor() || !(value.toTensor().is_conj() || value.toTensor().is_neg())) continue;
      if (use.written)
        throw UnsupportedError("aten::" + op_ + " cannot write to a conjugated or negated view");
      value = value.toTensor().resolve_conj().resolve_neg();
    }
    const bool checks = check_errors_ && std::exchange(arguments[*check_errors_], false).toBool();
    thread_local aten::Inputs inputs;
    inputs.begin(default_float());
    inputs.seed = [] { return draw(default_generator()); };
    for (std::size_t i = 0; i < uses_.size(); ++i) add(inputs, arguments[i], uses_[i]);
    if (outs_ > 0) inputs.integer(static_cast<int>(outs[0].toTensor().scalar_type()));
    if (tells_layout_) inputs.number(arguments[0].toTensor().is_contiguous());

    c10::SmallVector<IValue, 3> results;
    for (const aten::Output& output : function_->call(runtime(), inputs))
      results.emplace_back(make_tensor(output, adopt(output.block), allocator()));
    if (checks) at::_linalg_check_errors(results.back().toTensor(), op_, arguments[0].toTensor().dim() == 2);
    if (gives_list_)
      results = {std::ranges::to<std::vector>(
          results | std::views::transform([](const IValue& x) { return x.toTensor(); }))};
    if (results.empty()) results.push_back(arguments[0]);
    for (std::size_t i = 0; i < outs_; ++i) {
      const Tensor& out = outs[i].toTensor();
      const Tensor& result = results[i].toTensor();
      if (!result.defined()) continue;
      TORCH_CHECK(out.device() == kDevice, "Expected out tensor to have device ", kDevice, ", but got ",
                  out.device(), " instead");
      TORCH_CHECK(c10::canCast(result.scalar_type(), out.scalar_type()), "result type ", result.scalar_type(),
                  " can't be cast to the desired output type ", out.scalar_type());
      at::native::resize_output(out, result.sizes());
      results[i] = out.copy_(result);
    }
    torch::jit::drop(stack, arguments.size());
    for (std::size_t i = 0; i < schema.returns().size(); ++i)
      stack.push_back(gives_list_ || schema.returns()[i].type()->kind() == c10::TypeKind::TensorType
                          ? std::move(results[i])
                          : IValue(0));
  }

  std::string op_;
  std::vector<std::string> names_;
  std::vector<Use> uses_;
  std::size_t outs_ = 0;
  bool tells_layout_ = false;
  bool gives_list_ = false;
  std::optional<std::size_t> indices_;
  std::optional<std::size_t> check_errors_;
  std::once_flag made_;
  std::optional<aten::Function> function_;
};

void missing(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  TORCH_CHECK_NOT_IMPLEMENTED(may_use_cpu(), op.operator_name(), " is not supported on the ",
                              c10::get_privateuse1_backend(), " device (", runtime().device().driver,
                              " driver). Set TREADLE_CPU_FALLBACK=1 to run it on the CPU.");
  run_on_cpu(op, stack);
}

/// Rows that no op of PyTorch's names. The Python package calls them.
// clang-format off
constexpr std::array kOwnOps{
    "treadle::align_regions(Tensor image, Tensor regions, float scale, int[] bins, int ratio, bool centred, int most) -> Tensor",
    "treadle::align_regions_backward(Tensor gradient, int[] shape, Tensor regions, float scale, int[] bins, int ratio, "
        "bool centred, int most) -> Tensor",
    "treadle::ctc(Tensor scores, Tensor targets, Tensor lengths, int longest, int blank) -> (Tensor, Tensor)",
    "treadle::ctc_backward(Tensor scores, Tensor targets, Tensor lengths, int longest, int blank, Tensor gradient, "
        "Tensor losses, Tensor forwards, bool zero_infinity) -> Tensor",
    "treadle::deform(Tensor input, Tensor weight, Tensor offset, Tensor mask, Tensor bias, int stride_h, int stride_w, "
        "int pad_h, int pad_w, int dilation_h, int dilation_w, int groups, int offset_groups, bool use_mask) -> Tensor",
    "treadle::find_runs(Tensor self, int dim, bool sort) -> (Tensor, Tensor, Tensor)",
    "treadle::measure_runs(Tensor order, Tensor starts, int count, bool inverse, bool counts) -> (Tensor, Tensor, Tensor)",
    "treadle::sampled_product(Tensor rows, Tensor columns, Tensor a, Tensor b) -> Tensor",
    "treadle::sparse_product(Tensor rows, Tensor columns, Tensor values, Tensor dense, int height, bool compressed) -> Tensor",
    "treadle::suppress_once(Tensor boxes, Tensor staying, float threshold) -> Tensor"};
// clang-format on

/// Overriding a composite would lose the gradient that PyTorch derives from it, unless it has a formula too.
/// An overload that needs scales means more than its row does.
bool can_take(const c10::OperatorHandle& op) {
  return op.hasSchema() &&
         (!op.hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd) ||
          op.hasKernelForDispatchKey(c10::DispatchKey::Autograd)) &&
         !op.schema().argumentIndexWithName("q_descale") &&
         std::ranges::none_of(op.schema().arguments(), [](const c10::Argument& x) {
           return x.is_out() && x.type()->kind() != c10::TypeKind::TensorType;
         });
}

}  // namespace

void register_table_kernels() {
  constexpr std::string_view kPrefix = "aten::";
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  auto& library =
      *new torch::Library(torch::Library::IMPL, "aten", c10::DispatchKey::PrivateUse1, __FILE__, __LINE__);
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    if (!name.name.starts_with(kPrefix)) continue;
    const std::string op = name.name.substr(kPrefix.size());
    const bool has_row = aten::Function::supports(op, true) ||
                         (op.ends_with('_') && aten::Function::supports(op.substr(0, op.size() - 1), true));
    const auto handle = dispatcher.findOp(name);
    if (!has_row || !can_take(*handle)) continue;
    library.impl(c10::toString(name).c_str(),
                 torch::CppFunction::makeFromBoxedFunctor(std::make_unique<Kernel>(handle->schema(), op)));
  }
  auto& own = *new torch::Library(torch::Library::FRAGMENT, "treadle", std::nullopt, __FILE__, __LINE__);
  for (const char* text : kOwnOps) {
    const c10::FunctionSchema schema = torch::schema(text);
    own.def(text).impl(
        schema.name().c_str(),
        torch::dispatch(c10::DispatchKey::PrivateUse1, torch::CppFunction::makeFromBoxedFunctor(
                                                           std::make_unique<Kernel>(schema, schema.name()))));
  }
  auto& rest =
      *new torch::Library(torch::Library::IMPL, "_", c10::DispatchKey::PrivateUse1, __FILE__, __LINE__);
  rest.fallback(torch::CppFunction::makeFromBoxedFunction<missing>());
}

}  // namespace treadle::adapter
