// Language models, at the level of tokens. The Python package adds text and the export from PyTorch.
#pragma once

#include <optional>

#include "treadle/treadle.hpp"

namespace treadle {

using Tokens = std::vector<std::int32_t>;

struct LanguageOptions {
  /// As in Options.
  std::string driver{};
  std::vector<std::string> disable{};
  /// 4 or 8 to store the weights of products in that many bits. With 0 they stay as they are.
  int weight_bits = 0;
  /// The most tokens that a prompt and its answer may have together.
  std::int64_t context = 1 << 20;
};

struct GenerationOptions {
  std::int64_t max_new_tokens = 256;
  /// 0 takes the likeliest token.
  double temperature = 0;
  /// 0 and 1 rule nothing out.
  std::int64_t top_k = 0;
  double top_p = 1;
  std::uint64_t seed = 0;
  /// Each ends an answer, as its last token.
  Tokens stop_tokens{};
  /// Brings each step's logits to the host, which makes the device wait between tokens.
  bool output_logits = false;
};

/// A decoder that is compiled for one device. It works on one batch of prompts at a time.
class TREADLE_API LanguageModel {
 public:
  struct Step {
    /// One for each prompt, or -1 if its answer has ended.
    Tokens tokens;
    /// F32 [prompts, vocabulary], if they were asked for.
    std::optional<Tensor> logits{};
  };

  /// Reads an ONNX decoder, or a `.json` file that the Python package has exported.
  static LanguageModel load(const std::filesystem::path& path, const LanguageOptions& options = {});

  /// Writes such a decoder as a .treadle file, whose state is a cache for `options.context` tokens. As a
  /// Model it takes I32 "tokens" [1, count], which follow those of earlier runs, and gives the last one's
  /// "logits".
  static std::vector<std::string> compile(const std::filesystem::path& model,
                                          const std::filesystem::path& output, const LanguageOptions& options,
                                          const SaveOptions& saving = {});

  const DeviceInfo& device() const;

  /// Starts on a batch of prompts, and drops any earlier one. The number that it gives is for `next`.
  std::uint64_t start(const std::vector<Tokens>& prompts, const GenerationOptions& options) const;
  /// Waits for a token of each answer, while the device goes on to those after. Nothing, once all have ended.
  std::optional<Step> next(std::uint64_t generation) const;

  /// F32 [tokens, vocabulary]: the logits after each token. It drops any generation.
  Tensor logits(const Tokens& tokens) const;

  /// The launches that give the logits of one step, for `rows` prompts of `length` tokens. It drops any
  /// generation.
  Profile profile(std::int64_t rows, std::int64_t length) const;
  /// The plan of such a step.
  Inspection inspect(std::int64_t rows) const;
  Statistics statistics() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace treadle
