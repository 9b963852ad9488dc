#include "runtime/launches.hpp"

#include <algorithm>

#include "base/check.hpp"

namespace treadle::runtime {

bool all_hold(const std::vector<Sym>& conditions, const Sizes& sizes) {
  return std::ranges::all_of(conditions,
                             [&](const Sym& condition) { return evaluate(condition, sizes) >= 0; });
}

const plan::Variant& variant_for(const plan::Step& step, const Sizes& sizes) {
  const auto variant =
      std::ranges::find_if(step.variants, [&](const plan::Variant& v) { return all_hold(v.guards, sizes); });
  ensure(variant != step.variants.end(), "some variant serves any sizes");
  return *variant;
}

drivers::Dispatch unbound_dispatch(const plan::Plan& plan, const plan::Launch& launch, const Sizes& sizes,
                                   const kernel::Capabilities& capabilities) {
  const plan::Kernel& kernel = plan.kernels[launch.kernel];
  const auto word = [&](const Sym& value) { return static_cast<std::uint32_t>(evaluate(value, sizes)); };
  drivers::Dispatch dispatch{nullptr, {}, {word(launch.grid[0]), word(launch.grid[1])}, {}};
  for (const plan::Binding& binding : launch.bindings) {
    const int64_t bytes = padded(evaluate(binding.bytes, sizes));
    check<OutOfMemoryError>(bytes <= capabilities.max_binding_bytes,
                            "out of memory: {} needs {} bytes in one binding", kernel.name, bytes);
    dispatch.bindings.push_back({nullptr, binding.offset, bytes, kernel.writes[dispatch.bindings.size()]});
  }
  for (const Sym& parameter : launch.parameters) dispatch.parameters.push_back(word(parameter));
  for (const plan::TensorMap<Sym>& map : launch.maps) {
    dispatch.maps.push_back({map.binding, evaluate(map.offset, sizes), evaluate(map.extents, sizes),
                             evaluate(map.strides, sizes), map.lines});
  }
  return dispatch;
}

void raise_fault(const Status& status,
                 const std::function<std::vector<std::string>(std::uint32_t)>& sources) {
  if (const std::uint32_t step = status[static_cast<int>(plan::Fault::Index)]; step != 0)
    fail<IndexError>("{}: an index is out of range", join(sources(step), " or "));
  fail("{}: integer division by zero",
       join(sources(status[static_cast<int>(plan::Fault::Division)]), " or "));
}

}  // namespace treadle::runtime
