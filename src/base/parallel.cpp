#include "base/parallel.hpp"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

namespace treadle {
namespace {

/// One loop. Its caller works on it too, so it ends even if no helper ever comes.
struct Job {
  Job(std::size_t count, const std::function<void(std::size_t)>& body) : count(count), body(body) {}

  void work() {
    for (std::size_t i = next++; i < count; i = next++) {
      try {
        if (!failed.test()) body(i);
      } catch (...) {
        if (!failed.test_and_set()) error = std::current_exception();
      }
      if (++done == count) done.notify_all();
    }
  }

  const std::size_t count;
  const std::function<void(std::size_t)>& body;
  std::atomic<std::size_t> next = 0;
  std::atomic<std::size_t> done = 0;
  std::atomic_flag failed;
  std::exception_ptr error;
};

/// Threads that stay, because starting one costs as much as copying a megabyte.
class Helpers {
 public:
  void offer(const std::shared_ptr<Job>& job, std::size_t wanted) {
    {
      const std::scoped_lock lock(mutex_);
      offers_.insert(offers_.end(), wanted, job);
      for (; started_ < wanted; ++started_) std::thread([this] { serve(); }).detach();
    }
    for (std::size_t i = 0; i < wanted; ++i) offered_.notify_one();
  }

 private:
  void serve() {
    for (;;) {
      std::unique_lock lock(mutex_);
      offered_.wait(lock, [&] { return !offers_.empty(); });
      const std::shared_ptr<Job> job = std::move(offers_.front());
      offers_.pop_front();
      lock.unlock();
      job->work();
    }
  }

  std::mutex mutex_;
  std::condition_variable offered_;
  std::deque<std::shared_ptr<Job>> offers_;
  std::size_t started_ = 0;
};

}  // namespace

void parallel_for(std::size_t count, const std::function<void(std::size_t)>& body, std::size_t threads) {
  static auto* const helpers = new Helpers;  // Never destroyed, since its threads outlive main.
  static const std::size_t cores = std::thread::hardware_concurrency();
  const auto job = std::make_shared<Job>(count, body);
  if (const std::size_t used = std::min({count, threads, cores}); used > 1) helpers->offer(job, used - 1);
  job->work();
  for (std::size_t done = job->done; done < count; done = job->done) job->done.wait(done);
  if (job->error) std::rethrow_exception(job->error);
}

}  // namespace treadle
