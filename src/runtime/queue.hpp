#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <thread>

#include "drivers/driver.hpp"

namespace treadle::runtime {

/// Work for a device, in order. A thread of its own hands over whatever has gathered, so that adding a
/// dispatch costs no call to the driver. What a dispatch uses must last until the next `finish`.
class Queue {
 public:
  /// Gets the steady clock's nanoseconds when all earlier work is done.
  using Mark = std::shared_ptr<std::atomic<int64_t>>;

  Queue(drivers::Device& device, bool software);

  void add(std::span<drivers::Dispatch> dispatches);
  void add(std::shared_ptr<drivers::Recording> recording);
  /// It has at most `Batch::kMostUploadBytes`, which are copied at once.
  void add(const drivers::Transfer& upload);
  Mark mark();
  bool is_idle();
  /// Does the transfers after all work, waits, and throws any error that the driver has given.
  void finish(drivers::Transfers uploads = {}, drivers::Transfers downloads = {});
  /// Waits for the device and keeps the thread from it for good, so that the process can exit.
  void close();

 private:
  /// A recording or a mark, which comes after the first `position` dispatches.
  struct Pause {
    std::size_t position;
    std::shared_ptr<drivers::Recording> recording;
    Mark mark;
  };
  struct Pending {
    std::vector<drivers::Dispatch> dispatches;
    std::vector<Pause> pauses;
  };

  void added(std::unique_lock<std::mutex> lock);
  void serve();
  bool hand_over();
  void start(const drivers::Batch& batch, std::shared_ptr<drivers::Recording> recording);
  void wait_until_at_most(std::size_t batches);

  drivers::Device& device_;
  bool software_;

  std::mutex adding_;
  std::condition_variable woken_;
  Pending pending_;
  bool asleep_ = false;

  std::mutex starting_;  // Taken before `adding_`.
  Pending taken_;
  std::deque<std::pair<std::unique_ptr<drivers::Work>, std::shared_ptr<drivers::Recording>>> running_;
  std::exception_ptr error_;
  bool closed_ = false;
};

}  // namespace treadle::runtime
