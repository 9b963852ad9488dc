#include "api/stages.hpp"

#include <algorithm>
#include <ranges>

#include "base/check.hpp"
#include "base/log.hpp"
#include "graph/cutter.hpp"
#include "graph/fold.hpp"
#include "graph/primitives.hpp"

namespace treadle {
namespace {

constexpr std::size_t kMostQuestions = 8192;
constexpr int kMostAttempts = 16;

/// Ends a run that cannot go on as it is: it has no data, or it needs some sizes, or all, to be fixed.
struct Interruption : std::exception {
  explicit Interruption(bool all) : fixes_all(all) {}
  bool fixes_all;
};

}  // namespace

/// One attempt. It follows the stages that exist, and imports the model again only to go past them.
class Stages::Run final : public onnx::Oracle {
 public:
  /// With no `arguments`, it compiles the first stage and runs nothing.
  Run(Stages& model, const Arguments* arguments, bool fixes_all, const runtime::Destinations& destinations,
      Profile* profile)
      : model_(model),
        has_data_(arguments != nullptr),
        fixes_all_(fixes_all),
        destinations_(destinations),
        profile_(profile),
        key_(fixes_all ? "all" : ""),
        cutter_(model.input_count_ + 1) {
    if (arguments == nullptr) return;
    for (const auto& [name, size] : arguments->sizes) {
      const bool is_fixed = fixes_all || model.pinned_.contains(name);
      (is_fixed ? fixed_ : sizes_)[name] = size;
      key_ += is_fixed ? format(" {}", size) : " ?";
    }
    if (fixed_.empty() && !fixes_all) key_.clear();
    slots_ = arguments->tensors;
    slots_.emplace_back(DType::I64, std::vector<int64_t>{2}, entropy_.data());
  }

  std::vector<Tensor> finish() {
    for (auto found = model_.stages_.find(key_); found != model_.stages_.end();
         found = model_.stages_.find(key_)) {
      if (!found->second.asks) return conclude(found->second);
      ask(found->second);
    }
    const auto graph = timed("importing", [&] { return model_.importer_.value().import(fixed_, this); });
    if (!has_data_) {
      for (const auto& [name, x] : graph->outputs)
        model_.outputs_.push_back(describe_tensor(name, x->dtype, x->shape));
    }
    return conclude(stage_for(*graph, graph->outputs, {.asks = false}));
  }

  graph::Value answer(const onnx::Question& question) override {
    const graph::Value x = question.x;
    graph::Graph& graph = *x->graph;
    const std::size_t number = asked_++;
    check<UnsupportedError>(number < kMostQuestions, "more than {} shapes and branches depend on data",
                            kMostQuestions);
    const auto expressions = graph::symbols_of(x);
    const graph::Values keeps = expressions ? graph::Values() : cutter_.worth_keeping(x, question.live);
    if (number == answers_.size()) {
      std::vector<graph::Port> outputs;
      if (!expressions) outputs.push_back({"answer", x});
      for (const graph::Value keep : keeps) outputs.push_back({keep->source, keep});
      Stage stage{.expressions = expressions.value_or(Shape()),
                  .gives_sizes = question.as_sizes && (x->dtype == DType::I32 || x->dtype == DType::I64)};
      if (question.before) {
        const auto output = std::ranges::find(outputs, question.after, &graph::Port::value);
        const auto slot = cutter_.slot_of(question.before);
        ensure(output != outputs.end() && slot.has_value(), "what a stage feeds back is kept");
        stage.feedback.emplace(output - outputs.begin(), *slot);
      }
      ask(stage_for(graph, outputs, std::move(stage)));
    }
    cutter_.keep(keeps);
    const auto& [integers, floats] = answers_[number];
    return is_float(x->dtype) ? graph::constant(graph, x->dtype, x->shape, floats)
                              : graph::symbols(graph, x->dtype, x->shape, integers);
  }

  bool has_answered() const override { return asked_ > 0; }

  void fix(const Sym& size) override {
    substitute(size, [&](const Atom& atom) {
      model_.pinned_.insert(atom.name);
      return std::nullopt;
    });
    throw Interruption(false);
  }

 private:
  struct Answer {
    Shape integers{};
    Bytes floats{};
  };

  Stage& stage_for(const graph::Graph& whole, const std::vector<graph::Port>& outputs, Stage stage) {
    if (const auto found = model_.stages_.find(key_); found != model_.stages_.end()) return found->second;
    stage.requirements.assign_range(whole.requirements);
    if (has_data_) check_sizes(stage);
    if (!outputs.empty() || !stage.asks) {
      auto [first, slots] = cutter_.cut(whole, outputs);
      stage.slots = std::move(slots);
      stage.plan = model_.compiler_(
          [&, &made = first] { return made ? std::move(made) : cutter_.cut(whole, outputs).graph; },
          fixes_all_ ? std::optional(inputs_of(stage)) : std::nullopt);
    }
    return model_.stages_[key_] = std::move(stage);
  }

  void check_sizes(const Stage& stage) const {
    if (!fixes_all_ &&
        !(stage.plan ? stage.plan->accepts(sizes_) : runtime::all_hold(stage.requirements, sizes_)))
      throw Interruption(true);
  }

  std::vector<Tensor> inputs_of(const Stage& stage) const {
    std::vector<Tensor> inputs;
    for (const std::size_t slot : stage.slots) inputs.push_back(slots_[slot]);
    return inputs;
  }

  std::vector<Tensor> execute(Stage& stage, const runtime::Destinations& destinations) {
    stage.last_run = model_.runs_;
    check_sizes(stage);
    if (!stage.plan) return {};
    if (path_.empty() || path_.back() != stage.plan) path_.push_back(stage.plan);
    return stage.plan->run(inputs_of(stage), sizes_, destinations, profile_);
  }

  std::vector<Tensor> conclude(Stage& stage) {
    if (!has_data_) path_.push_back(stage.plan);
    std::vector<Tensor> outputs = has_data_ ? execute(stage, destinations_) : std::vector<Tensor>();
    model_.latest_ = std::move(path_);
    return outputs;
  }

  void ask(Stage& stage) {
    if (!has_data_) throw Interruption(false);
    std::vector<bool> kept{false};
    kept.resize(stage.plan ? stage.plan->plan().outputs.size() : 0, true);
    std::vector<Tensor> results = execute(stage, {kept});
    while (stage.feedback && results[0].bytes()[0] != std::byte{0}) {
      slots_[stage.feedback->second] = results[stage.feedback->first];
      results = execute(stage, {kept});
    }
    Answer& answer = answers_.emplace_back();
    std::vector<int64_t> values = evaluate(stage.expressions, sizes_);
    if (!results.empty()) {
      slots_.append_range(std::span(results).subspan(1));
      const auto bytes = results[0].bytes();
      const DType dtype = results[0].dtype();
      if (is_float(dtype)) answer.floats = Bytes::copy_of(bytes);
      for (std::size_t at = 0; !is_float(dtype) && at < bytes.size(); at += size_of(dtype))
        values.push_back(Scalar::load(dtype, &bytes[at]).as_int());
    }
    for (const int64_t value : values) {
      const std::string name = format("#{}.{}", answers_.size(), answer.integers.size());
      const bool is_size = stage.gives_sizes && !fixes_all_ && !model_.pinned_.contains(name) && value > 0 &&
                           value < std::numeric_limits<std::int32_t>::max();
      if (is_size) sizes_[name] = value;
      answer.integers.push_back(is_size ? Sym::size(name) : value);
    }
    const std::string history =
        format("{}, {}, {}", key_, join(answer.integers), digest(answer.floats.span()));
    key_ = digest(std::as_bytes(std::span(history)));
  }

  Stages& model_;
  bool has_data_;
  bool fixes_all_;
  const runtime::Destinations& destinations_;
  Profile* profile_;
  std::array<std::uint64_t, 2> entropy_{model_.entropy_, model_.runs_};
  Sizes fixed_;
  Sizes sizes_;
  std::string key_;
  std::vector<Tensor> slots_;
  std::vector<Answer> answers_;
  std::vector<Plan> path_;
  graph::Cutter cutter_;
  std::size_t asked_ = 0;
};

Stages::Stages(onnx::Importer importer, Compiler compiler, bool always_fixed)
    : importer_(std::move(importer)),
      compiler_(std::move(compiler)),
      always_fixed_(always_fixed),
      input_count_(importer_->inputs().size()) {
  try {
    Run(*this, nullptr, false, {}, nullptr).finish();
  } catch (const Interruption&) {
    for (const auto& output : importer_->outputs())
      outputs_.push_back(describe_tensor(output.name, output.dtype, output.shape));
    return;
  }
  most_spare_stages_ = 8;
  if (!always_fixed && std::ranges::all_of(importer_->inputs(), is_static, &Declared::shape))
    importer_.reset();
}

std::vector<Tensor> Stages::run(const Arguments& arguments, const runtime::Destinations& destinations,
                                Profile* profile) {
  forget_old_stages();
  ++runs_;
  bool fixes_all = always_fixed_ || std::ranges::contains(arguments.sizes | std::views::values, 0);
  for (int attempt = 1;; ++attempt) {
    if (profile != nullptr) *profile = {};
    try {
      return Run(*this, &arguments, fixes_all, destinations, profile).finish();
    } catch (const Interruption& interruption) {
      ensure(!fixes_all, "a run with fixed sizes is not interrupted");
      fixes_all = interruption.fixes_all || attempt == kMostAttempts;
    }
  }
}

void Stages::forget_old_stages() {
  if (stages_.size() <= most_spare_stages_) return;
  std::vector<std::pair<std::uint64_t, std::string>> spare;
  for (const auto& [key, stage] : stages_) {
    if (stage.last_run != runs_ && !key.empty()) spare.emplace_back(stage.last_run, key);
  }
  std::ranges::sort(spare, std::greater());
  for (const auto& [run, key] : spare | std::views::drop(most_spare_stages_ - 1)) stages_.erase(key);
}

}  // namespace treadle
