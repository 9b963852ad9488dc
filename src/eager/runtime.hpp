#pragma once

#include <list>

#include "eager/allocator.hpp"
#include "runtime/launches.hpp"

namespace treadle::aten {

struct Runtime::State {
  explicit State(runtime::OpenDevice& device);

  /// The number that kernels report when one of these ops faults.
  int fault_number(const std::vector<std::string>& sources);
  /// Throws the error for a status that has been read, if there is one, and clears it.
  void check_status(const runtime::Status& read, const runtime::Place& from);
  /// A recording of these dispatches, if they have been asked for with this key before.
  std::shared_ptr<drivers::Recording> recording_for(
      std::vector<std::uint64_t> key, const std::function<std::vector<drivers::Dispatch>()>& dispatches);

  /// Forgets the early call, if there is one, and any fault that it meets.
  void drop_early_call();

  runtime::OpenDevice& device;
  /// For all below, and for every Function. Compiling and queueing happen under it.
  std::recursive_mutex mutex;
  runtime::Resources resources;
  runtime::Queue queue;
  Allocator allocator;
  /// The queue's status buffer, and that of other libraries' streams.
  runtime::Place status;
  runtime::Place foreign_status;
  bool may_have_faulted = false;
  int64_t launches = 0;
  int64_t plans = 0;
  /// While there is one, each launch is timed and added to it.
  std::optional<Profile> profile;
  /// It is the last work in the queue, and no work before it may have faulted.
  struct EarlyCall {
    const Function::State* function;
    Inputs inputs;
    std::vector<Output> outputs;
  };
  std::optional<EarlyCall> early_call;

 private:
  std::vector<std::vector<std::string>> fault_sources_;
  /// The latest first. An entry has no recording until it is asked for again.
  std::list<std::pair<std::vector<std::uint64_t>, std::shared_ptr<drivers::Recording>>> recordings_;
};

/// Throws in a process that was forked from one that had opened a device.
void check_not_forked();
/// Whether the drivers are out of reach: in such a process, or once they may have shut down at exit.
bool is_abandoned();

}  // namespace treadle::aten
