#include "frontends/onnx/model_file.hpp"

#include <utf8_range.h>

#include <algorithm>
#include <charconv>

#include "base/check.hpp"
#include "ops/decoding.hpp"

// From cmake/onnx_functions.py.
extern "C" const char onnx_functions[];
extern "C" const unsigned onnx_functions_size;

namespace treadle::onnx {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kOldestOpset = 7;
/// External data past this is mapped. What is read is safe from a later export to the same path.
constexpr std::uintmax_t kMostBytesRead = 1 << 30;

bool is_inside(const fs::path& path, const fs::path& folder) {
  const fs::path relative = path.lexically_relative(folder);
  return !relative.empty() && *relative.begin() != "..";
}

std::size_t number_in(std::string_view digits) {
  std::size_t number = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), number);
  check(error == std::errc() && end == digits.end(), "'{}' is not a byte count", digits);
  return number;
}

/// The elements of a tensor that holds them in a typed field. Each is the low bytes of an entry.
template <class T>
Bytes listed(std::span<const T> entries, int element_size) {
  const Bytes bytes = Bytes::allocate(entries.size() * element_size);
  for (std::size_t i = 0; i < entries.size(); ++i) {
    std::copy_n(reinterpret_cast<const std::byte*>(&entries[i]), element_size,
                bytes.data() + i * element_size);
  }
  return bytes;
}

}  // namespace

std::string_view text(upb_StringView view) {
  check(utf8_range_IsValid(view.data, view.size), "the model is damaged: it holds a name that is not UTF-8");
  return {view.data, view.size};
}

std::string qualified(upb_StringView domain, upb_StringView name) {
  return domain.size == 0 || text(domain) == "ai.onnx" ? std::string(text(name))
                                                       : format("{}.{}", text(domain), text(name));
}

std::optional<int64_t> standard_opset(std::span<const onnx_OperatorSetIdProto* const> imports) {
  for (const auto* set : imports) {
    if (qualified(onnx_OperatorSetIdProto_domain(set), {"", 0}).empty())
      return onnx_OperatorSetIdProto_version(set);
  }
  return std::nullopt;
}

void check_limits(const Shape& shape) {
  check<UnsupportedError>(shape.size() <= kMostAxes, "a tensor may have at most {} axes", kMostAxes);
  for (const Sym& extent : shape) {
    check<UnsupportedError>(extent.constant() <= std::numeric_limits<std::int32_t>::max(),
                            "an axis of {} elements is past the limit of 2^31 - 1", extent);
  }
}

DType dtype_of(int64_t element_type) {
  switch (element_type) {
    case onnx_TensorProto_BOOL: return DType::Bool;
    case onnx_TensorProto_INT8: return DType::I8;
    case onnx_TensorProto_UINT8: return DType::U8;
    case onnx_TensorProto_INT16: return DType::I16;
    case onnx_TensorProto_UINT16: return DType::U16;
    case onnx_TensorProto_UINT32: return DType::U32;
    case onnx_TensorProto_INT32: return DType::I32;
    case onnx_TensorProto_INT64: return DType::I64;
    case onnx_TensorProto_FLOAT16: return DType::F16;
    case onnx_TensorProto_BFLOAT16: return DType::BF16;
    case onnx_TensorProto_FLOAT: return DType::F32;
    case onnx_TensorProto_DOUBLE: return DType::F64;
    default: break;
  }
  static const std::map<int64_t, std::string_view> kNames{{onnx_TensorProto_UINT64, "uint64"},
                                                          {onnx_TensorProto_STRING, "string"}};
  const auto known = kNames.find(element_type);
  fail<UnsupportedError>("the element type {} is not supported", known != kNames.end()
                                                                     ? std::string(known->second)
                                                                     : format("numbered {}", element_type));
}

ModelFile::ModelFile(const fs::path& path) : path_(path), bytes_(read_file(path)) {
  parse();
  path_ = fs::absolute(path);
}

ModelFile::ModelFile(Bytes model, std::map<std::string, Bytes> external_data)
    : bytes_(std::move(model)), external_files_(std::move(external_data)) {
  parse();
}

std::string ModelFile::name() const { return path_.empty() ? "the model" : format("'{}'", path_.string()); }

void ModelFile::check_unchanged() const {
  for (const auto& [path, version] : versions_) {
    check(!FileVersion(path).overwrites(version),
          "'{}' has changed since the model was loaded; load it again", path.string());
  }
}

void ModelFile::parse() {
  model_ = onnx_ModelProto_parse_ex(reinterpret_cast<const char*>(bytes_.data()), bytes_.size(), nullptr,
                                    kUpb_DecodeOption_AliasString, arena_.ptr());
  const bool whole = model_ != nullptr && onnx_ModelProto_has_graph(model_) &&
                     !repeated(onnx_ModelProto_opset_import, model_).empty();
  check(whole, "{} is not an ONNX model, or is truncated", name());
  opset_ = standard_opset(repeated(onnx_ModelProto_opset_import, model_)).value_or(0);
  static const onnx_ModelProto* const standard =
      onnx_ModelProto_parse(onnx_functions, onnx_functions_size, upb_Arena_New());
  for (const auto* one : repeated(onnx_ModelProto_functions, standard)) {
    if (std::cmp_less_equal(number_in(text(onnx_FunctionProto_overload(one))), opset_))
      functions_[{std::string(text(onnx_FunctionProto_name(one))), ""}] = one;
  }
  for (const auto* one : repeated(onnx_ModelProto_functions, model_))
    functions_[{qualified(onnx_FunctionProto_domain(one), onnx_FunctionProto_name(one)),
                text(onnx_FunctionProto_overload(one))}] = one;
  check<UnsupportedError>(opset_ == 0 || opset_ >= kOldestOpset,
                          "{} uses opset {}; the oldest that is supported is {}", name(), opset_,
                          kOldestOpset);
}

const onnx_FunctionProto* ModelFile::function(const std::string& op, std::string_view overload) const {
  const auto found = functions_.find({op, overload});
  return found == functions_.end() ? nullptr : found->second;
}

graph::Value ModelFile::constant(graph::Graph& graph, const onnx_TensorProto* tensor) {
  // Half-bytes are only ever constants, which hold quantised weights.
  const int type = onnx_TensorProto_data_type(tensor);
  const bool has_nibbles = type == onnx_TensorProto_UINT4 || type == onnx_TensorProto_INT4;
  const DType dtype = has_nibbles ? DType::U8 : dtype_of(type);
  const auto dims = repeated(onnx_TensorProto_dims, tensor);
  check(dims.size() <= kMostAxes && std::ranges::all_of(dims, [](int64_t extent) { return extent >= 0; }),
        "shape {} is not valid", shape_text(dims));
  const Shape shape(dims.begin(), dims.end());
  check_limits(shape);
  const auto size =
      static_cast<std::size_t>(ceil_div(product(shape) * size_of(dtype), has_nibbles ? 2 : 1).constant());

  Bytes data;
  if (onnx_TensorProto_data_location(tensor) == onnx_TensorProto_EXTERNAL) {
    data = external_data(tensor, size);
  } else if (const upb_StringView raw = onnx_TensorProto_raw_data(tensor); raw.size > 0) {
    data = bytes_.slice(reinterpret_cast<const std::byte*>(raw.data) - bytes_.data(), raw.size);
  } else if (dtype == DType::F32) {
    data = listed(repeated(onnx_TensorProto_float_data, tensor), size_of(dtype));
  } else if (dtype == DType::F64) {
    data = listed(repeated(onnx_TensorProto_double_data, tensor), size_of(dtype));
  } else if (dtype == DType::U32) {
    data = listed(repeated(onnx_TensorProto_uint64_data, tensor), size_of(dtype));
  } else if (dtype == DType::I64) {
    data = listed(repeated(onnx_TensorProto_int64_data, tensor), size_of(dtype));
  } else {
    data = listed(repeated(onnx_TensorProto_int32_data, tensor), size_of(dtype));
  }
  check(data.size() == size, "{}{} needs {} bytes, but has {}", dtype, shape_text(shape), size, data.size());
  if (!has_nibbles) return graph::constant(graph, dtype, shape, data);
  if (type == onnx_TensorProto_UINT4) return ops::unpack(graph, data, shape, 4, 0);
  const Bytes biased = Bytes::allocate(size);
  std::ranges::transform(data.span(), biased.data(), [](std::byte pair) { return pair ^ std::byte{0x88}; });
  return ops::unpack(graph, biased, shape, 4, 8);
}

void ModelFile::open_data_of(std::span<const onnx_TensorProto* const> tensors) {
  for (const auto* tensor : tensors) {
    if (onnx_TensorProto_data_location(tensor) == onnx_TensorProto_EXTERNAL) external_data(tensor, 0);
  }
}

void ModelFile::open_data_of(std::span<const onnx_NodeProto* const> nodes) {
  for (const auto* node : nodes) {
    for (const auto* attribute : repeated(onnx_NodeProto_attribute, node)) {
      if (const auto* tensor = onnx_AttributeProto_t(attribute)) open_data_of({&tensor, 1});
      if (const auto* body = onnx_AttributeProto_g(attribute)) {
        open_data_of(repeated(onnx_GraphProto_initializer, body));
        open_data_of(repeated(onnx_GraphProto_node, body));
      }
    }
  }
}

std::map<std::string, Bytes> ModelFile::all_external_data() {
  open_data_of(repeated(onnx_GraphProto_initializer, graph()));
  open_data_of(repeated(onnx_GraphProto_node, graph()));
  for (const auto* one : repeated(onnx_ModelProto_functions, model_))
    open_data_of(repeated(onnx_FunctionProto_node, one));
  return external_files_;
}

Bytes ModelFile::open_beside(const std::string& location) {
  check(!path_.empty(), "the external data '{}' was not given", location);
  // A model hub's cache links both files into one folder of blobs, so either folder may hold the data.
  std::error_code ignored;
  const fs::path path = (path_.parent_path() / location).lexically_normal();
  const fs::path real = fs::weakly_canonical(path, ignored);
  check(is_inside(path, path_.parent_path().lexically_normal()) &&
            (is_inside(real, fs::weakly_canonical(path_.parent_path(), ignored)) ||
             is_inside(real, fs::weakly_canonical(path_, ignored).parent_path())),
        "the external data '{}' is outside the model's folder", location);
  const std::uintmax_t size = fs::file_size(path, ignored);
  if (size <= kMostBytesRead - bytes_read_) {
    bytes_read_ += size;
    return read_file(path);
  }
  versions_.try_emplace(real, real);
  return Bytes::map_file(path);
}

Bytes ModelFile::external_data(const onnx_TensorProto* tensor, std::size_t size) {
  std::map<std::string_view, std::string_view> entries{{"offset", "0"}};
  for (const auto* entry : repeated(onnx_TensorProto_external_data, tensor)) {
    entries[text(onnx_StringStringEntryProto_key(entry))] = text(onnx_StringStringEntryProto_value(entry));
  }
  const std::string location(entries["location"]);
  auto file = external_files_.find(location);
  if (file == external_files_.end()) file = external_files_.emplace(location, open_beside(location)).first;
  const std::size_t offset = number_in(entries["offset"]);
  if (entries.contains("length")) size = number_in(entries["length"]);
  const Bytes& bytes = file->second;
  check(offset <= bytes.size() && size <= bytes.size() - offset,
        "the external data '{}' is truncated: it has {} bytes, not {} from {}", location, bytes.size(), size,
        offset);
  return bytes.slice(offset, size);
}

}  // namespace treadle::onnx
