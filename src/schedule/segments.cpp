// A team of threads reduces each segment, some along it and some across its columns. A segment that would
// hold its team up is left to a second launch, which gives it a whole workgroup.
#include "kernel/collective.hpp"
#include "schedule/layout.hpp"
#include "schedule/reducer.hpp"
#include "schedule/schedule.hpp"

namespace treadle::schedule {
namespace {

using kernel::Builder;
using kernel::Value;
using kernel::Values;

constexpr int kThreads = kernel::Capabilities::kMaxThreads;

class Segments {
 public:
  Segments(const Group& group, const kernel::Capabilities& capabilities)
      : group_(group),
        node_(group.anchors[0]),
        subgroup_(capabilities.subgroup),
        together_(capabilities.unrolls ? 4 : 1),
        lanes_(lanes_dividing(node_->shape[1], natural_lanes(node_->dtype))),
        across_(next_power_of_two(estimate(node_->shape[1] / lanes_), 32)),
        blocks_(ceil_div(node_->shape[1], int64_t{lanes_} * across_)) {}

  const Sym& rows() const { return node_->shape[0]; }
  const Sym& entries() const { return node_->inputs[0]->shape[0]; }
  int most_along() const { return kThreads / across_; }

  Kernels build(int along) const {
    const int longest = along * 1024;
    if (along == most_along() || proves_less(entries(), longest + 1)) return {short_segments(along, {})};
    return {short_segments(along, longest), long_segments(longest)};
  }

 private:
  struct Range {
    Value first;
    Value count;
  };

  Value start_of(Evaluator& evaluator, const Sym& row) const {
    return bitcast(evaluator.read(node_->inputs[1], {{row}})[0], DType::U32);
  }

  /// An unsound one is a fault, and is empty.
  Range range_of(Builder& b, Evaluator& evaluator, const Sym& row) const {
    const Value first = start_of(evaluator, row);
    const Value end = start_of(evaluator, row + 1);
    const Value sound = (first <= end) & (end <= b.index(entries()));
    evaluator.fault(plan::Fault::Index, ~sound);
    return {first, select(sound, end - first, 0)};
  }

  kernel::Kernel short_segments(int along, std::optional<int> longest) const {
    const int teams = most_along() / along;
    Builder b("segments", kThreads, ceil_div(rows(), teams) * blocks_);
    Evaluator evaluator(group_, b);
    const Sym row = b.group() / blocks_ * teams + b.thread() / (int64_t{along} * across_);
    const Range range = range_of(b, evaluator, b.clamp(row, rows()));
    const Value is_short = longest ? range.count <= *longest : b.boolean(true);
    return reduce(b, evaluator, b.clamp(row, rows()), range, b.less(row, rows()) & is_short, along);
  }

  /// A workgroup starts at every `longest`-th entry. The first to start in a long segment takes it.
  kernel::Kernel long_segments(int longest) const {
    Builder b("long_segments", kThreads, ceil_div(entries(), longest) * blocks_);
    Evaluator evaluator(group_, b);
    const Value entry = b.index(b.group() / blocks_ * longest);
    const auto low = b.variable(b.u32(0));
    const auto count = b.variable(b.index(rows()));
    b.forever([&] {
      const Value half = count.get() / 2;
      b.when(half == 0, [&] { b.leave(); });
      const Value middle = low.get() + half;
      low.set(select(start_of(evaluator, b.bind(middle, rows())) <= entry, middle, middle - half));
      count.set(count.get() - half);
    });
    const Sym row = b.bind(low.get(), rows());
    const Range range = range_of(b, evaluator, row);
    return reduce(b, evaluator, row, range, (longest < range.count) & (entry - range.first < longest),
                  most_along());
  }

  kernel::Kernel reduce(Builder& b, Evaluator& evaluator, const Sym& row, Range range, Value active,
                        int along) const {
    const Reducer reducer(node_);
    const auto combine = [&](const Values& x, const Values& y) { return reducer.combine(x, y); };
    const Sym vector = b.group() % blocks_ * across_ + b.thread() % across_;
    const Sym column = b.clamp(vector, node_->shape[1] / lanes_) * lanes_ + lane(lanes_);
    const Sym member = b.thread() / across_ % along;
    const auto totals = variables(reducer.start(b, lanes_));
    const int stride = along * together_;
    b.loop(select(active, (range.count + (stride - 1)) / stride, 0), [&](Value round) {
      Values state = get(totals);
      for (int i = 0; i < together_; ++i) {
        // Past the end, the last entry is read again, so that no branch stands between loads.
        const Value place = round * stride + i * along + b.index(member);
        const Value exists = place < range.count;
        const Sym entry = b.bind(range.first + select(exists, place, range.count - 1), entries());
        Values terms = evaluator.read(node_->inputs[0], {{entry, column}, lanes_});
        for (Value& term : terms) term = select(exists, term, b.constant(reducer.identity()));
        state = combine(state, terms);
      }
      set(totals, state);
    });
    evaluator.provide(node_, kernel::Collective(b, subgroup_).combine(get(totals), across_, along, combine));
    b.when(active & b.less(member, 1) & b.less(vector, node_->shape[1] / lanes_),
           [&] { evaluator.write({{row, column}, lanes_}); });
    return evaluator.finish();
  }

  const Group& group_;
  graph::Value node_;
  int subgroup_;
  int together_;
  int lanes_;
  int across_;
  Sym blocks_;
};

}  // namespace

Choices segments(const Group& group, const kernel::Capabilities& capabilities) {
  const auto segments = std::make_shared<const Segments>(group, capabilities);
  Choices choices;
  const auto add = [&](int along, std::vector<Sym> guards) {
    choices.defaults.push_back({choices.candidates.size(), std::move(guards)});
    choices.candidates.emplace_back([=] { return segments->build(along); });
  };
  // A thread should have a few entries of an average segment, or fewer if the cores would be short of
  // threads.
  const int64_t each = segments->most_along() == kThreads ? 8 : 32;
  for (int along = 1; along < segments->most_along(); along *= 8)
    add(along,
        {segments->rows() * along * each - segments->entries(),
         segments->rows() * along * (kThreads / segments->most_along()) - int64_t{64} * capabilities.cores});
  add(segments->most_along(), {});
  return choices;
}

}  // namespace treadle::schedule
