#pragma once

#include "frontends/onnx/call.hpp"
#include "frontends/onnx/importer.hpp"

namespace treadle::onnx {

/// The values of one graph or function body, by name. Bodies are built again wherever they run.
class Scope {
 public:
  Scope(ModelFile& file, graph::Graph& graph, Oracle* oracle);

  /// Adds the nodes of `body`, and gives its outputs. `inputs` are for those that are not initializers.
  Values run(const onnx_GraphProto* body, const Values& inputs);
  /// The same for a graph inside this one, which sees its names.
  Values run_nested(const onnx_GraphProto* body, const Values& inputs);

  /// The outputs of `op`, from its row or its body.
  Values build(const std::string& op, std::string_view overload, const Call& in) const;

  /// Asks the oracle if it must, and adds what the scopes have yet to use to the live values.
  Value known(Question question, int depth = 0) const;
  /// An I64 that differs with each call and each run. With a `seed`, each load repeats the same ones.
  Value random_key(std::optional<double> seed) const;

  /// The call of the function whose body this is, if any.
  const Call* caller() const { return caller_; }

  ModelFile& file;
  graph::Graph& graph;
  int64_t opset;

 private:
  /// What all scopes of one import have in common.
  struct Shared {
    Oracle* oracle;
    int64_t nodes_added = 0;
    std::map<std::pair<Value, bool>, Value> answers{};
    Value entropy{};
    std::uint64_t keys = 0;
  };

  /// One level further in, with no names.
  Scope inner() const;
  Value find(std::string_view name);
  void count_node() const;
  void add_all(std::span<const onnx_NodeProto* const> nodes);
  void add(const onnx_NodeProto* node);
  /// The values that this scope and those that run it have yet to use.
  Values live() const;
  Values call(const onnx_FunctionProto* function, const Call& in) const;

  std::shared_ptr<Shared> shared_;
  const Scope* parent_ = nullptr;
  Scope* outer_ = nullptr;  // The parent, if this sees its names.
  const Call* caller_ = nullptr;
  int depth_ = 0;
  std::span<const onnx_NodeProto* const> remaining_;
  std::vector<std::string_view> results_;
  std::map<std::string_view, const onnx_TensorProto*> initializers_;
  std::map<std::string_view, Value> values_;
};

/// Such as "Add" or "com.microsoft.Gelu".
std::string op_name(const onnx_NodeProto* node);

/// How often the model uses each op that has neither a row nor a body.
std::map<std::string, int> unsupported_ops(const ModelFile& file);

}  // namespace treadle::onnx
