#include <algorithm>
#include <ranges>
#include <treadle/kernel.hpp>

#include "base/check.hpp"
#include "base/system.hpp"
#include "compile/compile.hpp"
#include "custom/launch.hpp"
#include "custom/llvm_tool.hpp"
#include "file/container.hpp"
#include "file/kernels.hpp"
#include "graph/primitives.hpp"
#include "runtime/executable.hpp"

namespace treadle {
namespace {

using kernel::Role;
using Source = std::shared_ptr<const custom::Source>;

Source source_of(const kernel::Definition& definition) {
  return std::make_shared<custom::Source>(definition, file::encode_kernel(definition));
}

/// A launch's arguments, sorted by how they are passed.
struct Given {
  std::vector<Tensor> buffers;
  std::vector<bool> written;
  /// As custom::launch takes them. Those that need no new plan are named sizes.
  Shape numbers;
  Sizes sizes;

  void name_last(std::size_t count) {
    for (Sym& number : numbers | std::views::drop(numbers.size() - count)) number = named(number.constant());
  }
  Sym named(int64_t value) {
    return Sym::size(sizes.emplace(format("n{}", sizes.size()), value).first->first);
  }
};

void add_number(Given& given, const kernel::Argument& declared, const Kernel::Argument& argument) {
  std::vector<Scalar> lanes;
  if (const auto* tensor = std::get_if<Tensor>(&argument)) {
    const Tensor host = tensor->to_host();
    const DType dtype = declared.dtype ? host.dtype() : DType::U32;
    std::vector<std::byte> bytes(std::from_range, host.bytes());
    bytes.resize(round_up(bytes.size(), size_of(dtype)));
    for (std::size_t at = 0; at < bytes.size(); at += size_of(dtype))
      lanes.push_back(Scalar::load(dtype, &bytes[at]));
  } else {
    const auto* real = std::get_if<double>(&argument);
    lanes = {real != nullptr ? Scalar::of_float(DType::F64, *real)
                             : Scalar::of_int(DType::I64, std::get<int64_t>(argument))};
  }
  check(std::ssize(lanes) == declared.lanes, "argument '{}' takes {} {}, not {}", declared.name,
        declared.lanes, declared.dtype || declared.role == Role::Local ? "numbers" : "words", lanes.size());
  for (const Scalar& lane : lanes) given.numbers.append_range(custom::words_of(declared, lane));
  if (declared.role == Role::Scalar) given.name_last(declared.words());
}

Given sort_arguments(const kernel::Definition& definition, const std::vector<Kernel::Argument>& arguments,
                     const LaunchOptions& options) {
  check(arguments.size() == definition.arguments.size(), "it takes the arguments ({}), and got {}",
        join(definition.arguments | std::views::transform(&kernel::Argument::name)), arguments.size());
  Given given{{}, {}, custom::geometry(definition, {std::from_range, options.grid}, options.local), {}};
  const std::vector<int64_t> geometry = constants_of(given.numbers);
  check<UnsupportedError>(product(std::span(given.numbers).first(3)).constant() <= INT32_MAX,
                          "a grid has fewer than 2^31 threads");
  const bool cooperative = definition.is_cooperative();
  for (int axis = 0; axis < 3; ++axis) {
    const int64_t threads = cooperative ? geometry[3 + axis] : 1;
    check(geometry[axis] % threads == 0, "a grid of {} is not whole workgroups of {}", geometry[axis],
          threads);
    if (axis < std::ssize(options.grid))
      given.numbers[axis] = given.named(geometry[axis] / threads) * threads;
  }
  for (const auto& [declared, argument] : std::views::zip(definition.arguments, arguments)) {
    if (declared.role != Role::Buffer) {
      add_number(given, declared, argument);
      continue;
    }
    check(std::holds_alternative<Tensor>(argument), "argument '{}' must be an array, not a number",
          declared.name);
    custom::check_dtype(declared, given.buffers.emplace_back(std::get<Tensor>(argument)).dtype());
    given.written.push_back(declared.written);
  }
  return given;
}

int64_t bytes_of(const Tensor& x) {
  return product(Shape(std::from_range, x.shape())).constant() * size_of(x.dtype());
}

bool overlap(const Tensor& a, const Tensor& b) {
  const auto start = [](const Tensor& x) {
    return x.memory() != nullptr
               ? std::pair(x.memory()->place.buffer.get(), x.memory()->place.offset)
               : std::pair<drivers::Buffer*, int64_t>(nullptr, std::bit_cast<int64_t>(x.bytes().data()));
  };
  const int64_t gap = start(b).second - start(a).second;
  return start(a).first == start(b).first && gap < bytes_of(a) && -gap < bytes_of(b);
}

}  // namespace

struct Kernel::State {
  struct OnDevice {
    runtime::Resources resources;
    Source source;
    std::map<std::string, std::unique_ptr<runtime::Executable>> plans{};
  };

  OnDevice& on(runtime::OpenDevice& device) {
    auto& entry = devices[&device];
    if (!entry)
      entry.reset(new OnDevice{runtime::Resources(device),
                               rebuild ? rebuild(device.adapter.capabilities) : portable});
    return *entry;
  }

  static runtime::Executable& plan_for(OnDevice& device, Given& given, bool checked) {
    const Shape numbers = given.numbers;
    Shape extents;
    for (const Tensor& x : given.buffers) extents.push_back(given.named(std::max<int64_t>(bytes_of(x), 1)));
    auto& plan = device.plans[format("{} {}", shape_text(numbers), checked)];
    if (plan) return *plan;
    graph::Graph graph;
    graph.source = format("kernel '{}'", device.source->definition.code.name);
    graph::Values inputs;
    for (const Sym& bytes : extents) inputs.push_back(graph::input(graph, "", DType::U8, {bytes}));
    for (const graph::Value x : custom::launch(*device.source, inputs, numbers, checked, true))
      graph.outputs.push_back({"", x});
    plan = std::make_unique<runtime::Executable>(compile(graph, device.resources.capabilities(), {}),
                                                 device.resources);
    return *plan;
  }

  void launch(const std::vector<Argument>& arguments, const LaunchOptions& options, Profile* profile) {
    const kernel::Definition& definition = portable->definition;
    const auto context = [&] { return format("kernel '{}'", definition.code.name); };
    Given given = with_context(context, [&] { return sort_arguments(definition, arguments, options); });
    const auto resident =
        std::ranges::find_if(given.buffers, [](const Tensor& x) { return x.device() != nullptr; });
    runtime::OpenDevice& open = runtime::open_device(
        options.driver.empty() && resident != given.buffers.end() ? resident->device()->id : options.driver);
    const int64_t most_bytes = std::min<int64_t>(open.adapter.capabilities.max_binding_bytes, INT32_MAX);
    for (auto [i, x] : std::views::enumerate(given.buffers)) {
      check(x.device() == nullptr || x.device() == &open.adapter.info, "{}: its arrays are not all on {}",
            context(), open.adapter.info.id);
      check<OutOfMemoryError>(bytes_of(x) <= most_bytes,
                              "{}: an array has {} bytes, and the device binds at most {}", context(),
                              bytes_of(x), most_bytes);
      for (const auto& [k, other] : std::views::enumerate(given.buffers)) {
        if (k == i || !given.written[k] || !overlap(x, other)) continue;
        check(!given.written[i], "{}: two arrays that it writes share memory", context());
        x = x.to_host();
      }
    }
    if (std::ranges::contains(options.grid, 0)) return;

    const std::scoped_lock lock(mutex);
    OnDevice& device = on(open);
    runtime::Executable& plan = plan_for(device, given, options.checked);
    std::vector<runtime::Place> places;
    std::vector<drivers::Transfer> uploads;
    std::vector<drivers::Transfer> downloads;
    for (auto [x, written] : std::views::zip(given.buffers, given.written)) {
      if (profile != nullptr) x = x.to_host();
      places.push_back(x.memory() != nullptr ? x.memory()->place : device.resources.allocate(bytes_of(x)));
      if (x.memory() != nullptr) continue;
      uploads.push_back(places.back().transfer(x.bytes()));
      if (written) downloads.push_back(uploads.back());
    }
    runtime::Executable::Replay replay = plan.bind(given.sizes, places);
    replay.recording = open.device->record(replay.dispatches);
    open.device->run(uploads, replay.recording.get(), {});
    if (profile != nullptr) *profile = plan.time(replay);
    plan.check_status();
    if (profile == nullptr && !downloads.empty()) open.device->run({}, nullptr, downloads);
  }

  Source portable;
  std::function<Source(const kernel::Capabilities&)> rebuild{};
  std::mutex mutex{};
  std::map<const runtime::OpenDevice*, std::unique_ptr<OnDevice>> devices{};
};

Kernel Kernel::build(const std::string& name, int threads, std::function<void(kernel::CustomBuilder&)> body) {
  check(threads > 0 && threads <= 1024, "a workgroup cannot have {} threads", threads);
  const auto rebuild = [name, threads, body = std::move(body)](const kernel::Capabilities& capabilities) {
    kernel::CustomBuilder builder(name, {threads, 1, 1}, capabilities);
    body(builder);
    return source_of(builder.define());
  };
  Kernel kernel;
  kernel.state_.reset(new State{rebuild({}), rebuild});
  return kernel;
}

Kernel Kernel::from_file(const std::filesystem::path& path, const std::string& name,
                         const std::vector<std::string>& options) {
  Kernel kernel;
  kernel.state_.reset(new State{source_of(custom::read_kernel(path, name, options))});
  return kernel;
}

const std::string& Kernel::name() const { return state_->portable->definition.code.name; }

std::vector<KernelArgument> Kernel::arguments() const {
  std::vector<KernelArgument> all;
  for (const auto& [name, role, dtype, lanes, written] : state_->portable->definition.arguments)
    all.push_back(
        {name, std::array{"buffer", "local", "scalar"}[std::to_underlying(role)], dtype, lanes, written});
  return all;
}

void Kernel::launch(const std::vector<Argument>& arguments, const LaunchOptions& options) const {
  state_->launch(arguments, options, nullptr);
}

Profile Kernel::profile(const std::vector<Argument>& arguments, const LaunchOptions& options) const {
  Profile profile;
  state_->launch(arguments, options, &profile);
  return profile;
}

void Kernel::save(const std::filesystem::path& path) const {
  system::write_atomically(path, {state_->portable->file});
}

std::string Kernel::key() const { return custom::enrol(state_->portable); }

}  // namespace treadle
