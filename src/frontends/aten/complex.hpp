// Complex numbers, as pairs of real tensors.
#pragma once

#include "frontends/aten/call.hpp"
#include "ops/complex.hpp"

namespace treadle::aten {

/// A result in the dtype that it was computed for.
Argument joined(const ops::Complex& z, DType dtype);
Argument joined(Value x, DType dtype);
/// In the dtype that `dtype` is computed in.
ops::Complex operand(const Call& in, Key key, DType dtype);

/// The first `operands` arguments decide the dtype. `body` takes any number of the first arguments.
template <class Result, class... Args>
Row arithmetic(int operands, Result (*body)(Args...)) {
  return [=](Call& in) {
    std::vector<Argument> given;
    for (int i = 0; i < operands; ++i) given.push_back(in.argument(i));
    const DType dtype = in.floating(in.promoted(given));
    Argument result = [&]<int... I>(std::integer_sequence<int, I...>) {
      return joined(body(operand(in, I, dtype)...), dtype);
    }(std::make_integer_sequence<int, sizeof...(Args)>());
    for (int i = operands - 1; i >= 0; --i) {
      if (given[i].tensor && given[i].tensor->shape == result.tensor->shape) in.follow(given[i]);
    }
    return result;
  };
}

/// The rows that stand in for the real ones, where a call is complex.
Table complex_arithmetic_table();

}  // namespace treadle::aten
