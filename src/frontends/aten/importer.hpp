#pragma once

#include "frontends/aten/call.hpp"

namespace treadle::aten {

/// Builds graphs from one ATen op, or from a list of them.
class Importer {
 public:
  /// As the constructors of Function.
  Importer(const std::string& op, const std::vector<std::string>& names);
  explicit Importer(const std::string& json);

  /// Whether there is a row for it. With `eager`, not counting what PyTorch itself does for eager tensors.
  static bool supports(std::string_view op, bool eager);

  bool is_graph() const;
  /// `pattern` is as for `read_inputs`.
  std::unique_ptr<Imported> import(const Inputs& inputs, const std::vector<Sym>& pattern) const;

  /// Adds the nodes to another graph, and gives the outputs. `more` has rows for ops that are not ATen's.
  Values build(graph::Graph& graph, const Values& inputs, const Table& more) const;

 private:
  /// Appends each node's result to `values`. Gives the layout that the last node asks for.
  Order add_nodes(graph::Graph& graph, Imported& imported, const std::vector<Number>& numbers,
                  const Table& more, std::vector<Argument>& values) const;

  struct Definition;
  std::shared_ptr<const Definition> definition_;
};

}  // namespace treadle::aten
