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

/// Builds graphs from an ONNX file.
class Importer {
 public:
  /// Reads the file. Throws one UnsupportedError that lists every op that Treadle lacks.
  explicit Importer(const std::filesystem::path& path);

  const std::vector<DeclaredInput>& inputs() const { return inputs_; }

  /// A graph in which the sizes in `fixed` are constants and the others stay symbolic.
  std::unique_ptr<graph::Graph> import(const Sizes& fixed);

  /// Adds the model's nodes and outputs to `graph`, with a value for each of its inputs.
  void build(graph::Graph& graph, const graph::Values& inputs);

  bool uses(std::string_view op) const;

 private:
  std::unique_ptr<graph::Graph> build(const std::map<std::string, Sym>& known);

  std::shared_ptr<ModelFile> file_;
  std::vector<DeclaredInput> inputs_;
};

}  // namespace treadle::onnx
