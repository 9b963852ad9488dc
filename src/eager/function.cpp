// Finds the plan for a call: one that has served these very tokens, one whose pattern they fit, or a new one.
#include <algorithm>
#include <unordered_map>

#include "base/check.hpp"
#include "base/log.hpp"
#include "eager/program.hpp"

namespace treadle::aten {
namespace {

constexpr std::size_t kMostPrograms = 512;
constexpr std::size_t kMostLaunches = std::size_t{1} << 16;
constexpr std::size_t kMostExamples = 48;
/// An early call that is dropped has wasted a run, so the next ones are passed over.
constexpr int kPassedOver = 256;

struct Hash {
  std::size_t operator()(const Tokens& tokens) const {
    return std::hash<std::string_view>()(
        {reinterpret_cast<const char*>(tokens.data()), tokens.size() * sizeof(int64_t)});
  }
};

/// The calls of one layout class.
struct Family {
  std::deque<Tokens> examples;
  std::list<Program> programs;
};

bool are_same(const Inputs& a, const Inputs& b) {
  return a.tokens == b.tokens && a.tensors == b.tensors && a.numbers == b.numbers;
}

bool has_large_tensor(const Inputs& inputs) {
  return std::ranges::any_of(inputs.tensors, [](const Inputs::Tensor& x) {
    return x.block != nullptr && x.block->bytes > (1 << 20);
  });
}

}  // namespace

struct Function::State {
  explicit State(Importer given) : importer(std::move(given)) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  ~State() {
    try {
      forget();
    } catch (const Error& error) {
      log(Log::Always, "{}", error.what());
    }
  }

  /// Kernels must outlast the work that uses them.
  void forget() {
    if (runtime == nullptr) return;
    const std::scoped_lock lock(runtime->mutex);
    runtime->drop_early_call();
    runtime->queue.finish();
    instances.clear();
    families.clear();
    programs = launches = 0;
  }

  const Program::Instance* known(const Inputs& inputs) const {
    if (const auto found = instances.find(inputs.tokens); found != instances.end()) {
      for (const Program::Instance& instance : found->second) {
        if (instance.program->takes_numbers(inputs)) return &instance;
      }
    }
    return nullptr;
  }

  const Program::Instance& find(const Inputs& inputs) {
    if (const Program::Instance* instance = known(inputs)) return *instance;
    if (programs >= kMostPrograms) forget();
    if (launches >= kMostLaunches) {
      instances.clear();
      launches = 0;
    }
    // A large tensor's short axes want kernels of their own.
    const int64_t kept = !importer.is_graph() && has_large_tensor(inputs) ? 8 : 1;
    Program::Instance made = instantiate(families[layout_class(inputs.tokens, kept)], inputs);
    launches += made.launches.size() + 16;
    return instances[inputs.tokens].emplace_back(std::move(made));
  }

  Program::Instance instantiate(Family& family, const Inputs& inputs) {
    for (Program& program : family.programs) {
      if (auto instance = program.instantiate(inputs)) return std::move(*instance);
    }
    // Kernels for fixed sizes are faster, so large tensors get more of them.
    const auto varying = changing_tokens(inputs.tokens, family.examples,
                                         importer.is_graph()        ? 1
                                         : has_large_tensor(inputs) ? 8
                                                                    : 2);
    family.examples.push_front(inputs.tokens);
    family.examples.resize(std::min(family.examples.size(), kMostExamples));
    ++programs;
    if (varying) {
      try {
        if (auto instance =
                family.programs.emplace_back(*runtime, importer, inputs, Pattern(inputs.tokens, *varying))
                    .instantiate(inputs))
          return std::move(*instance);
        family.programs.pop_back();
      } catch (const Error& error) {
        // Some op needs these sizes fixed. Or the call is wrong, which the plan for fixed sizes will say.
        log(Log::Timings, "sizes stay fixed: {}", error.what());
      }
    }
    auto instance =
        family.programs.emplace_front(*runtime, importer, inputs, Pattern(inputs.tokens)).instantiate(inputs);
    check(instance.has_value(), "the sizes of the tensors do not fit together");
    return std::move(*instance);
  }

  Importer importer;
  Runtime::State* runtime = nullptr;
  std::unordered_map<Tokens, Family, Hash> families;
  std::unordered_map<Tokens, std::vector<Program::Instance>, Hash> instances;
  std::size_t programs = 0;
  std::size_t launches = 0;
  int to_pass_over = 0;
};

namespace {

std::shared_ptr<Function::State> share(Importer importer) {
  return {new Function::State(std::move(importer)), [](Function::State* state) {
            if (!is_abandoned()) delete state;
          }};
}

}  // namespace

Function::Function(const std::string& op, const std::vector<std::string>& names)
    : state_(share({op, names})) {}

Function::Function(const std::string& graph) : state_(share(Importer(graph))) {}

bool Function::supports(std::string_view op, bool eager) { return Importer::supports(op, eager); }

std::vector<Output> Function::call(Runtime& runtime, Inputs& inputs, const Foreign* foreign) const {
  check_not_forked();
  place_tensors(inputs);
  const std::scoped_lock lock(runtime.state().mutex);
  if (state_->runtime == nullptr) state_->runtime = &runtime.state();
  check(state_->runtime == &runtime.state(), "a function stays on the device that it first ran on");
  auto& early = runtime.state().early_call;
  if (early && early->function == state_.get() && are_same(early->inputs, inputs)) {
    state_->to_pass_over = 0;
    return std::exchange(early, std::nullopt).value().outputs;
  }
  runtime.state().drop_early_call();
  const Program::Instance& instance = state_->find(inputs);
  return instance.program->run(instance, inputs, foreign);
}

void Function::start_early(Runtime& runtime, Inputs inputs) const {
  check_not_forked();
  place_tensors(inputs);
  Runtime::State& shared = runtime.state();
  const std::scoped_lock lock(shared.mutex);
  shared.drop_early_call();
  if (state_->to_pass_over > 0) {
    --state_->to_pass_over;
    return;
  }
  const Program::Instance* instance = state_->known(inputs);
  if (instance == nullptr || !instance->program->is_pure() || shared.may_have_faulted || shared.profile)
    return;
  state_->to_pass_over = kPassedOver;
  std::vector<Output> outputs = instance->program->run(*instance, inputs, nullptr);
  shared.early_call = {state_.get(), std::move(inputs), std::move(outputs)};
}

}  // namespace treadle::aten
