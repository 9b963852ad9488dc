#include "api/programs.hpp"

#include <algorithm>
#include <ranges>

#include "base/check.hpp"
#include "graph/copy.hpp"

namespace treadle {

Programs::Programs(const file::Contents& contents, const DeviceInfo& device, Finder find, Compiler compiler,
                   bool always_fixed)
    : contents_(contents),
      device_(device),
      find_(std::move(find)),
      compiler_(std::move(compiler)),
      always_fixed_(always_fixed),
      plans_(contents.programs.size()) {
  check<UnsupportedError>(!always_fixed || contents.counters.empty(),
                          "a model whose sizes change with each run cannot be tuned");
  for (const auto& [name, dtype, shape] : contents.outputs)
    outputs_.push_back(describe_tensor(name, dtype, shape));
  latest_ = {general_plan(plans_.size() - 1)};
  reset();
}

void Programs::reset() {
  for (const auto& [i, state] : std::views::enumerate(contents_.state)) {
    const Tensor host(state.dtype, constants_of(state.shape));
    if (state.initial) {
      std::ranges::copy(state.initial->span(), host.bytes().data());
    } else {
      std::ranges::fill(host.bytes(), std::byte{});
    }
    if (i == std::ssize(state_)) {
      state_.push_back(host.to(device_));
    } else {
      const Tensor::Memory& memory = *state_[i].memory();
      memory.device.device->run(std::array{memory.place.transfer(host.bytes())}, nullptr, {});
    }
  }
  for (const file::Counter& counter : contents_.counters) counters_[counter.name] = 1;
}

const Runner::Plan& Programs::general_plan(std::size_t program) {
  const file::Program& stored = contents_.programs[program];
  Plan& plan = plans_[program];
  if (!plan) plan = find_(stored);
  if (!plan) plan = compiler_([&] { return graph::copy(*stored.graph); }, std::nullopt);
  return plan;
}

std::size_t Programs::program_for(Sizes& sizes) const {
  const Sizes given = sizes;
  std::vector<std::string> empty;
  for (const auto& [name, size] : given) {
    if (size == 0) sizes.erase(empty.emplace_back(name));
  }
  std::string reason;
  for (const auto& [i, program] : std::views::enumerate(contents_.programs)) {
    if (program.empty != empty) continue;
    if (plans_[i] && plans_[i]->accepts(sizes)) return i;
    const auto& requirements = program.graph->requirements;
    const auto broken =
        std::ranges::find_if(requirements, [&](const Sym& x) { return evaluate(x, sizes) < 0; });
    if (broken == requirements.end()) return i;
    reason = format(": it needs {} to be 0 or more", *broken);
  }
  fail("the model does not take {}{}",
       join(given, ", ", [](const auto& size) { return format("{} = {}", size.first, size.second); }),
       reason);
}

/// Sizes that are known let a plan split a tensor that is larger than a binding.
Runner::Plan Programs::fixed_plan(const graph::Graph& graph, const Sizes& sizes,
                                  const std::vector<Tensor>& inputs) {
  constexpr std::size_t kMostKept = 8;
  const auto found = std::ranges::find(fixed_, sizes, &std::pair<Sizes, Plan>::first);
  if (found != fixed_.end()) {
    fixed_.splice(fixed_.begin(), fixed_, found);
  } else {
    fixed_.emplace_front(sizes, compiler_([&] { return graph::copy(graph, sizes); }, inputs));
    if (fixed_.size() > kMostKept) fixed_.pop_back();
  }
  return fixed_.front().second;
}

std::vector<Tensor> Programs::run(const Arguments& arguments, const runtime::Destinations& destinations,
                                  Profile* profile) {
  Sizes sizes = arguments.sizes;
  sizes.insert_range(counters_);
  Sizes advanced = counters_;
  for (const auto& [name, step, most] : contents_.counters) {
    const int64_t before = counters_[name] - 1;
    const int64_t added = evaluate(step, sizes);
    check(added >= 0 && added <= most - before,
          "the model has taken {} of its {} {}, so it cannot take {} more until it is reset", before, most,
          name, added);
    advanced[name] += added;
  }

  const std::size_t number = program_for(sizes);
  std::vector<Tensor> inputs = arguments.tensors;
  // A profile runs the plan many times, so it gets a copy of the state.
  for (const Tensor& tensor : state_) inputs.push_back(profile == nullptr ? tensor : tensor.to_host());
  std::array<std::uint64_t, 2> entropy{entropy_, ++runs_};
  const graph::Graph& graph = *contents_.programs[number].graph;
  if (inputs.size() < graph.inputs.size())
    inputs.emplace_back(DType::I64, std::vector<int64_t>{2}, entropy.data());

  const Plan& general = general_plan(number);
  latest_ = {!always_fixed_ && general->accepts(sizes) ? general : fixed_plan(graph, sizes, inputs)};
  std::vector<Tensor> outputs = latest_[0]->run(inputs, sizes, destinations, profile);
  if (profile == nullptr) counters_ = std::move(advanced);
  return outputs;
}

}  // namespace treadle
