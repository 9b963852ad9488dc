// Single ops, such as a sort, a transform or a solver, by their names in PyTorch. It needs no PyTorch.
#pragma once

#include <treadle/treadle.hpp>
#include <variant>

namespace treadle {

/// It keeps what it compiles, so use it for many calls. Any thread may call it.
class TREADLE_API Op {
 public:
  /// Pairs of a real and an imaginary part, along a last axis of 2. A complex result is such a tensor too.
  struct Complex {
    Tensor pairs;
  };
  /// The first kind is PyTorch's None.
  using Argument = std::variant<std::monostate, Tensor, Complex, bool, std::int64_t, double, std::string,
                                std::vector<std::int64_t>>;

  /// `name` is of an op in `torch.ops.aten`. `arguments` are the first names in its schema, in order, up to
  /// the last that is not to be None or false. `driver` is as `Options::driver`.
  Op(const std::string& name, const std::vector<std::string>& arguments, const std::string& driver = "");

  /// Takes tensors on the host and gives the results there, but for those that are None.
  std::vector<Tensor> operator()(const std::vector<Argument>& arguments) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace treadle
