#include "eager/runtime.hpp"

#include <algorithm>

#include "base/check.hpp"
#include "base/parallel.hpp"
#include "base/system.hpp"

namespace treadle::aten {
namespace {

constexpr std::size_t kMostRecordings = 128;

bool forked = false;
bool exiting = false;

struct Registry {
  std::mutex mutex;
  std::map<const runtime::OpenDevice*, Runtime> runtimes;
};

/// Never destroyed, since tensors may outlive static objects.
Registry& registry() {
  static auto* const instance = new Registry;
  return *instance;
}

void close_all() {
  if (forked) return;
  exiting = true;
  for (auto& [device, runtime] : registry().runtimes) runtime.state().queue.close();
}

drivers::Transfer transfer(const runtime::Place& place, runtime::Status& status) {
  return {place.buffer.get(), std::as_writable_bytes(std::span(status)), place.offset};
}

runtime::Place clear_status(runtime::Resources& resources, runtime::Place place) {
  runtime::Status zeros{};
  resources.device().run(std::array{transfer(place, zeros)}, nullptr, {});
  return place;
}

void finish(Runtime::State& state, drivers::Transfers uploads, std::vector<drivers::Transfer> downloads) {
  check_not_forked();
  const std::scoped_lock lock(state.mutex);
  state.drop_early_call();
  runtime::Status status{};
  if (std::exchange(state.may_have_faulted, false)) downloads.push_back(transfer(state.status, status));
  state.queue.finish(uploads, downloads);
  state.check_status(status, state.status);
}

}  // namespace

bool is_abandoned() { return forked || exiting; }

void check_not_forked() {
  check<DeviceError>(
      !forked,
      "a forked process cannot use the device that its parent opened; start it with the 'spawn' method");
}

Runtime::State::State(runtime::OpenDevice& opened)
    : device(opened),
      resources(opened),
      queue(*opened.device, opened.adapter.info.software),
      allocator(*opened.device, queue, opened.adapter.capabilities.max_buffer_bytes),
      status(clear_status(resources, resources.allocate(sizeof(runtime::Status)))),
      foreign_status(clear_status(resources, resources.allocate(sizeof(runtime::Status)))) {
  allocator.before_freeing = [this] {
    const std::scoped_lock lock(mutex);
    drop_early_call();
    recordings_.clear();
  };
}

void Runtime::State::drop_early_call() {
  if (!early_call) return;
  for (const Output& output : early_call->outputs) {
    if (output.block != nullptr) allocator.release(output.block);
  }
  early_call.reset();
  runtime::Status zeros{};
  if (std::exchange(may_have_faulted, false)) queue.add(transfer(status, zeros));
}

int Runtime::State::fault_number(const std::vector<std::string>& sources) {
  const auto number = std::ranges::find(fault_sources_, sources) - fault_sources_.begin();
  if (number == std::ssize(fault_sources_)) fault_sources_.push_back(sources);
  return static_cast<int>(number) + 1;
}

void Runtime::State::check_status(const runtime::Status& read, const runtime::Place& from) {
  if (read == runtime::Status{}) return;
  clear_status(resources, from);
  runtime::raise_fault(read, [&](std::uint32_t number) { return fault_sources_.at(number - 1); });
}

std::shared_ptr<drivers::Recording> Runtime::State::recording_for(
    std::vector<std::uint64_t> key, const std::function<std::vector<drivers::Dispatch>()>& dispatches) {
  const auto found = std::ranges::find_if(recordings_, [&](const auto& entry) { return entry.first == key; });
  if (found == recordings_.end()) {
    if (recordings_.size() == kMostRecordings) recordings_.pop_back();
    return recordings_.emplace_front(std::move(key), nullptr).second;
  }
  recordings_.splice(recordings_.begin(), recordings_, found);
  if (!found->second) found->second = resources.device().record(dispatches());
  return found->second;
}

Runtime& Runtime::open(const std::string& choice) {
  check_not_forked();
  runtime::OpenDevice& device = runtime::open_device(choice);
  const std::scoped_lock lock(registry().mutex);
  Runtime& runtime = registry().runtimes[&device];
  if (runtime.state_ != nullptr) return runtime;
  runtime.state_ = new State(device);
  system::on_fork([] { forked = true; });
  // Registered after the driver has started, so this runs before the driver's own handlers.
  std::atexit(close_all);
  return runtime;
}

const DeviceInfo& Runtime::device() const { return state_->device.adapter.info; }
int64_t Runtime::launches() const { return state_->launches; }
int64_t Runtime::plans() const { return state_->plans; }

Block* Runtime::allocate(int64_t bytes) {
  check_not_forked();
  return state_->allocator.allocate(bytes);
}

void Runtime::release(Block* block) noexcept {
  if (!forked) state_->allocator.release(block);
}

Block& Runtime::find(std::uintptr_t address) { return state_->allocator.find(address); }
MemoryStatistics Runtime::memory() { return state_->allocator.statistics(); }
void Runtime::reset_peaks() { state_->allocator.reset_peaks(); }

void Runtime::empty_cache() {
  check_not_forked();
  state_->allocator.empty_cache();
}

void Runtime::upload(Block& block, int64_t offset, std::span<const std::byte> host) {
  const std::span bytes(const_cast<std::byte*>(host.data()), host.size());
  const drivers::Transfer upload{static_cast<drivers::Buffer*>(block.buffer), bytes, offset};
  ++block.version;
  if (bytes.empty() || bytes.size() > drivers::Batch::kMostUploadBytes)
    return finish(*state_, {&upload, 1}, {});
  check_not_forked();
  const std::scoped_lock lock(state_->mutex);
  state_->drop_early_call();
  state_->queue.add(upload);
}

void Runtime::download(const Block& block, int64_t offset, std::span<std::byte> host) {
  finish(*state_, {}, {{static_cast<drivers::Buffer*>(block.buffer), host, offset}});
}

void Runtime::synchronize() { finish(*state_, {}, {}); }

bool Runtime::is_idle() {
  check_not_forked();
  return state_->queue.is_idle();
}

Event Runtime::record() {
  check_not_forked();
  return state_->queue.mark();
}

Profile Runtime::profile(const std::function<void()>& body) {
  const auto exchange = [&](std::optional<Profile> next) {
    const std::scoped_lock lock(state_->mutex);
    check(state_->profile.has_value() != next.has_value(), "the device is already being profiled");
    return std::exchange(state_->profile, std::move(next));
  };
  exchange(Profile{});
  try {
    body();
  } catch (...) {
    exchange(std::nullopt);
    throw;
  }
  return exchange(std::nullopt).value();
}

std::string fingerprint(std::span<const std::byte> content) {
  constexpr std::size_t kPiece = std::size_t{1} << 20;
  std::vector<std::string> digests(ceil_div(content.size(), kPiece));
  parallel_for(digests.size(), [&](std::size_t i) {
    digests[i] = digest(content.subspan(i * kPiece, std::min(kPiece, content.size() - i * kPiece)));
  });
  return join(digests, "");
}

}  // namespace treadle::aten
