#pragma once

#include <deque>

#include "language/graphs.hpp"
#include "runtime/executable.hpp"
#include "treadle/language.hpp"

namespace treadle::language {

/// A decoder's plans and caches on a device. It queues passes and does not wait for them.
class Engine {
 public:
  Engine(std::unique_ptr<Decoder> decoder, const LanguageOptions& options);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine();

  const runtime::OpenDevice& device() const { return device_; }
  const kernel::Capabilities& capabilities() const { return capabilities_; }
  Statistics statistics() const { return resources_.statistics(); }
  int64_t vocabulary() const { return vocabulary_; }

  /// Waits for all work, and makes empty caches for `rows` rows of `length` tokens.
  void reset(int64_t rows, int64_t length);
  /// Puts `tokens` at the start of a row's caches. With `logits`, waits and fills them in for each token.
  void read_prompt(int64_t row, std::span<const std::int32_t> tokens, std::span<std::byte> logits = {});
  /// Gives each row the token that its next step reads, and that token's position.
  void begin_steps(Tokens tokens, Tokens positions, SamplerKind kind, SamplerSettings settings);
  /// `least` and `most` bound the rows' positions.
  void queue_step(int64_t least, int64_t most);
  std::size_t steps_queued() const { return steps_queued_; }
  /// Waits for the oldest queued step.
  Tokens take_tokens();
  /// Of the last step that was queued.
  Tensor logits();
  /// Waits for all work, and raises any fault in it.
  void finish();

  Profile profile(int64_t position);
  runtime::Executable& step_plan(int64_t rows);

 private:
  /// Work that has been started, and all that it uses.
  struct Flight {
    std::shared_ptr<const void> used;
    Tokens tokens{};  // That a step brings back.
    std::unique_ptr<drivers::Work> work{};
  };
  struct RecordedStep {
    std::array<runtime::Executable::Replay, 2> parts;
    std::unique_ptr<drivers::Recording> recording;
  };

  /// The plan called `name`, which is built on first use.
  runtime::Executable& plan(const std::string& name, const std::function<void(graph::Graph&)>& build);
  /// Those of a pass over all rows, or over one.
  std::vector<runtime::Place> inputs(const runtime::Place& tokens, const runtime::Place& logits,
                                     int64_t row = 0) const;
  Extents step_extents(int64_t least, int64_t most) const;
  void launch(runtime::Executable::Replay replay);
  void upload(const runtime::Place& place, std::span<const std::byte> bytes);
  void wait_for_oldest();
  void drain();

  std::unique_ptr<Decoder> decoder_;
  WeightStore weights_;
  runtime::OpenDevice& device_;
  kernel::Capabilities capabilities_;
  bool fuses_;
  runtime::Resources resources_;
  std::map<std::string, std::unique_ptr<runtime::Executable>> plans_;
  int64_t vocabulary_ = 0;
  std::vector<int64_t> token_bytes_;  // What one token takes of each cache.

  int64_t rows_ = 0;
  int64_t capacity_ = 0;
  runtime::Place prompt_;
  runtime::Place tokens_;
  runtime::Place positions_;
  runtime::Place settings_;
  runtime::Place logits_;
  std::vector<runtime::Place> caches_;
  SamplerKind sampler_{};
  std::map<std::tuple<int64_t, int64_t, SamplerKind>, std::shared_ptr<RecordedStep>> steps_;
  std::deque<Flight> flights_;
  std::size_t steps_queued_ = 0;
};

}  // namespace treadle::language
