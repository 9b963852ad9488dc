#include <ATen/EmptyTensor.h>
#include <c10/core/GeneratorImpl.h>

#include <cstring>

#include "adapter.hpp"

namespace treadle::adapter {
namespace {

/// SplitMix64's finaliser.
std::uint64_t mix(std::uint64_t x) {
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return x ^ x >> 31;
}

/// A seed, and how many keys have been drawn from it.
struct Generator final : c10::GeneratorImpl {
  Generator() : GeneratorImpl(kDevice, c10::DispatchKeySet(c10::DispatchKey::PrivateUse1)) {}

  void set_current_seed(std::uint64_t seed) override { state = {seed, 0}; }
  void set_offset(std::uint64_t offset) override { state[1] = offset; }
  std::uint64_t get_offset() const override { return state[1]; }
  std::uint64_t current_seed() const override { return state[0]; }
  std::uint64_t seed() override {
    set_current_seed(c10::detail::getNonDeterministicRandom());
    return state[0];
  }

  void set_state(const c10::TensorImpl& given) override {
    at::detail::check_rng_state(given);
    TORCH_CHECK(given.numel() == sizeof state, "the state of this device's generator has ", sizeof state,
                " bytes, not ", given.numel());
    std::memcpy(state.data(), given.data(), sizeof state);
  }

  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    const at::TensorBase bytes = at::detail::empty_cpu({sizeof state}, c10::kByte);
    std::memcpy(bytes.mutable_data_ptr(), state.data(), sizeof state);
    return bytes.getIntrusivePtr();
  }

  Generator* clone_impl() const override {
    auto* copy = new Generator;
    copy->state = state;
    return copy;
  }

  std::array<std::uint64_t, 2> state{c10::default_rng_seed_val, 0};
};

}  // namespace

at::Generator new_generator() { return at::make_generator<Generator>(); }

const at::Generator& default_generator() {
  static const auto* const only = [] {
    auto* generator = new at::Generator(new_generator());
    generator->seed();
    return generator;
  }();
  return *only;
}

std::uint64_t draw(const at::Generator& generator) {
  TORCH_CHECK(generator.device().type() == kDevice.type(), "Expected a '", kDevice.type(),
              "' device type for generator but found '", generator.device().type(), "'");
  auto& own = *generator.get<Generator>();
  const std::scoped_lock lock(own.mutex_);
  return mix(mix(own.state[0]) + ++own.state[1] * 0x9e3779b97f4a7c15);
}

}  // namespace treadle::adapter
