#pragma once

#include "frontends/aten/call.hpp"

namespace treadle::aten {

/// How an op's dtype follows from the promoted dtype of its operands.
enum class Gives : std::uint8_t {
  Same,
  Float,  // Integers become floats.
  Truth,  // Bool, after numbers have been rounded to the operands' dtype.
  Bits,   // The same, and it is also what the op computes in.
};

/// The first `operands` arguments are promoted. `body` gets them, and as many further arguments as it takes,
/// in the dtype to compute in; None is no value.
Argument map_pointwise(Call& in, Gives gives, int operands, int taken,
                       const std::function<Value(const Values&)>& body);

template <class... Args>
Row pointwise(Gives gives, int operands, Value (*body)(Args...)) {
  return [=](Call& in) {
    return map_pointwise(in, gives, operands, sizeof...(Args), [&](const Values& x) {
      return [&]<std::size_t... I>(std::index_sequence<I...>) {
        return body(x[I]...);
      }(std::index_sequence_for<Args...>());
    });
  };
}

/// A function of real numbers, all of whose arguments are operands.
template <class... Args>
Row real(Value (*body)(Args...)) {
  return pointwise(Gives::Float, sizeof...(Args), body);
}

}  // namespace treadle::aten
