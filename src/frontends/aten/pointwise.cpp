#include "frontends/aten/pointwise.hpp"

namespace treadle::aten {

Argument map_pointwise(Call& in, Gives gives, int operands, int taken,
                       const std::function<Value(const Values&)>& body) {
  std::vector<Argument> promoted;
  for (int i = 0; i < operands; ++i) promoted.push_back(in.argument(i));
  const DType common = gives == Gives::Float ? in.floating(in.promoted(promoted)) : in.promoted(promoted);
  const DType wide = gives == Gives::Bits || is_short(common) ? common
                     : common == DType::Bool                  ? DType::I32
                                                              : computed_as(common);
  Values values;
  for (int i = 0; i < taken; ++i) {
    const bool rounded = i < operands && (gives == Gives::Truth || in.argument(i).tensor);
    values.push_back(in.has(i) ? ops::cast(in.as(i, rounded ? common : wide), wide) : Value());
  }
  const Value result = body(values);
  for (int i = taken - 1; i >= 0; --i) {
    if (values[i] && values[i]->shape == result->shape) in.follow(in.argument(i));
  }
  return gives == Gives::Truth ? result : ops::narrow(result, common);
}

}  // namespace treadle::aten
