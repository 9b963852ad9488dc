#pragma once

#include "frontends/onnx/call.hpp"
#include "frontends/onnx/importer.hpp"

namespace treadle::onnx {

/// The values of one graph or function body, by name. Bodies are built again wherever they run.
class Scope {
 public:
  Scope(ModelFile& file, graph::Graph& graph, const Oracle& oracle);

  /// Adds the nodes of `body`, and gives its outputs. `inputs` are for those that are not initializers.
  Values run(const onnx_GraphProto* body, const Values& inputs);
  /// The same for a graph inside this one, which sees its names.
  Values run_nested(const onnx_GraphProto* body, const Values& inputs);

  /// `x` as a constant, or as sizes. One that depends on data is asked of the oracle.
  Value known(Value x) const;

  /// The call of the function whose body this is, if any.
  const Call* caller() const { return caller_; }

  ModelFile& file;
  graph::Graph& graph;
  int64_t opset;

 private:
  /// One level further in, with no names.
  Scope inner() const;
  Value find(std::string_view name);
  void add(const onnx_NodeProto* node);
  Values call(const onnx_FunctionProto* function, const Call& in) const;

  const Oracle& oracle_;
  Scope* outer_ = nullptr;
  const Call* caller_ = nullptr;
  int depth_ = 0;
  std::shared_ptr<int64_t> nodes_added_ = std::make_shared<int64_t>(0);
  std::map<std::string_view, const onnx_TensorProto*> initializers_;
  std::map<std::string_view, Value> values_;
};

/// Such as "Add" or "com.microsoft.Gelu".
std::string op_name(const onnx_NodeProto* node);

/// How often the model uses each op that has neither a row nor a body.
std::map<std::string, int> unsupported_ops(const ModelFile& file);

}  // namespace treadle::onnx
