#include "npy.hpp"

#include <fmt/ranges.h>
#include <miniz/miniz.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <random>
#include <regex>
#include <sstream>

namespace treadle::tool {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr std::size_t kMaxHeader = 4096;
constexpr auto kCodes = std::to_array<std::pair<DType, std::string_view>>({{DType::Bool, "b1"},
                                                                           {DType::I8, "i1"},
                                                                           {DType::U8, "u1"},
                                                                           {DType::I16, "i2"},
                                                                           {DType::U16, "u2"},
                                                                           {DType::U32, "u4"},
                                                                           {DType::I32, "i4"},
                                                                           {DType::I64, "i8"},
                                                                           {DType::F16, "f2"},
                                                                           {DType::BF16, "V2"},
                                                                           {DType::F32, "f4"},
                                                                           {DType::F64, "f8"}});

void expect(bool holds, std::string_view what, std::string_view problem) {
  if (!holds) throw InputError(fmt::format("{} {}", what, problem));
}

/// Copies elements that are stored with the first axis innermost.
void copy_reversing_axes(std::string_view source, const Tensor& tensor) {
  const auto& shape = tensor.shape();
  const std::size_t size = size_of(tensor.dtype());
  for (std::size_t from = 0; from < tensor.bytes().size() / size; ++from) {
    std::size_t to = 0;
    std::size_t rest = from;
    for (const std::int64_t extent : shape) {
      to = to * extent + rest % extent;
      rest /= extent;
    }
    std::memcpy(&tensor.bytes()[to * size], &source[from * size], size);
  }
}

Tensor parse_npy(std::string_view file, const std::string& what) {
  expect(file.starts_with(kMagic) && file.size() >= 12, what, "is not a NumPy .npy or .npz file");
  const std::size_t length_bytes = file[6] == 1 ? 2 : 4;
  std::uint32_t length = 0;
  std::memcpy(&length, &file[8], length_bytes);
  file.remove_prefix(8 + length_bytes);
  expect(length <= std::min(file.size(), kMaxHeader), what, "is truncated, or has a damaged header");
  const std::string header(file.substr(0, length));
  file.remove_prefix(length);

  std::smatch type;
  std::smatch extents;
  expect(std::regex_search(header, type, std::regex(R"('descr':\s*'([<>|=])([^']*)')")) &&
             std::regex_search(header, extents,
                               std::regex(R"('shape':\s*\(((\s*\d{1,18}L?\s*(,|(?=\))))*)\s*\))")),
         what, "does not hold a plain array of numbers");
  const auto* code = std::ranges::find(kCodes, type.str(2), [](const auto& entry) { return entry.second; });
  expect(code != kCodes.end(), what, fmt::format("has dtype '{}', which no input takes", type.str(2)));
  std::vector<std::int64_t> shape;
  std::istringstream numbers(std::regex_replace(extents.str(1), std::regex("[L,]"), " "));
  for (std::int64_t extent = 0; numbers >> extent;) shape.push_back(extent);

  expect(Tensor(code->first, shape, nullptr).bytes().size() <= file.size(), what, "is truncated");
  Tensor tensor(code->first, shape);
  if (std::regex_search(header, std::regex(R"('fortran_order':\s*True)"))) {
    copy_reversing_axes(file, tensor);
  } else {
    std::memcpy(tensor.bytes().data(), file.data(), tensor.bytes().size());
  }
  const std::size_t size = size_of(tensor.dtype());
  for (std::size_t at = 0; type.str(1) == ">" && at < tensor.bytes().size(); at += size)
    std::ranges::reverse(tensor.bytes().subspan(at, size));
  return tensor;
}

std::string format_npy(const Tensor& tensor) {
  const auto* code = std::ranges::find(kCodes, tensor.dtype(), [](const auto& entry) { return entry.first; });
  std::string header =
      fmt::format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({}{}), }}", code->second,
                  fmt::join(tensor.shape(), ", "), tensor.shape().size() == 1 ? "," : "");
  header.append(63 - (header.size() + 10) % 64, ' ').push_back('\n');
  std::string file(kMagic);
  file += {1, 0, static_cast<char>(header.size() & 0xff), static_cast<char>(header.size() >> 8)};
  return file.append(header).append(reinterpret_cast<const char*>(tensor.bytes().data()),
                                    tensor.bytes().size());
}

struct Archive : mz_zip_archive {
  Archive() : mz_zip_archive{} {}
  Archive(const Archive&) = delete;
  Archive& operator=(const Archive&) = delete;
  ~Archive() { mz_zip_end(this); }
};

Tensors parse_npz(std::string_view file, const std::string& what) {
  Archive archive;
  expect(mz_zip_reader_init_mem(&archive, file.data(), file.size(), 0) != 0, what,
         "is truncated, or is not an .npz file");
  Tensors tensors;
  for (mz_uint i = 0; i < mz_zip_reader_get_num_files(&archive); ++i) {
    mz_zip_archive_file_stat entry{};
    std::size_t size = 0;
    const std::unique_ptr<void, decltype(&mz_free)> content(
        mz_zip_reader_extract_to_heap(&archive, i, &size, 0), mz_free);
    expect(content && mz_zip_reader_file_stat(&archive, i, &entry) != 0, what, "is damaged");
    std::string name = entry.m_filename;
    if (name.ends_with(".npy")) name.resize(name.size() - 4);
    tensors.emplace(name, parse_npy({static_cast<const char*>(content.get()), size},
                                    fmt::format("'{}' in {}", name, what)));
  }
  return tensors;
}

bool write_npz(const fs::path& path, const Tensors& tensors) {
  Archive archive;
  bool written = mz_zip_writer_init_file(&archive, path.c_str(), 0) != 0;
  for (const auto& [name, tensor] : tensors) {
    const std::string content = format_npy(tensor);
    // Exporters start names with a slash, which a ZIP entry may not.
    const std::string entry = name.substr(std::min(name.find_first_not_of('/'), name.size())) + ".npy";
    written = written && mz_zip_writer_add_mem(&archive, entry.c_str(), content.data(), content.size(),
                                               MZ_NO_COMPRESSION) != 0;
  }
  return written && mz_zip_writer_finalize_archive(&archive) != 0;
}

bool write_npy(const fs::path& path, const Tensor& tensor) {
  std::ofstream file(path, std::ios::binary);
  return (file << format_npy(tensor) << std::flush).good();
}

}  // namespace

Tensors read_arrays(const fs::path& path) {
  const std::string what = fmt::format("'{}'", path.string());
  const std::ifstream stream(path, std::ios::binary);
  expect(stream.is_open(), "cannot read " + what + ":", std::generic_category().message(errno));
  std::ostringstream content;
  content << stream.rdbuf();
  const std::string_view file = content.view();
  return file.starts_with("PK") ? parse_npz(file, what) : Tensors{{"", parse_npy(file, what)}};
}

void write_arrays(const fs::path& path, const Tensors& tensors) {
  const fs::path partial = fmt::format("{}.{}.partial", path.string(), std::random_device()());
  std::error_code error;
  if (path.extension() == ".npz" ? write_npz(partial, tensors)
                                 : write_npy(partial, tensors.begin()->second)) {
    fs::rename(partial, path, error);
    if (!error) return;
  }
  const std::string cause = error ? error.message() : std::generic_category().message(errno);
  fs::remove(partial, error);
  throw InputError(fmt::format("cannot write '{}': {}", path.string(), cause));
}

}  // namespace treadle::tool
