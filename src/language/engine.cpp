#include "language/engine.hpp"

#include <algorithm>
#include <bit>

#include "base/check.hpp"
#include "base/log.hpp"
#include "compile/compile.hpp"
#include "graph/matvec.hpp"

namespace treadle::language {
namespace {

using runtime::Executable;
using runtime::Place;

constexpr int64_t kMostChunk = 1024;  // Tokens of a prompt in one pass, which bounds its temporary memory.
constexpr int64_t kMostLogitBytes = int64_t{32} << 20;
constexpr std::size_t kMostRecordings = 64;

/// Few rows get a plan of their own, with matrix-vector products. More share one, for which this is 0.
int64_t fixed_rows(int64_t rows) { return rows <= graph::kMostMatvecRows ? rows : 0; }

drivers::Transfer transfer(const Place& place, std::span<std::byte> host) {
  return {place.buffer.get(), host, place.offset};
}

double gibibytes(int64_t bytes) { return static_cast<double>(bytes) / (1 << 30); }

}  // namespace

Engine::Engine(std::unique_ptr<Decoder> decoder, const LanguageOptions& options)
    : decoder_(std::move(decoder)),
      weights_(options.weight_bits),
      device_(runtime::open_device(options.driver)),
      capabilities_(device_.adapter.capabilities),
      fuses_(without(options.disable, capabilities_).fuse),
      resources_(device_) {
  try {
    const std::vector<plan::Port>& ports = step_plan(1).plan().inputs;
    vocabulary_ = ops::fixed(ports.back().shape.back());
    for (const plan::Port& cache : std::span(ports).subspan(kCaches, ports.size() - kCaches - 1))
      token_bytes_.push_back(ops::fixed(cache.shape[1] * cache.shape[3]) * size_of(cache.dtype));
  } catch (const OutOfMemoryError& error) {
    fail<OutOfMemoryError>("the model is too large for {}{} ({})", device_.adapter.info.name,
                           options.weight_bits == 4 ? "" : "; quantised weights take less memory",
                           error.what());
  }
  prompt_ = resources_.allocate(kMostChunk * 4);
  settings_ = resources_.allocate(sizeof(SamplerSettings));
}

Engine::~Engine() {
  try {
    drain();
  } catch (const Error& error) {
    log(Log::Devices, "{}", error.what());
  }
}

Executable& Engine::plan(const std::string& name, const std::function<void(graph::Graph&)>& build) {
  if (const auto found = plans_.find(name); found != plans_.end()) return *found->second;
  graph::Graph graph;
  build(graph);
  auto executable = std::make_unique<Executable>(
      compile(graph, capabilities_, {.fuse = fuses_, .shares_weights = true}), resources_);
  log(Log::Timings, "planned {}, in {} steps", name, executable->plan().steps.size());
  return *(plans_[name] = std::move(executable));
}

Executable& Engine::step_plan(int64_t rows) {
  return plan(format("a step of {} rows", fixed_rows(rows)),
              [&](graph::Graph& graph) { build_step(graph, *decoder_, weights_, fixed_rows(rows)); });
}

void Engine::reset(int64_t rows, int64_t length) {
  drain();
  const int64_t capacity = round_up(length, kCacheStep);
  if (rows != rows_ || capacity > capacity_ || capacity * 2 < capacity_) {
    rows_ = 0;
    steps_.clear();
    caches_.clear();
    try {
      for (const int64_t bytes : token_bytes_) {
        check<OutOfMemoryError>(rows * capacity * bytes <= capabilities_.max_binding_bytes,
                                "the device binds at most {} bytes at once", capabilities_.max_binding_bytes);
        caches_.push_back(resources_.allocate(rows * capacity * bytes));
      }
    } catch (const OutOfMemoryError& error) {
      caches_.clear();
      fail<OutOfMemoryError>(
          "the cache for {} x {} tokens takes {:.2f} GiB, which is too large for {}; ask for fewer tokens or "
          "prompts ({})",
          rows, length, gibibytes(rows * capacity * std::ranges::fold_left(token_bytes_, 0, std::plus())),
          device_.adapter.info.name, error.what());
    }
    tokens_ = resources_.allocate(rows * 4);
    positions_ = resources_.allocate(rows * 4);
    logits_ = resources_.allocate(rows * vocabulary_ * 4);
    rows_ = rows;
    capacity_ = capacity;
  }
  // A step reads places past its position. They get no weight, but must be finite.
  Executable::Replay all;
  for (std::size_t i = 0; i < caches_.size(); ++i) {
    const Executable::Replay one =
        plan("an eraser", build_eraser)
            .bind({{"count", rows_ * capacity_ * token_bytes_[i] / 16}}, {caches_[i]});
    all.dispatches.append_range(one.dispatches);
  }
  launch(std::move(all));
}

std::vector<Place> Engine::inputs(const Place& tokens, const Place& logits, int64_t row) const {
  std::vector<Place> places{tokens, positions_};
  for (std::size_t i = 0; i < caches_.size(); ++i)
    places.push_back({caches_[i].buffer, row * capacity_ * token_bytes_[i]});
  if (logits.buffer) places.push_back(logits);
  return places;
}

void Engine::read_prompt(int64_t row, std::span<const std::int32_t> tokens, std::span<std::byte> logits) {
  if (tokens.empty()) return;
  const bool with_logits = !logits.empty();
  Executable& pass = plan(with_logits ? "a prompt with logits" : "a prompt", [&](graph::Graph& graph) {
    build_prompt(graph, *decoder_, weights_, with_logits);
  });
  const int64_t line = vocabulary_ * 4;
  const int64_t chunk =
      std::min(std::ssize(tokens),
               with_logits ? std::clamp<int64_t>(kMostLogitBytes / line, 1, kMostChunk) : kMostChunk);
  const Place results = with_logits ? resources_.allocate(chunk * line) : Place();
  for (int64_t first = 0; first < std::ssize(tokens); first += chunk) {
    const int64_t count = std::min(chunk, std::ssize(tokens) - first);
    upload(prompt_, std::as_bytes(tokens.subspan(first, count)));
    launch(
        pass.bind(Extents{1, count, first, first + count, capacity_}.sizes(), inputs(prompt_, results, row)));
    if (with_logits)
      device_.device->run({}, nullptr,
                          std::array{transfer(results, logits.subspan(first * line, count * line))});
  }
}

void Engine::begin_steps(Tokens tokens, Tokens positions, SamplerKind kind, SamplerSettings settings) {
  upload(tokens_, std::as_bytes(std::span(tokens)));
  upload(positions_, std::as_bytes(std::span(positions)));
  upload(settings_, std::as_bytes(std::span(&settings, 1)));
  sampler_ = kind;
  // So that a longer context compiles nothing.
  step_plan(rows_).compile_variants();
}

/// One recording serves a range of positions, and reads at most an eighth more of the cache than it needs.
Extents Engine::step_extents(int64_t least, int64_t most) const {
  const auto grain = [](int64_t position) {
    return std::max(kCacheStep,
                    static_cast<int64_t>(std::bit_floor(static_cast<std::uint64_t>(position))) / 8);
  };
  return {rows_, 1, least / grain(least) * grain(least), std::min(round_up(most + 1, grain(most)), capacity_),
          capacity_};
}

void Engine::queue_step(int64_t least, int64_t most) {
  const Extents extents = step_extents(least, most);
  if (steps_.size() > kMostRecordings) steps_.clear();
  std::shared_ptr<RecordedStep>& step = steps_[{extents.floor, extents.span, sampler_}];
  if (!step) {
    Executable& sampler =
        plan(format("a sampler of {} rows: {} {} {}", fixed_rows(rows_), sampler_.draws, sampler_.top_k,
                    sampler_.top_p),
             [&](graph::Graph& graph) { build_sampler(graph, sampler_, fixed_rows(rows_), vocabulary_); });
    RecordedStep fresh{{step_plan(rows_).bind(extents.sizes(), inputs(tokens_, logits_)),
                        sampler.bind(extents.sizes(), {tokens_, positions_, settings_, logits_})},
                       nullptr};
    std::vector<drivers::Dispatch> both = fresh.parts[0].dispatches;
    both.append_range(fresh.parts[1].dispatches);
    fresh.recording = device_.device->record(both);
    ++resources_.counts.recordings;
    step = std::make_shared<RecordedStep>(std::move(fresh));
  }
  Flight flight{step, Tokens(rows_)};
  const drivers::Transfer download = transfer(tokens_, std::as_writable_bytes(std::span(flight.tokens)));
  flight.work =
      device_.device->start({.dispatches{}, .recording = step->recording.get(), .download = &download});
  flights_.push_back(std::move(flight));
  ++steps_queued_;
}

Tokens Engine::take_tokens() {
  for (;; flights_.pop_front()) {
    wait_for_oldest();
    if (flights_.front().tokens.empty()) continue;
    Tokens tokens = std::move(flights_.front().tokens);
    flights_.pop_front();
    --steps_queued_;
    return tokens;
  }
}

Tensor Engine::logits() {
  const Tensor result(DType::F32, {rows_, vocabulary_});
  device_.device->run({}, nullptr, std::array{transfer(logits_, result.bytes())});
  return result;
}

void Engine::finish() {
  drain();
  for (const auto& [name, executable] : plans_) executable->check_status();
}

Profile Engine::profile(int64_t position) {
  drain();
  Executable& step = step_plan(rows_);
  Executable::Replay replay = step.bind(step_extents(position, position).sizes(), inputs(tokens_, logits_));
  replay.recording = device_.device->record(replay.dispatches);
  return step.time(replay);
}

void Engine::launch(Executable::Replay replay) {
  const auto used = std::make_shared<const Executable::Replay>(std::move(replay));
  for (std::span rest(used->dispatches); !rest.empty();) {
    const std::size_t count = std::min(rest.size(), drivers::Batch::kMostDispatches);
    flights_.push_back({used, {}, device_.device->start({rest.first(count)})});
    rest = rest.subspan(count);
  }
}

void Engine::upload(const Place& place, std::span<const std::byte> bytes) {
  // Each waiting upload holds a staging buffer.
  for (; flights_.size() > 32; flights_.pop_front()) wait_for_oldest();
  const drivers::Transfer upload = transfer(place, {const_cast<std::byte*>(bytes.data()), bytes.size()});
  flights_.push_back({nullptr, {}, device_.device->start({.dispatches{}, .upload = &upload})});
}

void Engine::wait_for_oldest() {
  drivers::poll(device_.adapter.info.software, [&] { return flights_.front().work->done(); });
}

void Engine::drain() {
  for (; !flights_.empty(); flights_.pop_front()) wait_for_oldest();
  steps_queued_ = 0;
}

}  // namespace treadle::language
