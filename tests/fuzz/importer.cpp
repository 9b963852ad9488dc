// Any bytes must give a sound graph, or an error about the model.
#include "frontends/onnx/importer.hpp"

#include <treadle/error.hpp>

#include "graph/primitives.hpp"

namespace {

using namespace treadle;

/// It runs nothing: a size is a new name, and other answers count from 0 to 2.
struct Guesser final : onnx::Oracle {
  graph::Value answer(const onnx::Question& question) override {
    const graph::Value x = question.x;
    if (!question.as_sizes || x->dtype != DType::I64)
      return graph::full(*x->graph, x->shape, Scalar::of_int(x->dtype, ++count % 3));
    Shape sizes;
    while (x->count() != std::ssize(sizes)) sizes.push_back(Sym::size(format("#{}", ++count)));
    return graph::symbols(*x->graph, x->dtype, x->shape, sizes);
  }
  bool has_answered() const override { return count > 0; }
  void fix(const Sym& /*size*/) override {}

  int count = 0;
};

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  Guesser guesser;
  try {
    graph::verify(
        *onnx::Importer(Bytes::copy_of(std::as_bytes(std::span(data, size))), {}).import({}, &guesser));
  } catch (const InternalError&) {
    throw;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): that is the right outcome.
  }
  return 0;
}
