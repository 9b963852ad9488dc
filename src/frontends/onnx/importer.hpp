#pragma once

#include <filesystem>

#include "graph/declared.hpp"
#include "graph/graph.hpp"

namespace treadle::onnx {

class ModelFile;

struct Question {
  graph::Value x;
  /// A positive integer may be answered with a new named size.
  bool as_sizes = false;
  /// What is built later reads only these.
  graph::Values live{};
  /// With these, `x` is asked again until it is false, each time with `after` in place of `before`. Both must
  /// be live, and an earlier question must have needed `before`.
  graph::Value before{};
  graph::Value after{};
};

/// Knows what depends on a run's data and sizes.
class Oracle {
 public:
  /// A small tensor, as a constant or as sizes.
  virtual graph::Value answer(const Question& question) = 0;
  virtual bool has_answered() const = 0;
  /// Throws, so that the import can start again with `size` fixed.
  virtual void fix(const Sym& size) = 0;

 protected:
  ~Oracle() = default;
};

/// Builds graphs from an ONNX model.
class Importer {
 public:
  /// Each throws one UnsupportedError that lists every op that Treadle lacks.
  explicit Importer(const std::filesystem::path& path);
  Importer(Bytes model, std::map<std::string, Bytes> external_data);

  const std::vector<Declared>& inputs() const { return inputs_; }

  /// As the file declares them. One that it does not describe counts as an F32 with no axes.
  std::vector<Declared> outputs() const;

  /// A graph in which the sizes in `fixed` are constants and the others stay symbolic. If it draws random
  /// numbers, it has a further input of two I64: random bits, and the number of the run.
  std::unique_ptr<graph::Graph> import(const Sizes& fixed, Oracle* oracle = nullptr);

  /// Adds the model's nodes and outputs to `graph`, with a value for each of its inputs.
  void build(graph::Graph& graph, const graph::Values& inputs);

  bool uses(std::string_view op) const;

  /// What the second constructor takes.
  Bytes bytes() const;
  std::map<std::string, Bytes> external_data();

 private:
  explicit Importer(std::shared_ptr<ModelFile> file);
  void add_nodes(graph::Graph& graph, const graph::Values& inputs, Oracle* oracle);

  std::shared_ptr<ModelFile> file_;
  std::vector<Declared> inputs_;
};

}  // namespace treadle::onnx
