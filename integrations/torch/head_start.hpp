#pragma once

#include "adapter.hpp"

namespace treadle::adapter {

/// Guesses a graph's next call from its last: the same weights and numbers, and other tensors laid out alike.
/// It keeps no tensor alive.
class HeadStart {
 public:
  using Tensors = std::vector<const at::TensorBase*>;

  /// `tensors` are those of `inputs`, each with whether it holds weights.
  HeadStart(aten::Inputs inputs, const std::vector<std::pair<const at::TensorBase*, bool>>& tensors);

  /// `fresh` are the tensors that are not weights.
  void start(const aten::Function& function, const Tensors& fresh) const;

 private:
  aten::Inputs inputs_;
  std::vector<std::pair<c10::weak_intrusive_ptr<c10::StorageImpl>, const void*>> weights_;
  std::vector<std::int64_t> fresh_tokens_;
  /// In `inputs_.tensors`.
  std::vector<std::size_t> fresh_places_;
};

}  // namespace treadle::adapter
