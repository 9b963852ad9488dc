#pragma once

#include "head_start.hpp"

namespace treadle::adapter {

/// A graph from torch.compile, on tensors of the device, of the CPU or of CUDA.
class Compiled {
 public:
  struct Use {
    bool written;
    bool weights;
  };
  /// Tensors are borrowed, since a copy takes Python's lock.
  using Input = std::variant<const at::TensorBase*, aten::Number>;

  /// `driver` is the one for tensors of the CPU.
  Compiled(const std::string& graph, std::vector<Use> uses, c10::Device device, const std::string& driver);

  std::vector<at::TensorBase> operator()(const std::vector<Input>& given) const;
  /// Starts the call that is likely to come next, with these for the device's tensors that are not weights.
  void start_early(const HeadStart::Tensors& fresh) const;

 private:
  using AddTensor = std::function<void(aten::Inputs&, const at::TensorBase&, Use)>;

  aten::Inputs inputs_for(const std::vector<Input>& given, const AddTensor& add) const;
  std::vector<at::TensorBase> on_device(const std::vector<Input>& given) const;
  std::vector<at::TensorBase> on_cuda(const std::vector<Input>& given) const;
  std::vector<at::TensorBase> on_cpu(const std::vector<Input>& given) const;

  aten::Function function_;
  std::vector<Use> uses_;
  c10::Device device_;
  aten::Runtime& runtime_;
  mutable std::atomic<bool> starts_early_ = false;
  mutable std::atomic<std::shared_ptr<const HeadStart>> head_start_;
};

// residents.cpp

using BlockPtr = std::shared_ptr<aten::Block>;

/// The bytes from the first element of a tensor of the CPU to its last.
std::span<const std::byte> span_of(const at::TensorBase& tensor);
BlockPtr hold(aten::Runtime& runtime, aten::Block* block);
/// A block that holds `span_of(tensor)`.
BlockPtr uploaded(aten::Runtime& runtime, const at::TensorBase& tensor);
/// The same for weights, which stay on the device until they change or are freed.
BlockPtr resident(aten::Runtime& runtime, const at::TensorBase& tensor);

}  // namespace treadle::adapter
