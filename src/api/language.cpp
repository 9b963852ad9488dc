#include "treadle/language.hpp"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "api/inspect.hpp"
#include "base/check.hpp"
#include "language/engine.hpp"

namespace treadle {
namespace {

constexpr int64_t kMostPrompts = 4096;
constexpr std::size_t kStepsAhead = 4;

void check_options(const GenerationOptions& options) {
  check(options.max_new_tokens > 0, "max_new_tokens must be positive, not {}", options.max_new_tokens);
  check(options.temperature >= 0 && std::isfinite(options.temperature),
        "the temperature must be 0 or more, not {}", options.temperature);
  check(options.top_k >= 0, "top_k must be 0 or more, not {}", options.top_k);
  check(options.top_p > 0 && options.top_p <= 1, "top_p must be above 0 and at most 1, not {}",
        options.top_p);
}

}  // namespace

struct LanguageModel::State {
  /// A prompt's answer so far.
  struct Row {
    int64_t position;  // Of the prompt's last token.
    int64_t steps;     // That the answer may take; once it has ended, that it took.
  };

  /// Room for `more` tokens must be left.
  void check_prompt(const Tokens& tokens, const std::string& called, int64_t more) const {
    check(!tokens.empty(), "{} is empty", called);
    check(std::ssize(tokens) + more <= context,
          "{} has {} tokens, but the model's context of {} allows at most {}", called, tokens.size(), context,
          context - more);
    for (const std::int32_t token : tokens)
      check(token >= 0 && token < engine.vocabulary(), "{} holds the token {}, but the vocabulary has {}",
            called, token, engine.vocabulary());
  }

  int64_t steps() const { return std::ranges::max(rows, {}, &Row::steps).steps; }

  void start(const std::vector<Tokens>& prompts, const GenerationOptions& given) {
    check_options(given);
    check(!prompts.empty() && std::ssize(prompts) <= kMostPrompts,
          "a batch must have 1 to {} prompts, not {}", kMostPrompts, prompts.size());
    for (std::size_t i = 0; i < prompts.size(); ++i)
      check_prompt(prompts[i], prompts.size() == 1 ? "the prompt" : format("prompt {}", i + 1), 1);

    ++generation;
    options = given;
    taken = 0;
    rows.clear();
    Tokens tokens;
    Tokens positions;
    last_position = 0;
    for (const Tokens& prompt : prompts) {
      rows.push_back(
          {std::ssize(prompt) - 1, std::min(options.max_new_tokens, context - std::ssize(prompt))});
      tokens.push_back(prompt.back());
      positions.push_back(static_cast<std::int32_t>(rows.back().position));
      last_position = std::max(last_position, rows.back().position + rows.back().steps - 1);
    }
    engine.reset(std::ssize(rows), last_position + 1);
    // The first step reads each prompt's last token.
    for (int64_t i = 0; i < std::ssize(prompts); ++i)
      engine.read_prompt(i, std::span(prompts[i]).first(rows[i].position));

    constexpr double kColdest = 1e-6;  // Below this, dividing would overflow before it changed a draw.
    constexpr std::uint64_t kScatter = 0x9e3779b97f4a7c15;
    const bool draws = options.temperature >= kColdest;
    engine.begin_steps(tokens, positions,
                       {draws, draws && options.top_k > 0 && options.top_k < engine.vocabulary(),
                        draws && options.top_p < 1},
                       {static_cast<float>(options.temperature), static_cast<float>(options.top_k),
                        std::max(static_cast<float>(options.top_p), std::numeric_limits<float>::min()),
                        static_cast<std::int32_t>(last_position), options.seed * kScatter});
  }

  std::optional<Step> next() {
    if (taken >= steps()) return std::nullopt;
    const auto [least, most] = std::ranges::minmax(rows, {}, &Row::position);
    while (engine.steps_queued() < (options.output_logits ? 1 : kStepsAhead)) {
      const int64_t step = taken + static_cast<int64_t>(engine.steps_queued());
      if (step >= steps()) break;
      engine.queue_step(least.position + step, std::min(most.position + step, last_position));
    }
    Step step{engine.take_tokens()};
    if (options.output_logits) step.logits = engine.logits();
    for (auto [row, token] : std::views::zip(rows, step.tokens)) {
      if (taken >= row.steps) token = -1;
      if (token >= 0 && std::ranges::contains(options.stop_tokens, token)) row.steps = taken + 1;
    }
    if (++taken == steps()) engine.finish();
    return step;
  }

  language::Engine engine;
  int64_t context;
  std::mutex mutex{};
  std::uint64_t generation = 0;
  GenerationOptions options{};
  std::vector<Row> rows{};
  int64_t last_position = 0;
  int64_t taken = 0;
};

LanguageModel LanguageModel::load(const std::filesystem::path& path, const LanguageOptions& options) {
  LanguageModel model;
  model.state_.reset(new State{{language::open_decoder(path, options), options}, options.context});
  return model;
}

const DeviceInfo& LanguageModel::device() const { return state_->engine.device().adapter.info; }

std::uint64_t LanguageModel::start(const std::vector<Tokens>& prompts,
                                   const GenerationOptions& options) const {
  const std::scoped_lock lock(state_->mutex);
  state_->start(prompts, options);
  return state_->generation;
}

std::optional<LanguageModel::Step> LanguageModel::next(std::uint64_t generation) const {
  const std::scoped_lock lock(state_->mutex);
  check(generation != 0 && generation == state_->generation,
        "the model has started on other prompts since this generation began");
  return state_->next();
}

Tensor LanguageModel::logits(const Tokens& tokens) const {
  const std::scoped_lock lock(state_->mutex);
  state_->check_prompt(tokens, "the text", 0);
  ++state_->generation;
  language::Engine& engine = state_->engine;
  const Tensor result(DType::F32, {std::ssize(tokens), engine.vocabulary()});
  engine.reset(1, std::ssize(tokens));
  engine.read_prompt(0, tokens, result.bytes());
  engine.finish();
  return result;
}

Profile LanguageModel::profile(int64_t rows, int64_t length) const {
  const std::scoped_lock lock(state_->mutex);
  check(rows > 0 && rows <= kMostPrompts && length > 0 && length <= state_->context,
        "cannot profile {} prompts of {} tokens", rows, length);
  ++state_->generation;
  state_->engine.reset(rows, length);
  state_->engine.begin_steps(Tokens(rows), Tokens(rows, static_cast<std::int32_t>(length - 1)), {}, {});
  return state_->engine.profile(length - 1);
}

Inspection LanguageModel::inspect(int64_t rows) const {
  const std::scoped_lock lock(state_->mutex);
  check(rows > 0, "a step cannot have {} rows", rows);
  return treadle::inspect(state_->engine.step_plan(rows).plan(), state_->engine.capabilities());
}

Statistics LanguageModel::statistics() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->engine.statistics();
}

}  // namespace treadle
