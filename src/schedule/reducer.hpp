#pragma once

#include "graph/primitives.hpp"
#include "kernel/math.hpp"
#include "kernel/value.hpp"

namespace treadle::schedule {

/// The arithmetic of one Reduce, Scan or Scatter. Its state is a value and, for an arg-reduction, that
/// value's position. The states of several rows follow each other in one list.
class Reducer {
 public:
  using Values = kernel::Values;

  explicit Reducer(graph::Value node) : reduction_(node->reduction), dtype_(node->inputs[0]->dtype) {}

  std::size_t width() const { return graph::is_arg(reduction_) ? 2 : 1; }
  Scalar identity() const { return graph::identity_of(reduction_, dtype_); }

  /// The state of no elements, which loses every tie.
  Values start(kernel::Builder& b, int rows) const {
    Values state;
    for (int row = 0; row < rows; ++row) {
      state.push_back(b.constant(identity()));
      if (width() == 2) state.push_back(b.u32(takes_last() ? 0 : -1));
    }
    return state;
  }

  Values combine(Values a, const Values& b) const {
    using enum graph::Reduction;
    for (std::size_t i = 0; i < a.size(); i += width()) {
      if (reduction_ == LogSumExp) {
        a[i] = kernel::math::log_add_exp(a[i], b[i]);
        continue;
      }
      if (width() == 1) {
        a[i] = kernel::call(reduction_ == Sum       ? Fn::Add
                            : reduction_ == Product ? Fn::Mul
                            : reduction_ == Min     ? Fn::Min
                                                    : Fn::Max,
                            {a[i], b[i]});
        continue;
      }
      kernel::Value better = reduction_ == ArgMin || reduction_ == LastArgMin ? b[i] < a[i] : a[i] < b[i];
      kernel::Value tied = a[i] == b[i];
      if (is_float(dtype_)) {
        better = ~is_nan(a[i]) & (better | is_nan(b[i]));
        tied = select(is_nan(a[i]) | is_nan(b[i]), is_nan(a[i]) & is_nan(b[i]), tied);
      }
      const kernel::Value wins = better | (tied & (takes_last() ? a[i + 1] < b[i + 1] : b[i + 1] < a[i + 1]));
      a[i] = select(wins, b[i], a[i]);
      a[i + 1] = select(wins, b[i + 1], a[i + 1]);
    }
    return a;
  }

  /// A value for each row.
  Values finish(const Values& state) const {
    if (width() == 1) return state;
    Values positions;
    for (std::size_t i = 1; i < state.size(); i += 2)
      positions.push_back(cast(bitcast(state[i], DType::I32), DType::I64));
    return positions;
  }

 private:
  bool takes_last() const { return reduction_ >= graph::Reduction::LastArgMin; }

  graph::Reduction reduction_;
  DType dtype_;
};

}  // namespace treadle::schedule
