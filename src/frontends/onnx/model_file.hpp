#pragma once

#include <upb/mem/arena.hpp>

#include "graph/graph.hpp"
#include "onnx.upb.h"

namespace treadle::onnx {

/// A name or other string of the file, which must be UTF-8.
std::string_view text(upb_StringView view);

/// A repeated field, from its accessor.
template <class Message, class T>
std::span<const T> repeated(const T* (*field)(const Message*, size_t*), const Message* message) {
  std::size_t count = 0;
  const T* first = field(message, &count);
  return {first, count};
}

/// Throws UnsupportedError for an element type that Treadle lacks.
DType dtype_of(int64_t element_type);

/// An op's name with its domain, unless that is the standard one.
std::string qualified(upb_StringView domain, upb_StringView name);

std::optional<int64_t> standard_opset(std::span<const onnx_OperatorSetIdProto* const> imports);

constexpr std::size_t kMostAxes = 32;
/// Throws if it has too many axes, or one that is too long.
void check_limits(const Shape& shape);

/// An ONNX file in memory, and its external data. Tensors refer to those bytes.
class ModelFile {
 public:
  explicit ModelFile(const std::filesystem::path& path);
  /// It reads nothing from disk.
  ModelFile(Bytes model, std::map<std::string, Bytes> external_data);

  /// For errors.
  std::string name() const;
  /// Throws if a file that is mapped has been written to.
  void check_unchanged() const;

  const onnx_GraphProto* graph() const { return onnx_ModelProto_graph(model_); }
  /// The version of the standard operator set.
  int64_t opset() const { return opset_; }

  graph::Value constant(graph::Graph& graph, const onnx_TensorProto* tensor);

  const Bytes& bytes() const { return bytes_; }
  /// Opens each file that a tensor names.
  std::map<std::string, Bytes> all_external_data();

  /// The body that the model gives for an op, or else that which ONNX does, if any.
  const onnx_FunctionProto* function(const std::string& op, std::string_view overload) const;

 private:
  void parse();
  void open_data_of(std::span<const onnx_TensorProto* const> tensors);
  void open_data_of(std::span<const onnx_NodeProto* const> nodes);
  Bytes open_beside(const std::string& location);
  Bytes external_data(const onnx_TensorProto* tensor, std::size_t size);

  std::filesystem::path path_;
  Bytes bytes_;
  upb::Arena arena_;
  const onnx_ModelProto* model_ = nullptr;
  int64_t opset_ = 0;
  std::map<std::pair<std::string, std::string_view>, const onnx_FunctionProto*> functions_;
  std::map<std::string, Bytes> external_files_;
  std::uintmax_t bytes_read_ = 0;
  std::map<std::filesystem::path, FileVersion> versions_;
};

}  // namespace treadle::onnx
