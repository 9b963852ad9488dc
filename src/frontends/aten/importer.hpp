#pragma once

#include "frontends/aten/argument.hpp"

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

 private:
  struct Definition;
  std::shared_ptr<const Definition> definition_;
};

}  // namespace treadle::aten
