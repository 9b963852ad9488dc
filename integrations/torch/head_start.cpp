#include "head_start.hpp"

#include <ranges>

namespace treadle::adapter {
namespace {

aten::Inputs inputs_of(const HeadStart::Tensors& tensors) {
  aten::Inputs inputs;
  inputs.begin(default_float());
  for (const at::TensorBase* x : tensors) add_tensor(inputs, *x, false);
  return inputs;
}

}  // namespace

HeadStart::HeadStart(aten::Inputs inputs, const std::vector<std::pair<const at::TensorBase*, bool>>& tensors)
    : inputs_(std::move(inputs)) {
  Tensors fresh;
  for (std::size_t place = 0; const auto& [x, weights] : tensors) {
    if (weights) {
      weights_.emplace_back(x->storage().getWeakStorageImpl(), x->storage().data());
    } else {
      fresh.push_back(x);
    }
    for (int part = 0; part < (x->is_complex() ? 2 : 1); ++part, ++place) {
      if (!weights) fresh_places_.push_back(place);
    }
  }
  fresh_tokens_ = inputs_of(fresh).tokens;
}

void HeadStart::start(const aten::Function& function, const Tensors& fresh) const {
  const aten::Inputs given = inputs_of(fresh);
  if (given.tokens != fresh_tokens_) return;
  std::vector<c10::intrusive_ptr<c10::StorageImpl>> held;
  held.reserve(weights_.size());
  for (const auto& [storage, address] : weights_) {
    if (!held.emplace_back(storage.lock()) || held.back()->data() != address) return;
  }
  aten::Inputs inputs = inputs_;
  for (const auto& [place, x] : std::views::zip(fresh_places_, given.tensors)) {
    inputs.tensors[place].block = x.block;
    inputs.tensors[place].offset = x.offset;
  }
  function.start_early(runtime(), std::move(inputs));
}

}  // namespace treadle::adapter
