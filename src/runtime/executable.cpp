#include "runtime/executable.hpp"

#include <algorithm>
#include <chrono>

#include "base/check.hpp"
#include "runtime/launches.hpp"

namespace treadle::runtime {
namespace {

constexpr std::size_t kMaxReplays = 64;
constexpr std::size_t kMaxSpares = 4;
constexpr int kProfileRepeats = 5;

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

}  // namespace

Executable::Executable(plan::Plan plan, Resources& resources)
    : plan_(std::move(plan)),
      resources_(resources),
      buffers_(plan_.buffers.size()),
      capacities_(plan_.buffers.size()),
      spares_(plan_.inputs.size() + plan_.outputs.size()),
      pipelines_(plan_.kernels.size()),
      variants_used_(plan_.steps.size()) {
  std::vector<Bytes> constants;
  std::vector<std::size_t> places;
  for (std::size_t i = 0; i < buffers_.size(); ++i) {
    if (auto constant = std::exchange(plan_.buffers[i].constant, std::nullopt)) {
      capacities_[i] = padded(static_cast<int64_t>(constant->size()));
      constants.push_back(std::move(*constant));
      places.push_back(i);
    }
  }
  const auto uploaded = resources.upload(constants);
  for (std::size_t i = 0; i < places.size(); ++i) buffers_[places[i]] = uploaded[i];
  if (plan_.status) {
    buffers_[*plan_.status] = resources.allocate(sizeof(Status));
    capacities_[*plan_.status] = padded(sizeof(Status));
    clear_status();
  }
  ++resources.counts.plans;
}

bool Executable::accepts(const Sizes& sizes) const {
  if (std::ranges::contains(replays_, sizes, &Replay::sizes)) return true;
  return std::ranges::all_of(sizes, [](const auto& size) { return size.second > 0; }) &&
         all_hold(plan_.requirements, sizes);
}

std::vector<Tensor> Executable::run(const std::vector<Tensor>& inputs, const Sizes& sizes,
                                    const Destinations& destinations, Profile* profile) {
  std::vector<Place> ports;
  std::vector<drivers::Transfer> uploads;
  for (const Tensor& input : inputs) {
    if (input.memory() != nullptr) {
      ports.push_back(input.memory()->place);
      continue;
    }
    ports.push_back(spare_place(ports.size(), std::ssize(input.bytes())));
    uploads.push_back(ports.back().transfer(input.bytes()));
  }
  std::vector<Tensor> outputs;
  std::vector<drivers::Transfer> downloads;
  for (const plan::Port& port : plan_.outputs) {
    const std::vector<int64_t> shape = evaluate(port.shape, sizes);
    ports.push_back(spare_place(ports.size(), evaluate(product(port.shape), sizes) * size_of(port.dtype)));
    if (destinations.kept[outputs.size()]) {
      outputs.emplace_back(port.dtype, shape, Tensor::Memory{resources_.open_device(), ports.back()});
    } else {
      outputs.push_back(destinations.host ? destinations.host(outputs.size(), port.dtype, shape)
                                          : Tensor(port.dtype, shape));
      downloads.push_back(ports.back().transfer(outputs.back().bytes()));
    }
  }
  const Replay& replay = replay_for(sizes, ports);
  Status status{};
  if (plan_.status) downloads.push_back(transfer(*plan_.status, std::as_writable_bytes(std::span(status))));
  resources_.device().run(uploads, replay.recording.get(), downloads);
  raise_faults(status);
  if (profile != nullptr) {
    const Profile part = time(replay);
    profile->launches.append_range(part.launches);
    profile->replay_microseconds += part.replay_microseconds;
  }
  return outputs;
}

/// A place comes round again once no tensor holds it, and so do the recordings that use it.
Place Executable::spare_place(std::size_t port, int64_t bytes) {
  std::vector<Spare>& spares = spares_[port];
  const auto is_free = [](const Spare& spare) { return spare.place.buffer.use_count() == 1; };
  for (const Spare& spare : spares) {
    if (is_free(spare) && spare.bytes >= bytes) return spare.place;
  }
  std::erase_if(spares, is_free);
  if (spares.size() == kMaxSpares) spares.erase(spares.begin());
  return spares.emplace_back(resources_.allocate(bytes), padded(bytes)).place;
}

void Executable::check_status() {
  Status status{};
  if (plan_.status)
    resources_.device().run({}, nullptr,
                            std::array{transfer(*plan_.status, std::as_writable_bytes(std::span(status)))});
  raise_faults(status);
}

void Executable::raise_faults(const Status& status) {
  if (status == Status{}) return;
  clear_status();
  raise_fault(status, [&](std::uint32_t step) { return plan_.steps.at(step - 1).fallible_sources; });
}

Profile Executable::time(const Replay& replay) {
  const Sizes& sizes = replay.sizes;
  Profile profile;
  std::vector<std::vector<double>> times(replay.launches.size());
  std::vector<double> replays;
  for (int repeat = 0; repeat < kProfileRepeats; ++repeat) {
    auto next = times.begin();
    for (const double microseconds : resources_.device().time(replay.dispatches))
      next++->push_back(microseconds);
    const auto start = std::chrono::steady_clock::now();
    resources_.device().run({}, replay.recording.get(), {});
    replays.push_back(
        std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count());
  }
  for (const auto& [step, launch] : replay.launches) {
    profile.launches.push_back({plan_.kernels[launch->kernel].name, step->sources,
                                median(times[profile.launches.size()]), evaluate(launch->traffic, sizes),
                                evaluate(launch->flops, sizes)});
  }
  profile.replay_microseconds = median(replays);
  return profile;
}

Executable::Replay Executable::bind(const Sizes& sizes, const std::vector<Place>& inputs) {
  for (const Sym& requirement : plan_.requirements) {
    check<UnsupportedError>(evaluate(requirement, sizes) >= 0,
                            "the model needs {} to be 0 or more, but it is {}", requirement,
                            evaluate(requirement, sizes));
  }
  Replay replay = prepared_at(sizes, inputs);
  replay.buffers = buffers_;
  for (std::size_t i = 0; i < inputs.size(); ++i) replay.buffers[plan_.inputs[i].buffer] = inputs[i];
  return replay;
}

/// `ports` are the places of the inputs, and then perhaps of the outputs.
Executable::Replay Executable::prepared_at(const Sizes& sizes, const std::vector<Place>& ports) {
  const auto buffer_of = [&](std::size_t i) {
    return i < plan_.inputs.size() ? plan_.inputs[i].buffer
                                   : plan_.outputs.at(i - plan_.inputs.size()).buffer;
  };
  for (std::size_t i = 0; i < ports.size(); ++i) {
    buffers_[buffer_of(i)] = ports[i];
    capacities_[buffer_of(i)] = std::numeric_limits<int64_t>::max();
  }
  Replay replay = prepared(sizes);
  for (std::size_t i = 0; i < ports.size(); ++i) {
    buffers_[buffer_of(i)] = {};
    replay.ports.emplace_back(ports[i].buffer, ports[i].offset);
  }
  return replay;
}

void Executable::compile_variants() { compile_kernels(all_launches()); }

Executable::Replay Executable::all_launches() const {
  Replay all;
  for (const plan::Step& step : plan_.steps) {
    for (const plan::Variant& variant : step.variants) {
      for (const plan::Launch& launch : variant.launches) all.launches.emplace_back(&step, &launch);
    }
  }
  return all;
}

std::vector<std::vector<std::vector<drivers::Dispatch>>> Executable::every_variant() {
  const Replay all = all_launches();
  grow_buffers(all);
  compile_kernels(all);
  std::vector<std::vector<std::vector<drivers::Dispatch>>> steps;
  for (const plan::Step& step : plan_.steps) {
    auto& variants = steps.emplace_back();
    for (const plan::Variant& variant : step.variants) {
      auto& dispatches = variants.emplace_back();
      for (const plan::Launch& launch : variant.launches) dispatches.push_back(dispatch_for(launch, {}));
    }
  }
  return steps;
}

Executable::Replay& Executable::replay_for(const Sizes& sizes, const std::vector<Place>& ports) {
  const auto serves = [&](const Replay& replay) {
    return replay.sizes == sizes &&
           std::ranges::equal(replay.ports, ports, [](const auto& was, const Place& is) {
             return was.first.lock() == is.buffer && was.second == is.offset;
           });
  };
  if (const auto found = std::ranges::find_if(replays_, serves); found != replays_.end()) {
    replays_.splice(replays_.begin(), replays_, found);
    return replays_.front();
  }
  std::erase_if(replays_, [](const Replay& replay) {
    return std::ranges::any_of(replay.ports, [](const auto& port) { return port.first.expired(); });
  });
  Replay replay = prepared_at(sizes, ports);
  replay.recording = resources_.device().record(replay.dispatches);
  ++resources_.counts.recordings;
  if (replays_.size() == kMaxReplays) replays_.pop_back();
  return replays_.emplace_front(std::move(replay));
}

Executable::Replay Executable::prepared(const Sizes& sizes) {
  Replay replay{sizes};
  choose_launches(replay);
  grow_buffers(replay);
  compile_kernels(replay);
  for (const auto& [step, launch] : replay.launches)
    replay.dispatches.push_back(dispatch_for(*launch, sizes));
  return replay;
}

void Executable::choose_launches(Replay& replay) {
  for (std::size_t i = 0; i < plan_.steps.size(); ++i) {
    const plan::Step& step = plan_.steps[i];
    const plan::Variant& variant = variant_for(step, replay.sizes);
    for (const plan::Launch& launch : variant.launches) replay.launches.emplace_back(&step, &launch);
    variants_used_[i].insert(&variant);
    int& most = resources_.counts.most_variants;
    most = std::max(most, static_cast<int>(variants_used_[i].size()));
  }
}

void Executable::compile_kernels(const Replay& replay) {
  std::set<int> missing;
  for (const auto& [step, launch] : replay.launches) {
    if (!pipelines_[launch->kernel]) missing.insert(launch->kernel);
  }
  std::vector<const plan::Kernel*> kernels;
  for (const int kernel : missing) kernels.push_back(&plan_.kernels[kernel]);
  const auto compiled = resources_.compile(kernels);
  auto next = compiled.begin();
  for (const int kernel : missing) pipelines_[kernel] = *next++;
}

void Executable::grow_buffers(const Replay& replay) {
  std::vector<int64_t> needed(buffers_.size());
  const auto need = [&](int buffer, const Sym& bytes) {
    needed[buffer] = std::max(needed[buffer], padded(evaluate(bytes, replay.sizes)));
  };
  for (const auto* ports : {&plan_.inputs, &plan_.outputs}) {
    for (const plan::Port& port : *ports) need(port.buffer, product(port.shape) * size_of(port.dtype));
  }
  for (const auto& [step, launch] : replay.launches) {
    for (const plan::Binding& binding : launch->bindings)
      need(binding.buffer, binding.bytes + binding.offset);
  }
  for (std::size_t i = 0; i < buffers_.size(); ++i) {
    if (needed[i] <= capacities_[i]) continue;
    replays_.clear();
    buffers_[i] = {};
    capacities_[i] = 0;
    buffers_[i] = resources_.allocate(needed[i]);
    capacities_[i] = needed[i];
  }
}

drivers::Dispatch Executable::dispatch_for(const plan::Launch& launch, const Sizes& sizes) const {
  drivers::Dispatch dispatch = unbound_dispatch(plan_, launch, sizes, resources_.capabilities());
  dispatch.pipeline = pipelines_[launch.kernel].get();
  for (std::size_t i = 0; i < launch.bindings.size(); ++i) {
    const Place& place = buffers_[launch.bindings[i].buffer];
    dispatch.bindings[i].buffer = place.buffer.get();
    dispatch.bindings[i].offset += place.offset;
  }
  return dispatch;
}

std::vector<drivers::Transfer> Executable::uploads(const std::vector<Tensor>& inputs) const {
  std::vector<drivers::Transfer> transfers;
  for (const plan::Port& port : plan_.inputs)
    transfers.push_back(transfer(port.buffer, inputs[transfers.size()].bytes()));
  return transfers;
}

void Executable::clear_status() {
  Status zeros{};
  resources_.device().run(
      std::array{transfer(plan_.status.value(), std::as_writable_bytes(std::span(zeros)))}, nullptr, {});
}

}  // namespace treadle::runtime
