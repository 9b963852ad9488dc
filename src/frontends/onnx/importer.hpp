#pragma once

#include <filesystem>

#include "graph/graph.hpp"

namespace treadle::onnx {

class ModelFile;

/// An input as the file declares it. Each extent is a constant or one named size.
struct DeclaredInput {
  std::string name;
  DType dtype;
  Shape shape;
};

/// Gives the value of a small tensor that depends on data, as a constant of its graph.
using Oracle = std::function<graph::Value(graph::Value)>;

/// Builds graphs from an ONNX file.
class Importer {
 public:
  /// Reads the file. Throws one UnsupportedError that lists every op that Treadle lacks.
  explicit Importer(const std::filesystem::path& path);

  const std::vector<DeclaredInput>& inputs() const { return inputs_; }

  /// As the file declares them. One that it does not describe counts as an F32 with no axes.
  std::vector<DeclaredInput> outputs() const;

  /// A graph in which the sizes in `fixed` are constants and the others stay symbolic.
  std::unique_ptr<graph::Graph> import(const Sizes& fixed, const Oracle& oracle = {});

  /// Adds the model's nodes and outputs to `graph`, with a value for each of its inputs.
  void build(graph::Graph& graph, const graph::Values& inputs, const Oracle& oracle = {});

  bool uses(std::string_view op) const;

 private:
  std::unique_ptr<graph::Graph> build(const std::map<std::string, Sym>& known, const Oracle& oracle);

  std::shared_ptr<ModelFile> file_;
  std::vector<DeclaredInput> inputs_;
};

}  // namespace treadle::onnx
