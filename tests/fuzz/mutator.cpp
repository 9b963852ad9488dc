// Changes to bytes seldom leave a model that parses, so most changes here are to its numbers and its wiring.
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <random>

#include "frontends/onnx/model_file.hpp"

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t room);

namespace {

class Mutator {
 public:
  Mutator(unsigned seed, upb_Arena* arena) : random_(seed), arena_(arena) {}

  std::size_t below(std::size_t end) { return random_() % end; }

  void change(onnx_GraphProto* graph) {
    onnx_NodeProto* node = one_of(onnx_GraphProto_mutable_node, graph);
    onnx_TensorProto* tensor = one_of(onnx_GraphProto_mutable_initializer, graph);
    onnx_ValueInfoProto* input = one_of(onnx_GraphProto_mutable_input, graph);
    const std::size_t which = below(4);
    if (which < 2 && node != nullptr) change(node, graph);
    if (which == 2 && tensor != nullptr) change(tensor);
    if (which == 3 && input != nullptr) change(input);
  }

 private:
  template <class Message, class T>
  T* one_of(T** (*field)(Message*, std::size_t*), Message* message) {
    std::size_t count = 0;
    T** all = field(message, &count);
    return count == 0 ? nullptr : all[below(count)];
  }

  std::int64_t integer() {
    if (below(3) != 0) return static_cast<std::int64_t>(below(10)) - 3;
    if (below(4) == 0)
      return below(2) == 0 ? std::numeric_limits<std::int64_t>::min()
                           : std::numeric_limits<std::int64_t>::max();
    return ((std::int64_t{1} << below(63)) - static_cast<std::int64_t>(below(2))) * (below(4) == 0 ? -1 : 1);
  }

  float real() {
    return below(3) == 0 ? std::array{NAN, INFINITY, -INFINITY, 1e-30F}[below(4)]
                         : static_cast<float>(integer());
  }

  void change(onnx_NodeProto* node, onnx_GraphProto* graph) {
    std::size_t count = 0;
    upb_StringView* inputs = onnx_NodeProto_mutable_input(node, &count);
    const onnx_ValueInfoProto* other = one_of(onnx_GraphProto_mutable_input, graph);
    const upb_StringView name =
        other == nullptr || below(3) == 0 ? upb_StringView{"", 0} : onnx_ValueInfoProto_name(other);
    onnx_AttributeProto* attribute = one_of(onnx_NodeProto_mutable_attribute, node);
    const std::size_t which = below(attribute != nullptr ? 8 : 3);
    if (which == 0 && count > 0) inputs[below(count)] = name;
    if (which == 1 && count > 0) std::swap(inputs[below(count)], inputs[below(count)]);
    if (which == 2) onnx_NodeProto_add_input(node, name, arena_);
    if (which < 3) return;
    if (onnx_AttributeProto_has_g(attribute)) change(onnx_AttributeProto_mutable_g(attribute, arena_));
    if (onnx_AttributeProto_has_i(attribute)) onnx_AttributeProto_set_i(attribute, integer());
    if (onnx_AttributeProto_has_f(attribute)) onnx_AttributeProto_set_f(attribute, real());
    std::int64_t* integers = onnx_AttributeProto_mutable_ints(attribute, &count);
    if (count > 0) integers[below(count)] = integer();
    if (count > 0 && which == 3) onnx_AttributeProto_resize_ints(attribute, count - 1, arena_);
  }

  void change(onnx_TensorProto* tensor) {
    const upb_StringView raw = onnx_TensorProto_raw_data(tensor);
    const auto overwrite = [&](auto value) {
      if (raw.size >= sizeof(value))
        std::memcpy(const_cast<char*>(raw.data) + below(raw.size / sizeof(value)) * sizeof(value), &value,
                    sizeof(value));
    };
    if (below(8) == 0) onnx_TensorProto_add_dims(tensor, 1, arena_);
    onnx_TensorProto_data_type(tensor) == onnx_TensorProto_FLOAT ? overwrite(real()) : overwrite(integer());
  }

  void change(onnx_ValueInfoProto* input) {
    auto* tensor =
        onnx_TypeProto_mutable_tensor_type(onnx_ValueInfoProto_mutable_type(input, arena_), arena_);
    onnx_TensorShapeProto* shape = onnx_TypeProto_Tensor_mutable_shape(tensor, arena_);
    auto* dimension = one_of(onnx_TensorShapeProto_mutable_dim, shape);
    const std::size_t which = below(8);
    if (which == 0) onnx_TypeProto_Tensor_set_elem_type(tensor, static_cast<int>(below(17)));
    if (which == 1) dimension = onnx_TensorShapeProto_add_dim(shape, arena_);
    if (which == 2)
      onnx_TensorShapeProto_resize_dim(
          shape, treadle::onnx::repeated(onnx_TensorShapeProto_dim, shape).size() / 2, arena_);
    if (which != 0 && dimension != nullptr)
      onnx_TensorShapeProto_Dimension_set_dim_value(dimension, integer());
  }

  std::minstd_rand random_;
  upb_Arena* arena_;
};

}  // namespace

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t room,
                                               unsigned seed) {
  const upb::Arena arena;
  Mutator mutator(seed, arena.ptr());
  onnx_ModelProto* model = onnx_ModelProto_parse(reinterpret_cast<const char*>(data), size, arena.ptr());
  if (model == nullptr || mutator.below(4) == 0) return LLVMFuzzerMutate(data, size, room);
  for (std::size_t left = 1 + mutator.below(2); left > 0; --left)
    mutator.change(onnx_ModelProto_mutable_graph(model, arena.ptr()));
  std::size_t written = 0;
  const char* bytes = onnx_ModelProto_serialize(model, arena.ptr(), &written);
  if (bytes == nullptr || written > room) return size;
  std::memcpy(data, bytes, written);
  return written;
}
