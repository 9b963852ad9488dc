#pragma once

#include <list>
#include <set>

#include "runtime/launches.hpp"
#include "runtime/resources.hpp"

namespace treadle::runtime {

/// Where the outputs of a run go.
struct Destinations {
  std::vector<bool> kept;  ///< Those that stay on the device.
  /// Gives the host memory of each other one. If it is empty, they get their own.
  std::function<Tensor(std::size_t output, DType, const std::vector<int64_t>& shape)> host{};
};

/// A plan on a device. It compiles a kernel when a run first needs it, and keeps a recording for each of
/// the latest sets of sizes and places.
class Executable {
 public:
  /// The plan at one set of sizes.
  struct Replay {
    Sizes sizes;
    std::vector<std::pair<const plan::Step*, const plan::Launch*>> launches{};
    std::vector<drivers::Dispatch> dispatches{};
    std::unique_ptr<drivers::Recording> recording{};
    /// Of `run`: where the inputs and outputs were.
    std::vector<std::pair<std::weak_ptr<drivers::Buffer>, int64_t>> ports{};
    std::vector<Place> buffers{};  // Of `bind`, which keeps them alive.
  };

  /// Uploads the constants, and drops the plan's copy of them.
  Executable(plan::Plan plan, Resources& resources);

  const plan::Plan& plan() const { return plan_; }
  /// Whether the plan's requirements hold.
  bool accepts(const Sizes& sizes) const;

  /// For a plan with separate outputs. `inputs` are in its order, and have the shapes that `sizes` give them.
  /// The launches' times are added to a `profile`, if any.
  std::vector<Tensor> run(const std::vector<Tensor>& inputs, const Sizes& sizes,
                          const Destinations& destinations, Profile* profile);

  // For a caller that owns the inputs' memory, and starts the work itself.
  Replay bind(const Sizes& sizes, const std::vector<Place>& inputs);
  /// Compiles the kernels for all sizes now.
  void compile_variants();
  /// Raises any fault of the work so far, which must be done.
  void check_status();
  Profile time(const Replay& replay);

  // For the tuner, which takes a plan of fixed sizes apart.
  /// The dispatches of each variant of each step.
  std::vector<std::vector<std::vector<drivers::Dispatch>>> every_variant();
  drivers::Transfer transfer(int buffer, std::span<std::byte> host) const {
    return buffers_[buffer].transfer(host);
  }
  std::vector<drivers::Transfer> uploads(const std::vector<Tensor>& inputs) const;

 private:
  struct Spare {
    Place place;
    int64_t bytes;
  };

  Place spare_place(std::size_t port, int64_t bytes);
  Replay& replay_for(const Sizes& sizes, const std::vector<Place>& ports);
  Replay prepared_at(const Sizes& sizes, const std::vector<Place>& ports);
  Replay prepared(const Sizes& sizes);
  Replay all_launches() const;
  void raise_faults(const Status& status);
  void choose_launches(Replay& replay);
  void compile_kernels(const Replay& replay);
  void grow_buffers(const Replay& replay);
  drivers::Dispatch dispatch_for(const plan::Launch& launch, const Sizes& sizes) const;
  void clear_status();

  plan::Plan plan_;
  Resources& resources_;
  std::vector<Place> buffers_;
  std::vector<int64_t> capacities_;
  std::vector<std::vector<Spare>> spares_;  // For each input and output.
  std::vector<Resources::PipelinePtr> pipelines_;
  std::vector<std::set<const plan::Variant*>> variants_used_;
  std::list<Replay> replays_;  // The latest first.
};

}  // namespace treadle::runtime
