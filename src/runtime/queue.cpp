#include "runtime/queue.hpp"

#include <algorithm>
#include <treadle/error.hpp>
#include <utility>

namespace treadle::runtime {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kMostRunning = 8;
constexpr std::size_t kMostPending = 2048;
// Waking a thread costs the caller as much as several ops, so the thread stays for this many short pauses.
constexpr int kIdlePauses = 100;

}  // namespace

Queue::Queue(drivers::Device& device, bool software) : device_(device), software_(software) {
  std::thread([this] { serve(); }).detach();
}

void Queue::add(std::span<drivers::Dispatch> dispatches) {
  std::unique_lock lock(adding_);
  std::ranges::move(dispatches, std::back_inserter(pending_.dispatches));
  added(std::move(lock));
}

void Queue::add(std::shared_ptr<drivers::Recording> recording) {
  std::unique_lock lock(adding_);
  pending_.pauses.push_back({pending_.dispatches.size(), std::move(recording), nullptr});
  lock.unlock();
  // A recording is long, and quick to start, so it should not wait for the thread.
  const std::scoped_lock starting(starting_);
  hand_over();
}

void Queue::add(const drivers::Transfer& upload) {
  const std::scoped_lock lock(starting_);
  hand_over();
  start({.dispatches{}, .upload = &upload}, nullptr);
}

Queue::Mark Queue::mark() {
  Mark mark = std::make_shared<std::atomic<int64_t>>(0);
  std::unique_lock lock(adding_);
  pending_.pauses.push_back({pending_.dispatches.size(), nullptr, mark});
  added(std::move(lock));
  return mark;
}

bool Queue::is_idle() {
  const std::scoped_lock lock(starting_);
  hand_over();
  return running_.empty() || running_.back().first->done();
}

void Queue::added(std::unique_lock<std::mutex> lock) {
  const bool full = pending_.dispatches.size() > kMostPending;
  if (std::exchange(asleep_, false)) woken_.notify_one();
  lock.unlock();
  if (!full) return;
  const std::scoped_lock starting(starting_);
  hand_over();
}

void Queue::finish(drivers::Transfers uploads, drivers::Transfers downloads) {
  const std::scoped_lock lock(starting_);
  hand_over();
  if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
  if (!uploads.empty() || !downloads.empty()) device_.run(uploads, nullptr, downloads);
  wait_until_at_most(0);
}

void Queue::close() {
  const std::scoped_lock lock(starting_);
  closed_ = true;
  try {
    wait_until_at_most(0);
  } catch (const DeviceError&) {  // NOLINT(bugprone-empty-catch): a lost device has no work to wait for.
  }
}

void Queue::serve() {
  for (int idle = 0;; std::this_thread::sleep_for(20us)) {
    if (idle > kIdlePauses) {
      std::unique_lock lock(adding_);
      asleep_ = pending_.dispatches.empty() && pending_.pauses.empty();
      woken_.wait(lock, [&] { return !asleep_; });
    }
    const std::unique_lock lock(starting_, std::try_to_lock);
    if (lock && closed_) return;
    idle = lock && hand_over() ? 0 : idle + 1;
  }
}

/// Whether there was any work.
bool Queue::hand_over() {
  {
    const std::scoped_lock lock(adding_);
    std::swap(taken_, pending_);
  }
  if (taken_.dispatches.empty() && taken_.pauses.empty()) return false;
  taken_.pauses.push_back({taken_.dispatches.size(), nullptr, nullptr});
  std::size_t done = 0;
  for (const Pause& pause : taken_.pauses) {
    try {
      while (done < pause.position) {
        const std::size_t count = std::min(pause.position - done, drivers::Batch::kMostDispatches);
        start({std::span(taken_.dispatches).subspan(std::exchange(done, done + count), count)}, nullptr);
      }
      if (pause.recording) start({{}, pause.recording.get()}, pause.recording);
      if (pause.mark) wait_until_at_most(0);
    } catch (...) {
      error_ = std::current_exception();
    }
    if (pause.mark) *pause.mark = std::chrono::steady_clock::now().time_since_epoch() / 1ns;
  }
  taken_.dispatches.clear();
  taken_.pauses.clear();
  return true;
}

void Queue::start(const drivers::Batch& batch, std::shared_ptr<drivers::Recording> recording) {
  wait_until_at_most(kMostRunning - 1);
  running_.emplace_back(device_.start(batch), std::move(recording));
}

void Queue::wait_until_at_most(std::size_t batches) {
  for (; running_.size() > batches; running_.pop_front())
    drivers::poll(software_, [&] { return running_.front().first->done(); });
}

}  // namespace treadle::runtime
