#include <cstring>
#include <random>
#include <treadle/aten.hpp>
#include <treadle/op.hpp>

#include "base/check.hpp"

namespace treadle {
namespace {

using Extents = std::vector<int64_t>;

Extents dense_strides(const Extents& shape) {
  Extents strides(shape.size(), 1);
  for (auto axis = std::ssize(shape) - 1; axis > 0; --axis) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

/// `x` holds elements of `bytes` at `strides`, and the result holds them in row-major order.
Tensor in_row_major_order(const Tensor& x, const Extents& sizes, const Extents& strides, int64_t bytes) {
  const Extents dense = dense_strides(sizes);
  if (strides == dense) return x;
  Tensor result(x.dtype(), x.shape());
  for (int64_t i = 0; i * bytes < std::ssize(x.bytes()); ++i) {
    int64_t source = 0;
    for (std::size_t axis = 0; axis < sizes.size(); ++axis)
      source += i / dense[axis] % sizes[axis] * strides[axis];
    std::memcpy(&result.bytes()[i * bytes], &x.bytes()[source * bytes], bytes);
  }
  return result;
}

/// One call, with the device memory that it holds.
class Call {
 public:
  explicit Call(aten::Runtime& runtime) : runtime_(runtime) {
    inputs_.begin(aten::scalar_type_of(DType::F32));
  }
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call() {
    for (aten::Block* block : blocks_) runtime_.release(block);
  }

  void add(std::monostate) { inputs_.none(); }
  void add(bool flag) { inputs_.number(flag); }
  void add(int64_t integer) { inputs_.integer(integer); }
  void add(double number) { inputs_.number(number); }
  void add(const std::string& text) { inputs_.text(text); }

  void add(const Extents& integers) {
    inputs_.list(integers.size());
    for (const int64_t integer : integers) add(integer);
  }

  void add(const Tensor& x) {
    inputs_.tensor(upload(x), aten::scalar_type_of(x.dtype()), 0, x.shape(), dense_strides(x.shape()), false);
  }

  void add(const Op::Complex& z) {
    const Extents& shape = z.pairs.shape();
    check(is_float(z.pairs.dtype()) && !shape.empty() && shape.back() == 2,
          "complex numbers must be pairs of floats along the last axis");
    aten::Block* block = upload(z.pairs);
    const Extents strides = dense_strides(shape);
    inputs_.complex();
    for (const int part : {0, 1}) {
      inputs_.tensor(block, aten::scalar_type_of(z.pairs.dtype()), part,
                     std::span(shape).first(shape.size() - 1), strides, false);
    }
  }

  std::vector<Tensor> run(const aten::Function& function) {
    inputs_.seed = [] { return std::uint64_t{std::random_device()()}; };
    const std::vector<aten::Output> outputs = function.call(runtime_, inputs_);
    for (const aten::Output& output : outputs) {
      if (output.block != nullptr) blocks_.push_back(output.block);
    }
    std::vector<Tensor> results;
    for (const aten::Output& output : outputs) {
      if (output.scalar_type >= 0) results.push_back(download(output));
    }
    return results;
  }

 private:
  aten::Block* upload(const Tensor& x) {
    if (x.bytes().empty()) return nullptr;
    aten::Block* block = blocks_.emplace_back(runtime_.allocate(std::ssize(x.bytes())));
    runtime_.upload(*block, 0, x.bytes());
    return block;
  }

  Tensor download(const aten::Output& output) {
    const bool complex = aten::is_complex(output.scalar_type);
    Extents shape = output.sizes;
    if (complex) shape.push_back(2);
    const Tensor x(aten::dtype_of(output.scalar_type - (complex ? aten::kToComplex : 0)).value(), shape);
    if (output.block != nullptr) runtime_.download(*output.block, 0, x.bytes());
    return in_row_major_order(x, output.sizes, output.strides,
                              int64_t{size_of(x.dtype())} * (complex ? 2 : 1));
  }

  aten::Runtime& runtime_;
  aten::Inputs inputs_;
  std::vector<aten::Block*> blocks_;
};

}  // namespace

struct Op::State {
  aten::Function function;
  std::size_t arguments;
  aten::Runtime& runtime;
};

Op::Op(const std::string& name, const std::vector<std::string>& arguments, const std::string& driver) {
  check<UnsupportedError>(aten::Function::supports(name, true), "there is no op '{}'", name);
  state_ =
      std::make_shared<State>(aten::Function(name, arguments), arguments.size(), aten::Runtime::open(driver));
}

std::vector<Tensor> Op::operator()(const std::vector<Argument>& arguments) const {
  check(arguments.size() == state_->arguments, "expected {} arguments, not {}", state_->arguments,
        arguments.size());
  Call call(state_->runtime);
  for (const Argument& argument : arguments) std::visit([&](const auto& x) { call.add(x); }, argument);
  return call.run(state_->function);
}

}  // namespace treadle
