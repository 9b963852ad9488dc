// Reductions over small windows that overlap, as in depthwise convolution and pooling. A thread takes a
// vector of channels at several neighbouring positions, so it reads each element that they share only once.
#include <algorithm>

#include "schedule/layout.hpp"
#include "schedule/reducer.hpp"
#include "schedule/schedule.hpp"

namespace treadle::schedule {
namespace {

constexpr int64_t kMostTaps = 169;
constexpr int kMostUnrolledTaps = 9;

struct Windows {
  int channels;  // Axes of the domain.
  int sliding;
  int taps;  // The innermost reduced one, which slides with `sliding`.
};

std::optional<Windows> windows_of(const Group& group) {
  const graph::Value node = group.anchors[0];
  const Group::Read* read = main_read(group);
  const Sym length = node->inputs[0]->count() / node->count();
  if (group.anchors.size() > 1 || graph::is_arg(node->reduction) || group.body->shape != node->shape ||
      read == nullptr || !length.is_constant() || length.constant() > kMostTaps) {
    return std::nullopt;
  }
  Coordinates kept = axes_of(node->shape);
  std::erase(kept, Sym(0));
  if (kept.size() < 2) return std::nullopt;
  // Windows overlap if they hold more elements than the tensor that they slide over.
  const bool slides = std::ranges::any_of(group.reads, [&](const Group::Read& any) {
    return any.position && has_unit_stride(*any.position, kept.back()) &&
           depends_on(*any.position, kept[kept.size() - 2]) &&
           proves_less(any.operand->count(), node->inputs[0]->count());
  });
  return slides ? std::optional(
                      Windows{kept.back().atom()->id, kept[kept.size() - 2].atom()->id, node->axes.back()})
                : std::nullopt;
}

kernel::Kernel slide(const Group& group, const Windows& axes, int positions, int lanes) {
  const graph::Value node = group.anchors[0];
  const Shape& domain = group.domain();
  Shape items = node->shape;
  items[axes.channels] = items[axes.channels] / lanes;
  items[axes.sliding] = items[axes.sliding] / positions;
  Shape window(domain.size(), 1);
  for (const int axis : node->axes) window[axis] = domain[axis];
  const int64_t taps = treadle::product(window).constant();
  const int64_t together = taps <= kMostUnrolledTaps ? taps : domain[axes.taps].constant();

  return for_each_item(
      "reduce_windows", group, treadle::product(items),
      [&](kernel::Builder& b, Evaluator& evaluator, const Sym& item) {
        const Coordinates first = unflatten(item, items);
        const auto at = [&](int position, const Sym& tap) {
          Coordinates element = unflatten(tap, window);
          std::ranges::transform(element, first, element.begin(), std::plus());
          element[axes.channels] = first[axes.channels] * lanes + lane(lanes);
          element[axes.sliding] = first[axes.sliding] * positions + position;
          return Run{element, lanes};
        };
        const Reducer reducer(node);
        std::vector<std::vector<kernel::Variable>> states;
        for (int position = 0; position < positions; ++position)
          states.push_back(variables(reducer.start(b, lanes)));
        b.repeat(taps / together, [&](const Sym& round) {
          for (int64_t tap = 0; tap < together; ++tap) {
            for (int position = 0; position < positions; ++position) {
              set(states[position],
                  reducer.combine(get(states[position]),
                                  evaluator.read(node->inputs[0], at(position, round * together + tap))));
            }
          }
        });
        for (int position = 0; position < positions; ++position) {
          evaluator.provide(node, get(states[position]));
          evaluator.write(at(position, 0));
        }
      });
}

}  // namespace

std::optional<Choices> windows(const Group& group, const kernel::Capabilities& capabilities) {
  const auto axes = windows_of(group);
  if (!axes) return std::nullopt;
  const Shape& shape = group.anchors[0]->shape;
  const int wide = lanes_dividing(shape[axes->channels], natural_lanes(main_read(group)->operand->dtype));
  Choices choices;
  int last_size = std::numeric_limits<int>::max();
  for (const auto& [positions, most_lanes] :
       {std::pair(4, 8), {7, 4}, {3, 8}, {5, 4}, {2, 8}, {1, 8}, {1, 4}, {1, 2}}) {
    if (!proves_multiple(shape[axes->sliding], positions)) continue;
    const int lanes = std::min(wide, most_lanes);
    choices.candidates.emplace_back(
        [&, axes, lanes, count = positions] { return Kernels{slide(group, *axes, count, lanes)}; });
    // A thread takes the most that leaves the device enough threads.
    if (positions * lanes * 2 > last_size || choices.defaults.size() == kMaxVariants) continue;
    last_size = positions * lanes;
    choices.defaults.push_back(
        {choices.candidates.size() - 1, {treadle::product(shape) - last_size * capabilities.cores * 96}});
  }
  choices.defaults.back().guards.clear();
  return choices;
}

}  // namespace treadle::schedule
