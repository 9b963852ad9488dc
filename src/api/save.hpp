// Makes the contents of a .treadle file from a model, and writes them.
#pragma once

#include "compile/compile.hpp"
#include "file/contents.hpp"

namespace treadle {

/// A .treadle file is mapped. Anything else is read as ONNX.
bool is_treadle_file(const std::filesystem::path& path);
file::Contents read_contents(const std::filesystem::path& path);

/// Plans a program's graph. Its first `outputs` are the model's.
plan::Plan plan_program(graph::Graph& graph, std::size_t outputs, const kernel::Capabilities& capabilities,
                        CompileOptions options = {});

/// Compiles the plans that `options` ask for, or with none those for browsers and `also`. Gives their
/// targets.
std::vector<std::string> save(file::Contents contents, const std::filesystem::path& path,
                              const SaveOptions& options, const std::string& also = "");
std::vector<std::string> save_onnx(const std::filesystem::path& model, const std::filesystem::path& path,
                                   const SaveOptions& options, const std::string& also = "");

}  // namespace treadle
