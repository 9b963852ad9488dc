// Any bytes must give a sound graph, or an error about the model.
#include "frontends/onnx/importer.hpp"

#include <treadle/error.hpp>

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace treadle;
  try {
    graph::verify(*onnx::Importer(Bytes::copy_of(std::as_bytes(std::span(data, size))), {}).import({}));
  } catch (const InternalError&) {
    throw;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): that is the right outcome.
  }
  return 0;
}
