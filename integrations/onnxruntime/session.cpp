#include "session.hpp"

#include <algorithm>

namespace treadle::ort {
namespace {

bool fits(const std::vector<TensorInfo>& declared, const std::vector<Input>& given) {
  std::map<std::string_view, std::int64_t> sizes;
  const auto same = [&](const Dimension& wanted, const Dimension& is) {
    return is.size ==
           (wanted.size >= 0 ? wanted.size : sizes.try_emplace(wanted.name, is.size).first->second);
  };
  return std::ranges::equal(declared, given, [&](const TensorInfo& wanted, const Input& is) {
    return std::ranges::equal(wanted.shape, is.shape, same);
  });
}

}  // namespace

Session::Session(Ort::ConstGraph graph, Ort::ConstNode fused, Options options)
    : options_(std::move(options)), body_(write_body(graph, weights_)) {
  for (const Ort::ConstValueInfo& value : fused.GetOutputs()) outputs_.push_back(value.GetName());
  bool has_ranks = true;
  bool is_static = true;
  for (const Ort::ConstValueInfo& value : fused.GetInputs()) {
    if (value.TypeInfo().GetONNXType() != ONNX_TYPE_TENSOR)
      throw UnsupportedError("input '" + value.GetName() + "' is not a tensor");
    const auto info = value.TypeInfo().GetTensorTypeAndShapeInfo();
    Input& input = inputs_.emplace_back(value.GetName(), info.GetElementType());
    const std::vector<const char*> names = info.GetSymbolicDimensions();
    for (const std::int64_t size : info.GetShape()) {
      input.shape.push_back({size, names[input.shape.size()]});
      is_static = is_static && size >= 0;
    }
    has_ranks = has_ranks && info.HasShape();
  }
  if (has_ranks) as_declared_ = compile(inputs_);
  if (has_ranks && is_static) weights_.clear();
}

Model Session::compile(const std::vector<Input>& inputs) const {
  const std::string model = body_ + write_inputs(inputs);
  return Model::parse(std::as_bytes(std::span(model)), weights_, options_);
}

Model Session::model_for(const std::vector<Input>& given) {
  if (as_declared_ && fits(as_declared_->inputs(), given)) return *as_declared_;
  std::vector<std::size_t> ranks;
  std::vector<Input> loose = inputs_;
  for (std::size_t i = 0; i < given.size(); ++i) {
    ranks.push_back(given[i].shape.size());
    loose[i].shape.resize(ranks[i]);
    for (Dimension& dimension : loose[i].shape) dimension.name.clear();
  }
  const std::scoped_lock lock(mutex_);
  if (!by_ranks_.contains(ranks)) by_ranks_.emplace(ranks, compile(loose));
  return by_ranks_.at(ranks);
}

void Session::run(Ort::KernelContext context) {
  std::vector<Input> given(inputs_.size());
  std::vector<std::vector<std::int64_t>> shapes;
  for (std::size_t i = 0; i < given.size(); ++i) {
    for (const std::int64_t size :
         shapes.emplace_back(context.GetInput(i).GetTensorTypeAndShapeInfo().GetShape()))
      given[i].shape.push_back({size, ""});
  }
  const Model model = model_for(given);
  Tensors inputs;
  for (std::size_t i = 0; i < given.size(); ++i) {
    inputs.try_emplace(inputs_[i].name, model.inputs()[i].dtype, shapes[i],
                       const_cast<void*>(context.GetInput(i).GetTensorRawData()));
  }
  model.run_into(inputs, [&](const std::string& name, DType dtype, const std::vector<std::int64_t>& shape) {
    Ort::UnownedValue target = context.GetOutput(std::ranges::find(outputs_, name) - outputs_.begin(), shape);
    if (target.GetTensorSizeInBytes() !=
        target.GetTensorTypeAndShapeInfo().GetElementCount() * size_of(dtype))
      throw InputError("output '" + name + "' is " + std::string(name_of(dtype)) +
                       ", which the model does not declare");
    return target.GetTensorMutableRawData();
  });
}

}  // namespace treadle::ort
