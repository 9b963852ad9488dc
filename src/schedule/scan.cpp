// A team of threads walks along a row, a few elements a thread at each step, and carries the total so far.
// Long rows are cut into parts. A first launch finds each part's total, and each team starts from those
// before.
#include "kernel/collective.hpp"
#include "schedule/layout.hpp"
#include "schedule/reducer.hpp"
#include "schedule/schedule.hpp"

namespace treadle::schedule {
namespace {

using kernel::Values;

constexpr int kThreads = kernel::Capabilities::kMaxThreads;
constexpr int kLanes = 4;

class Walk {
 public:
  /// Each part takes `steps`.
  Walk(const Group& group, const char* name, int team, const Sym& steps, const Sym& parts, int subgroup)
      : node_(group.anchors[0]),
        lines_(node_),
        reducer_(node_),
        team_(team),
        steps_(steps),
        parts_(parts),
        b_(name, kThreads, ceil_div(lines_.count, kThreads / team) * parts),
        evaluator_(group, b_),
        collective_(b_, subgroup),
        row_(b_.group() / parts * (kThreads / team) + b_.thread() / team),
        part_(b_.bind(b_.index(b_.group() % parts), parts)),
        totals_(b_.add_buffer({kernel::Access::Write, lines_.count * parts * 16, group.scratch_operand()})) {}

  kernel::Kernel totals() {
    const Values total = over(steps_, [&](const Sym& step) { return running(step).back(); });
    b_.when(b_.less(row_, lines_.count) & b_.less(member(), 1), [&] {
      for (int i = 0; i < std::ssize(total); ++i)
        b_.store(totals_, total[i].dtype(), slot(part_, total, i), {total[i]});
    });
    return evaluator_.finish();
  }

  kernel::Kernel scan() {
    const auto carried = variables(parts_ == 1 ? reducer_.start(b_, 1) : earlier_parts());
    b_.repeat(steps_, [&](const Sym& step) {
      const std::vector<Values> own = running(step);
      const Values earlier = get(carried);
      const auto [before, total] = collective_.scan(own.back(), earlier, team_, combine());
      set(carried, reducer_.combine(earlier, total));
      Values results;
      for (const Values& state : own) results.push_back(reducer_.finish(reducer_.combine(before, state))[0]);
      evaluator_.provide(node_, results);
      evaluator_.write(run(step));
    });
    return evaluator_.finish();
  }

 private:
  kernel::Collective::Combine combine() const { return std::bind_front(&Reducer::combine, reducer_); }
  Sym member() { return b_.thread() % team_; }
  Sym first(const Sym& step) { return ((part_ * steps_ + step) * team_ + member()) * kLanes; }
  Run run(const Sym& step) { return lines_.run(b_, row_, first(step) + lane(kLanes), kLanes); }

  /// A total has 8 bytes for each member of its state.
  kernel::Value slot(const Sym& part, const Values& state, int i) {
    return b_.index(((b_.clamp(row_, lines_.count) * parts_ + part) * 2 + i) *
                    (8 / size_of(state[i].dtype())));
  }

  /// The states after each of this thread's elements.
  std::vector<Values> running(const Sym& step) {
    std::vector<Values> own;
    for (const kernel::Value value : evaluator_.read(node_->inputs[0], run(step), reducer_.identity())) {
      Values state{value};
      if (reducer_.width() == 2) state.push_back(b_.index(first(step) + std::ssize(own)));
      own.push_back(own.empty() ? state : reducer_.combine(own.back(), state));
    }
    return own;
  }

  /// Combines what each member of the team finds in each round.
  Values over(const Sym& rounds, const std::function<Values(const Sym&)>& found) {
    const auto state = variables(reducer_.start(b_, 1));
    b_.repeat(rounds, [&](const Sym& round) { set(state, reducer_.combine(get(state), found(round))); });
    return collective_.combine(get(state), 1, team_, combine());
  }

  Values earlier_parts() {
    return over(ceil_div(part_, team_), [&](const Sym& round) {
      const Sym part = round * team_ + member();
      Values state = reducer_.start(b_, 1);
      for (int i = 0; i < std::ssize(state); ++i) {
        state[i] = select(b_.less(part, part_),
                          b_.load(totals_, state[i].dtype(), 1, slot(b_.clamp(part, parts_), state, i))[0],
                          state[i]);
      }
      return state;
    });
  }

  graph::Value node_;
  Lines lines_;
  Reducer reducer_;
  int team_;
  Sym steps_;
  Sym parts_;
  kernel::Builder b_;
  Evaluator evaluator_;
  kernel::Collective collective_;
  Sym row_;
  Sym part_;
  int totals_;
};

}  // namespace

Choices scan(const Group& group, const kernel::Capabilities& capabilities) {
  constexpr int kMostWholeSteps = 16;
  const graph::Value node = group.anchors[0];
  const Lines lines(node);
  const int64_t length = estimate(lines.length, 1024);
  const int64_t inner = estimate(treadle::product(std::span(node->shape).subspan(lines.axis + 1)));
  // Where neighbouring rows are adjacent in memory, a row gets only the threads that fill the device.
  const int64_t useful = inner < 8 ? kThreads : int64_t{capabilities.cores} * 512 / estimate(lines.count);
  const int team = power_of_two(std::min(length / kLanes, useful), 1, kThreads);
  const Sym steps = ceil_div(lines.length, int64_t{team} * kLanes);
  const Sym groups = ceil_div(lines.count, kThreads / team);
  const auto whole = [&, team, steps] {
    return Kernels{Walk(group, "scan", team, steps, 1, capabilities.subgroup).scan()};
  };
  const auto in_parts = [&, team, steps, groups] {
    const Sym parts = min(steps, ceil_div(Sym(int64_t{capabilities.cores} * 8), groups));
    return Kernels{
        Walk(group, "scan_totals", team, ceil_div(steps, parts), parts, capabilities.subgroup).totals(),
        Walk(group, "scan", team, ceil_div(steps, parts), parts, capabilities.subgroup).scan()};
  };
  return {{whole, in_parts},
          {{0, {max(kMostWholeSteps - steps, groups - int64_t{capabilities.cores} * 2)}}, {1, {}}}};
}

}  // namespace treadle::schedule
