#include "language/decoder.hpp"

#include "base/check.hpp"

namespace treadle::language {

std::unique_ptr<Decoder> open_decoder(const std::filesystem::path& path, const LanguageOptions& options) {
  check(options.weight_bits == 0 || options.weight_bits == 4 || options.weight_bits == 8,
        "weights may have 4 or 8 bits, not {}", options.weight_bits);
  check(options.context > 0 && options.context <= 1 << 30, "a context cannot have {} tokens",
        options.context);
  return (path.extension() == ".json" ? exported_decoder : onnx_decoder)(path);
}

}  // namespace treadle::language
