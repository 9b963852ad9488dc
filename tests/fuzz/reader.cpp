// Any bytes must give the sound contents of a .treadle file, or an error about it. An input that starts with
// a brace is a manifest and its blobs, which get right checksums here, so that mutations reach what is
// inside.
#include <nlohmann/json.hpp>
#include <random>
#include <ranges>

#include "file/container.hpp"
#include "file/kernels.hpp"
#include "file/soundness.hpp"
#include "graph/copy.hpp"

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t most);

namespace {

using namespace treadle;
using file::Json;

constexpr std::string_view kSeparator = "\xff\xfe";

std::vector<std::string> parts_of(std::string_view input) {
  return input | std::views::split(kSeparator) | std::ranges::to<std::vector<std::string>>();
}

Bytes bytes_of(std::string_view text) { return Bytes::copy_of(std::as_bytes(std::span(text))); }

Bytes sealed(std::string_view input) {
  const std::vector<std::string> parts = parts_of(input);
  Json manifest = Json::parse(parts[0], nullptr, false);
  if (!manifest.is_object() || std::ranges::count(parts[0], '[') > 2000) return {};
  file::BlobWriter blobs;
  for (const std::string& part : parts | std::views::drop(1)) blobs.add(bytes_of(part), file::Section::Data);
  std::string whole;
  for (const Bytes& piece : blobs.finish(std::move(manifest)))
    whole.append_range(std::span(reinterpret_cast<const char*>(piece.data()), piece.size()));
  return bytes_of(whole);
}

void read(const Bytes& bytes) {
  if (std::string_view(reinterpret_cast<const char*>(bytes.data()), bytes.size())
          .contains("\"instructions\""))
    return void(to_string(file::decode_kernel(bytes).code));
  const file::Contents contents = file::decode(bytes);
  for (const file::Program& program : contents.programs) {
    to_string(*graph::copy(*program.graph));
    for (const file::CompiledPlan& compiled : program.plans)
      file::check_plan(compiled.plan(), program, contents);
  }
}

void list_values(Json& json, std::vector<Json*>& all, int depth = 0) {
  all.push_back(&json);
  if (!json.is_structured() || depth == 16) return;
  for (Json& item : json) list_values(item, all, depth + 1);
}

}  // namespace

/// Changes one value of one document.
extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t most,
                                               unsigned seed) {
  std::minstd_rand random(seed);
  std::vector<std::string> parts = parts_of({reinterpret_cast<const char*>(data), size});
  std::vector<std::string*> documents;
  for (std::string& part : parts) {
    if (part.starts_with('{')) documents.push_back(&part);
  }
  if (documents.empty() || random() % 8 == 0) return LLVMFuzzerMutate(data, size, most);
  std::string& text = *documents[random() % documents.size()];
  Json json = Json::parse(text, nullptr, false);
  std::vector<Json*> values;
  list_values(json, values);
  Json& value = *values[random() % values.size()];
  constexpr auto kNumbers = std::to_array<int64_t>({0, 1, 2, 3, 7, -1, 255, INT32_MAX, INT64_MAX, INT64_MIN});
  if (value.is_array() && !value.empty() && random() % 2 == 0) {
    value.erase(random() % value.size());
  } else if (value.is_number() && random() % 4 != 0) {
    value = kNumbers[random() % kNumbers.size()];
  } else {
    value = Json(*values[random() % values.size()]);
  }
  text = json.dump();
  const std::string joined = parts | std::views::join_with(kSeparator) | std::ranges::to<std::string>();
  return joined.size() > most ? size : std::ranges::copy(joined, data).out - data;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  try {
    read(input.starts_with('{') ? sealed(input) : bytes_of(input));
  } catch (const InternalError&) {
    throw;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): that is the right outcome.
  }
  return 0;
}
