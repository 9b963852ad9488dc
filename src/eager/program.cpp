#include "eager/program.hpp"

#include <algorithm>
#include <cstring>

#include "base/check.hpp"
#include "compile/compile.hpp"

namespace treadle::aten {
namespace {

/// Fewer launches than this cost less one by one than as a recording.
constexpr std::size_t kLeastRecorded = 12;

Output describe(const Imported::Result& result, const Sizes& sizes) {
  if (!result.output) return {};
  Output output{nullptr, scalar_type_of(result.dtype) + (result.complex ? kToComplex : 0),
                evaluate(result.shape, sizes), std::vector<int64_t>(result.shape.size())};
  int64_t stride = 1;
  for (auto axis = result.order.rbegin(); axis != result.order.rend(); ++axis)
    output.strides[*axis] = std::exchange(stride, stride * std::max<int64_t>(output.sizes[*axis], 1));
  return output;
}

}  // namespace

/// The memory of one call. It releases the blocks that it still holds at the end.
class Program::Frame {
 public:
  Frame(Program& program, const Instance& instance, const Inputs& inputs, const Foreign* foreign)
      : runtime_(program.runtime_),
        foreign_(foreign),
        places_(program.slots_.size()),
        owned_(places_.size()) {
    try {
      for (std::size_t i = 0; i < places_.size(); ++i) place(i, program.slots_[i], instance.bytes[i], inputs);
    } catch (...) {
      release();
      throw;
    }
  }
  Frame(const Frame&) = delete;
  Frame& operator=(const Frame&) = delete;
  ~Frame() { release(); }

  Block* take(int buffer) { return std::exchange(owned_[buffer], nullptr); }

  std::vector<drivers::Dispatch> dispatches(const Instance& instance, const std::vector<std::uint32_t>& words,
                                            bool with_preparation) const {
    std::vector<drivers::Dispatch> all;
    all.reserve(instance.launches.size());
    for (const Instance::Launch& launch : instance.launches) {
      if (launch.step->prepares && !with_preparation) continue;
      drivers::Dispatch& dispatch = all.emplace_back(launch.dispatch);
      for (std::size_t i = 0; i < dispatch.bindings.size(); ++i) {
        const Place& place = places_[launch.source->bindings[i].buffer];
        dispatch.bindings[i].buffer = place.buffer;
        dispatch.bindings[i].offset += place.offset;
      }
      for (const auto& [parameter, word] : launch.words) dispatch.parameters[parameter] = words[word];
    }
    return all;
  }

  /// Equal only for calls that use the same memory.
  void append_addresses(std::vector<std::uint64_t>& key) const {
    for (const Place& place : places_) key.push_back(place.address);
  }

 private:
  struct Place {
    drivers::Buffer* buffer = nullptr;
    int64_t offset = 0;
    std::uint64_t address = 0;
  };

  Place at(const Block& block, int64_t offset) const {
    const std::uint64_t address = block.address + offset;
    if (block.buffer != nullptr) return {static_cast<drivers::Buffer*>(block.buffer), offset, address};
    return {runtime_.resources.device().address_space(), static_cast<int64_t>(address), address};
  }

  void place(std::size_t i, Slot& slot, int64_t bytes, const Inputs& inputs) {
    if (slot.role == Role::Input) {
      const Inputs::Tensor& tensor = inputs.tensors[slot.tensor];
      if (tensor.block != nullptr) places_[i] = at(*tensor.block, tensor.offset);
    } else if (slot.role == Role::Constant || slot.role == Role::Status) {
      const runtime::Place& held = slot.role == Role::Constant ? slot.place
                                   : foreign_ != nullptr       ? runtime_.foreign_status
                                                               : runtime_.status;
      places_[i] = {held.buffer.get(), held.offset};
    } else if (slot.role == Role::Prepared && foreign_ == nullptr) {
      if (slot.block == nullptr) slot.block = runtime_.allocator.allocate(bytes);
      places_[i] = at(*slot.block, 0);
    } else if (bytes > 0) {
      owned_[i] = foreign_ != nullptr ? foreign_->allocate(bytes) : runtime_.allocator.allocate(bytes);
      places_[i] = at(*owned_[i], 0);
    }
  }

  void release() {
    for (Block* block : owned_) {
      if (block != nullptr && foreign_ == nullptr) runtime_.allocator.release(block);
    }
  }

  Runtime::State& runtime_;
  const Foreign* foreign_;
  std::vector<Place> places_;
  std::vector<Block*> owned_;
};

Program::Program(Runtime::State& runtime, const Importer& importer, const Inputs& inputs, Pattern pattern)
    : runtime_(runtime), pattern_(std::move(pattern)) {
  const auto imported = importer.import(inputs, pattern_.tokens());
  graph::Graph& graph = imported->graph;
  plan_ = compile(graph, runtime.resources.capabilities(),
                  {.separate_outputs = true,
                   .fault_number = [&](const auto& sources) { return runtime.fault_number(sources); }});
  ++runtime.plans;
  words_ = imported->words;
  results_ = imported->results;
  for (const int number : imported->fixed_numbers)
    fixed_numbers_.emplace_back(number, inputs.numbers[number]);
  pipelines_.resize(plan_.kernels.size());
  slots_.resize(plan_.buffers.size());
  for (const plan::Step& step : plan_.steps) {
    if (step.prepares) slots_[step.result.buffer].role = Role::Prepared;
  }
  for (const plan::Port& output : plan_.outputs) slots_[output.buffer].role = Role::Output;
  for (std::size_t i = 0; i < plan_.inputs.size(); ++i) {
    Slot& slot = slots_[plan_.inputs[i].buffer];
    if (slot.role == Role::Output) written_tensors_.push_back(imported->bound_tensors[i]);
    slot = {Role::Input, imported->bound_tensors[i], graph.inputs[i].value->weights};
  }
  if (plan_.status) slots_[*plan_.status].role = Role::Status;
  std::vector<Bytes> constants;
  std::vector<Slot*> holders;
  for (std::size_t i = 0; i < slots_.size(); ++i) {
    const auto constant = std::exchange(plan_.buffers[i].constant, std::nullopt);
    if (!constant || constant->size() == 0) continue;
    constants.push_back(*constant);
    holders.push_back(&slots_[i]);
  }
  for (auto holder = holders.begin(); const runtime::Place& place : runtime.resources.upload(constants))
    **holder++ = {.role = Role::Constant, .place = place};
}

Program::~Program() {
  for (const Slot& slot : slots_) {
    if (slot.block != nullptr) runtime_.allocator.release(slot.block);
  }
}

bool Program::takes_numbers(const Inputs& inputs) const {
  return std::ranges::all_of(fixed_numbers_, [&](const auto& fixed) {
    return to_scalar(inputs.numbers[fixed.first], DType::F64) == to_scalar(fixed.second, DType::F64);
  });
}

bool Program::is_pure() const {
  return written_tensors_.empty() &&
         std::ranges::all_of(words_, [](const Word& word) { return word.number.has_value(); });
}

std::optional<Program::Instance> Program::instantiate(const Inputs& inputs) {
  static std::atomic<std::uint64_t> instances = 0;
  auto sizes = takes_numbers(inputs) ? pattern_.match(inputs.tokens) : std::nullopt;
  if (!sizes || !runtime::all_hold(plan_.requirements, *sizes)) return std::nullopt;
  std::map<Sym, std::size_t> words;
  for (std::size_t i = 0; i < words_.size(); ++i) {
    sizes->emplace(word_name(i), 0);
    words.emplace(Sym::size(word_name(i)), i);
  }
  Instance instance{this, ++instances, *sizes, {}, std::vector<int64_t>(slots_.size())};
  std::set<int> missing;
  for (const plan::Step& step : plan_.steps) {
    for (const plan::Launch& launch : runtime::variant_for(step, *sizes).launches) {
      Instance::Launch& bound = instance.launches.emplace_back(Instance::Launch{
          runtime::unbound_dispatch(plan_, launch, *sizes, runtime_.resources.capabilities()), &launch,
          &step});
      for (std::size_t i = 0; i < launch.parameters.size(); ++i) {
        if (words.contains(launch.parameters[i])) bound.words.emplace_back(i, words[launch.parameters[i]]);
      }
      for (std::size_t i = 0; i < launch.bindings.size(); ++i) {
        int64_t& bytes = instance.bytes[launch.bindings[i].buffer];
        bytes = std::max(bytes, bound.dispatch.bindings[i].offset + bound.dispatch.bindings[i].bytes);
      }
      if (!pipelines_[launch.kernel]) missing.insert(launch.kernel);
    }
  }
  std::vector<const plan::Kernel*> kernels;
  for (const int kernel : missing) kernels.push_back(&plan_.kernels[kernel]);
  if (!kernels.empty()) {
    for (auto kernel = missing.begin(); const auto& pipeline : runtime_.resources.compile(kernels))
      pipelines_[*kernel++] = pipeline;
  }
  for (Instance::Launch& launch : instance.launches)
    launch.dispatch.pipeline = pipelines_[launch.source->kernel].get();
  for (const Imported::Result& result : results_) instance.outputs.push_back(describe(result, *sizes));
  return instance;
}

std::vector<std::uint32_t> Program::words_for(const Inputs& inputs) const {
  std::vector<std::uint32_t> values;
  std::optional<Number> seed;
  for (const Word& word : words_) {
    if (!word.number && !seed) seed = static_cast<int64_t>(inputs.seed());
    std::array<std::uint32_t, 2> parts{};
    to_scalar(word.number ? inputs.numbers[*word.number] : *seed, word.dtype)
        .store(reinterpret_cast<std::byte*>(parts.data()));
    values.push_back(parts[word.part]);
  }
  return values;
}

bool Program::weights_changed(const Inputs& inputs) {
  std::vector<std::uint64_t> now;
  for (const Slot& slot : slots_) {
    if (!slot.weights || inputs.tensors[slot.tensor].block == nullptr) continue;
    const Inputs::Tensor& tensor = inputs.tensors[slot.tensor];
    now.insert(now.end(), {tensor.block->address + tensor.offset, tensor.block->version});
  }
  return now != std::exchange(prepared_from_, now);
}

void Program::run_timed(const Instance& instance, std::span<const drivers::Dispatch> dispatches,
                        bool prepare) {
  runtime_.queue.finish();
  const std::vector<double> times = runtime_.resources.device().time(dispatches);
  for (auto time = times.begin(); const auto& [dispatch, launch, step, words] : instance.launches) {
    if (step->prepares && !prepare) continue;
    runtime_.profile->launches.push_back({plan_.kernels[launch->kernel].name, step->sources, *time++,
                                          evaluate(launch->traffic, instance.sizes),
                                          evaluate(launch->flops, instance.sizes)});
  }
}

std::vector<Output> Program::run(const Instance& instance, const Inputs& inputs, const Foreign* foreign) {
  const std::vector<std::uint32_t> words = words_for(inputs);
  Frame frame(*this, instance, inputs, foreign);
  // Nothing tells when another library has written to its memory.
  const bool prepare = foreign != nullptr || weights_changed(inputs);
  const auto dispatches = [&] { return frame.dispatches(instance, words, prepare); };
  std::shared_ptr<drivers::Recording> recording;
  if (instance.launches.size() >= kLeastRecorded && !runtime_.profile) {
    std::vector<std::uint64_t> key(words.begin(), words.end());
    key.insert(key.end(), {instance.id, prepare ? 1U : 0U});
    frame.append_addresses(key);
    recording = runtime_.recording_for(std::move(key), dispatches);
  }
  std::vector<drivers::Dispatch> direct = recording ? std::vector<drivers::Dispatch>() : dispatches();
  runtime_.launches += std::ssize(instance.launches);
  if (foreign != nullptr) {
    runtime::Status status{};
    const drivers::Transfer read{runtime_.foreign_status.buffer.get(),
                                 std::as_writable_bytes(std::span(status))};
    runtime_.resources.device().start_on(foreign->stream, {direct, recording.get()},
                                         {&read, plan_.status ? 1U : 0U});
    runtime_.check_status(status, runtime_.foreign_status);
  } else {
    if (recording) runtime_.queue.add(std::move(recording));
    if (!direct.empty()) runtime_.profile ? run_timed(instance, direct, prepare) : runtime_.queue.add(direct);
    runtime_.may_have_faulted = runtime_.may_have_faulted || plan_.status;
  }
  for (const int tensor : written_tensors_) ++inputs.tensors[tensor].block->version;
  std::vector<Output> outputs = instance.outputs;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (results_[i].output) outputs[i].block = frame.take(plan_.outputs[*results_[i].output].buffer);
  }
  return outputs;
}

}  // namespace treadle::aten
