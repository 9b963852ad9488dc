// Reductions over any axes, with the work before, between and after them: softmax, norms and pooling too.
// The axes that stay make the rows, and the reduced ones a row's elements.
#include <algorithm>
#include <cmath>
#include <ranges>

#include "kernel/collective.hpp"
#include "schedule/layout.hpp"
#include "schedule/reducer.hpp"
#include "schedule/schedule.hpp"

namespace treadle::schedule {
namespace {

using kernel::Builder;
using kernel::Values;

constexpr int kMaxThreads = kernel::Capabilities::kMaxThreads;

constexpr int kRegistersPerCore = 65536;
constexpr int kMostKept = 80;
constexpr int kStateBytes = 12;
constexpr int kThreadsOfCore = 1024;  // A workgroup of so many that keeps its elements has a core to itself.
constexpr int kLeastShelved = 64 << 10;  // Fewer bytes save less than their code costs.
constexpr int kMostTurns = 2048;
constexpr int kManyRows = 1024;
constexpr int kLongRow = 8192;  // In runs.

struct Problem {
  /// Axes of the domain. In each list, one along which memory runs comes last.
  std::vector<int> kept_axes{};
  std::vector<int> reduced_axes{};
  Shape kept{};
  Shape reduced{};
  /// Whether a thread's lanes, and neighbouring threads, take neighbouring rows and not elements of one row.
  bool across = false;
  int lanes = 1;
  /// Where rows take turns in memory, as the groups of a norm over channels-last do: the elements of a turn.
  int64_t turn = 0;
  /// Whether each part of a row needs the states of all.
  bool shares_states = false;

  int row_lanes() const { return across ? lanes : 1; }
  int element_lanes() const { return across ? 1 : lanes; }
  Sym row_runs() const { return treadle::product(kept) / row_lanes(); }
  Sym element_runs() const { return treadle::product(reduced) / element_lanes(); }

  Coordinates merge(const Coordinates& row, const Coordinates& element) const {
    Coordinates at(row.size() + element.size());
    for (std::size_t i = 0; i < row.size(); ++i) at[kept_axes[i]] = row[i];
    for (std::size_t i = 0; i < element.size(); ++i) at[reduced_axes[i]] = element[i];
    return at;
  }
};

struct Strategy {
  int team;     // Threads that share a row.
  int teams;    // In a workgroup.
  int parts;    // Workgroups that share a row.
  bool across;  // Neighbouring threads take neighbouring rows.
};

Problem problem_of(const Group& group) {
  const Coordinates axes = axes_of(group.domain());
  const Group::Read* read = main_read(group);
  const Sym position = read != nullptr ? read->position.value() : flatten(axes, group.domain());
  std::vector<int> order(std::from_range, std::views::iota(0, static_cast<int>(axes.size())));
  std::ranges::stable_partition(order, [&](int axis) { return !has_unit_stride(position, axes[axis]); });

  Problem problem;
  Coordinates kept_axes;
  Coordinates reduced_axes;
  for (const int axis : order) {
    const bool is_reduced = std::ranges::contains(group.anchors[0]->axes, axis);
    (is_reduced ? problem.reduced_axes : problem.kept_axes).push_back(axis);
    (is_reduced ? problem.reduced : problem.kept).push_back(group.domain()[axis]);
    (is_reduced ? reduced_axes : kept_axes).push_back(axes[axis]);
  }
  problem.across = has_unit_stride(position, innermost(kept_axes));
  const bool wide_state =
      std::ranges::any_of(group.anchors, [](graph::Value x) { return size_of(x->dtype) == 8; });
  const int wanted = read == nullptr || wide_state ? 4 : natural_lanes(read->operand->dtype);
  const bool scattered = !problem.across && !has_unit_stride(position, innermost(reduced_axes));
  problem.lanes =
      scattered ? 1
                : lanes_dividing(treadle::product(problem.across ? problem.kept : problem.reduced), wanted);
  problem.shares_states = group.anchors.size() > 1 || group.body->shape == group.domain();
  if (const Sym row = innermost(kept_axes); read != nullptr && row != 0 && !problem.across && !scattered) {
    const Sym& turn = innermost(reduced_axes).atom()->left;
    if (stride_along(position, row) == turn && turn.is_constant() &&
        turn.constant() * size_of(read->operand->dtype) < 64)
      problem.turn = turn.constant();
  }
  // Where a row lies in long pieces, as a batch norm's does in planes, a run stays within one.
  if (std::erase(reduced_axes, Sym(0)); !problem.across && problem.turn == 0 && reduced_axes.size() > 1) {
    Sym piece = 1;
    for (const Sym& axis : reduced_axes | std::views::reverse) {
      if (stride_along(position, axis) == piece) piece = piece * axis.atom()->left;
    }
    if (piece.is_constant() && piece.constant() >= 32) problem.lanes = lanes_dividing(piece, problem.lanes);
  }
  return problem;
}

/// Each thread passes its state, of up to three words a row, through shared memory.
int most_threads(const Problem& problem, const kernel::Capabilities& capabilities) {
  return capabilities.max_threads * problem.row_lanes() * kStateBytes <= capabilities.shared_bytes
             ? capabilities.max_threads
             : kMaxThreads;
}

Strategy choose(const Problem& problem, int64_t rows, int64_t runs,
                const kernel::Capabilities& capabilities) {
  const int64_t busy = capabilities.cores * 512;  // Threads that keep the device's memory at work.
  int team = next_power_of_two(std::min(runs / 2, busy * 7 / 8 / rows), kMaxThreads);
  int teams = next_power_of_two(rows, kMaxThreads / team);
  const bool is_window = problem.lanes == 1 && problem.reduced.size() > 1 && runs <= 9;
  // Each turn of a row touches a cache line, which for a short row costs less than more launches would.
  const bool across =
      problem.across || is_window || (problem.turn > 0 && runs * problem.lanes / problem.turn > kMostTurns);
  if (across) {
    // Eight threads side by side read a whole cache line.
    team = runs <= 9 ? 1 : std::min(team, kMaxThreads / next_power_of_two(rows, 8));
    teams = next_power_of_two(rows, std::max(kMaxThreads / team / (rows * team < busy ? 2 : 1), 8));
    teams = std::min(teams, kMaxThreads / team);
  } else {
    // A team reads whole cache lines, and a thread has few enough elements to keep them.
    team = std::max({team, next_power_of_two(runs / 2, 8), next_power_of_two(runs / 4, kMaxThreads),
                     next_power_of_two(runs / 16, most_threads(problem, capabilities))});
    teams = next_power_of_two(rows, std::max(kMaxThreads / 2 / team, 1));
  }
  const int64_t steps = runs / team;
  int64_t parts = steps < 32 || (steps < 256 && rows * team * 2 > busy)
                      ? 1
                      : std::min(steps / 8, 4 * busy / (rows * team));
  // A few long rows would leave most cores idle for longer than another launch takes.
  if (!across && runs >= kLongRow && rows * parts * 8 <= capabilities.cores) {
    team = kMaxThreads;
    parts = std::min<int64_t>(runs / (2 * team), 2 * capabilities.cores / rows);
  }
  // A part should read less of the others' states than of its own elements.
  if (problem.shares_states)
    parts = std::min(parts, static_cast<int64_t>(std::sqrt(runs * problem.element_lanes())));
  return {team, teams, parts < 4 ? 1 : next_power_of_two(parts / 2 + 1, 1024), across};
}

/// A row whose length is dynamic has as many of the parts as it can keep busy.
Sym parts_of(const Problem& problem, Strategy strategy) {
  const Sym runs = problem.element_runs();
  return runs.is_constant() ? strategy.parts : min(ceil_div(runs, strategy.team * 4), strategy.parts);
}

/// One launch. With several parts, each reduction takes a launch that leaves partial states in scratch
/// memory.
class Launch {
 public:
  Launch(const Group& group, const Problem& problem, Strategy strategy,
         const kernel::Capabilities& capabilities, const std::string& name, bool in_parts)
      : group_(group),
        problem_(problem),
        strategy_(strategy),
        parts_(parts_of(problem, strategy)),
        b_(name, strategy.team * strategy.teams,
           ceil_div(problem.row_runs(), strategy.teams) * (in_parts ? parts_ : 1)),
        evaluator_(group, b_),
        collective_(b_, capabilities.subgroup),
        spare_registers_(capabilities.target == kernel::Target::Ptx ? 24 : 32),
        spare_shared_bytes_(capabilities.shared_bytes - b_.kernel().threads * kStateBytes) {
    const Sym thread = b_.thread();
    member_ = strategy.across ? thread / strategy.teams : thread % strategy.team;
    const Sym blocks = ceil_div(problem.row_runs(), strategy.teams);
    part_ = b_.group() / blocks;
    const Sym row = b_.group() % blocks * strategy.teams +
                    (strategy.across ? thread % strategy.teams : thread / strategy.team);
    row_exists_ = problem.row_runs() - 1 - row;
    row_ = b_.clamp(row, problem.row_runs());
    scratch_ = b_.add_buffer({kernel::Access::Write,
                              std::ssize(group.anchors) * 2 * parts_ * treadle::product(problem.kept) * 8,
                              group.scratch_operand()});
  }

  /// Reduces this workgroup's share of each row.
  Values reduce(graph::Value node) {
    const Reducer reducer(node);
    const auto state = variables(reducer.start(b_, problem_.row_lanes()));
    for_each_run([&](const Run& run, const Sym& first) {
      const Values values = evaluator_.read(node->inputs[0], run, reducer.identity());
      Values next;
      for (int i = 0; i < run.lanes; ++i) {
        Values one{values[i]};
        if (reducer.width() == 2) {
          const kernel::Value position = b_.index(first + (problem_.across ? 0 : i));
          one.push_back(
              select(b_.less(first, treadle::product(problem_.reduced)), position, reducer.start(b_, 1)[1]));
        }
        if (problem_.across || next.empty()) {
          next.insert(next.end(), one.begin(), one.end());
        } else {
          next = reducer.combine(next, one);
        }
      }
      set(state, reducer.combine(get(state), next));
    });
    return across_team(reducer, get(state));
  }

  void save(int64_t number, const Values& state) {
    b_.when(b_.nonnegative(row_exists_) & b_.less(member_, 1), [&] {
      const std::size_t width = state.size() / problem_.row_lanes();
      for (std::size_t i = 0; i < width; ++i) {
        const DType dtype = state[i].dtype();
        b_.store(scratch_, dtype, partial_index(number, i, dtype, part_),
                 Values(std::from_range, state | std::views::drop(i) | std::views::stride(width)));
      }
    });
  }

  Values restore(int64_t number) {
    const Reducer reducer(group_.anchors[number]);
    const Values start = reducer.start(b_, problem_.row_lanes());
    const auto state = variables(start);
    b_.repeat(ceil_div(parts_, strategy_.team), [&](const Sym& step) {
      const Sym part = step * strategy_.team + member_;
      b_.when(b_.less(part, parts_), [&] {
        Values saved = start;
        for (std::size_t i = 0; i < reducer.width(); ++i) {
          const DType dtype = start[i].dtype();
          const Values rows =
              b_.load(scratch_, dtype, problem_.row_lanes(), partial_index(number, i, dtype, part));
          for (std::size_t row = 0; row < rows.size(); ++row) saved[row * reducer.width() + i] = rows[row];
        }
        set(state, reducer.combine(get(state), saved));
      });
    });
    return across_team(reducer, get(state));
  }

  void provide(graph::Value node, const Values& state) {
    evaluator_.provide(node, Reducer(node).finish(state));
  }

  void write() {
    const Coordinates at = problem_.merge(row_coordinates(), Coordinates(problem_.reduced.size()));
    evaluator_.write({at, problem_.row_lanes(), {row_exists_, -member_, -part_}}, group_.anchors[0]->shape);
    if (group_.body->shape != group_.domain()) return;
    for_each_run([&](Run run, const Sym&) {
      run.conditions.push_back(row_exists_);
      evaluator_.write(run);
    });
  }

  kernel::Kernel finish() { return evaluator_.finish(); }

 private:
  Coordinates row_coordinates() const {
    return unflatten(row_ * problem_.row_lanes() + lane(problem_.row_lanes()), problem_.kept);
  }

  /// Calls `body` with each run of this thread, and the place in its row where the run starts.
  void for_each_run(const std::function<void(const Run&, const Sym&)>& body) {
    const int lanes = problem_.element_lanes();
    ++pass_;
    const auto step = [&](const Sym& number, const std::optional<Sym>& shelf = {}) {
      const Sym run = (number * parts_ + part_) * strategy_.team + member_;
      const Coordinates at =
          problem_.merge(row_coordinates(), unflatten(run * lanes + lane(lanes), problem_.reduced));
      if (shelf) through_shelf(at, *shelf);
      body({at, problem_.lanes, {problem_.element_runs() - 1 - run}}, run * lanes);
      evaluator_.divert({}, {});
    };
    const Sym steps = ceil_div(problem_.element_runs(), parts_ * strategy_.team);
    // Steps that are unrolled keep their elements in registers from one reduction to the next. A row that is
    // too long for that keeps what fits, shelves more in shared memory, and finds the rest in the cache.
    const int registers = std::min(kRegistersPerCore / b_.kernel().threads - spare_registers_, kMostKept);
    const int fitting = problem_.across ? 9 : std::min(registers / lanes, 24);
    const bool worth_it =
        steps.is_constant() && steps.constant() <= (group_.body->shape == group_.domain() ? 2 : 1) * fitting;
    const int64_t kept = worth_it ? std::min<int64_t>(steps.constant(), fitting) : 0;
    for (int number = 0; number < kept; ++number) step(number);
    if (steps == kept) return;
    const int64_t room = steps.is_constant() ? shelves() : 0;
    const int together = kept > 0 ? 2 : std::max(room > 0 ? 32 / run_bytes() : 0, 4);
    const int64_t shelved =
        room > 0 ? std::min(round_up(steps.constant() - kept, together), room / together * together) : 0;
    const auto loop = [&](int64_t first, const Sym& end, bool on_shelves) {
      if (proves_less(end, first + 1)) return;
      b_.repeat(ceil_div(end - first, together), [&](const Sym& round) {
        for (int i = 0; i < together; ++i)
          step(round * together + i + first, on_shelves ? std::optional(round * together + i) : std::nullopt);
      });
    };
    loop(kept, kept + shelved, true);
    loop(kept + shelved, steps, false);
  }

  int run_bytes() const { return problem_.lanes * size_of(main_read(group_)->operand->dtype); }
  int shelf_words() const { return std::max(run_bytes() / 4, 1); }

  /// How many runs of the main operand a thread has room for in shared memory.
  int64_t shelves() {
    // Otherwise one pass might skip a load that another needs.
    const bool reads_all = std::ranges::all_of(group_.nodes, [](graph::Value x) {
      return x->conditions.empty() && x->kind != graph::Kind::Concat && x->kind != graph::Kind::Gather;
    });
    const bool useful = reads_all && problem_.shares_states && !problem_.across && parts_ == 1 &&
                        spare_shared_bytes_ >= kLeastShelved && b_.kernel().threads >= kThreadsOfCore &&
                        main_read(group_) != nullptr && shelf_words() <= 4;
    return useful ? spare_shared_bytes_ / (b_.kernel().threads * shelf_words() * 4) : 0;
  }

  /// The first pass to load the main operand's run at `at` leaves it on `shelf`, where later ones find it.
  void through_shelf(const Coordinates& at, const Sym& shelf) {
    const Group::Read& read = *main_read(group_);
    const DType dtype = read.operand->dtype;
    const Sym wanted = substitute(read.position.value(), at);
    const Sym place = shelf * b_.kernel().threads + b_.thread();
    evaluator_.divert(read.operand, [=, this](const Sym& position, const std::function<Values()>& load) {
      if (position != wanted || (problem_.lanes > 1 && !depends_on(position, lane(2)))) return load();
      if (shelved_in_.value_or(pass_) < pass_)
        return from_words(b_.load(shelves_, DType::U32, shelf_words(), b_.index(place)), dtype,
                          problem_.lanes);
      if (!shelved_in_) shelves_ = b_.add_buffer({kernel::Access::Shared, 0});
      shelved_in_ = pass_;
      Sym& bytes = b_.kernel().buffers[shelves_].bytes;
      bytes = max(bytes, (interval_of(place).high + 1) * shelf_words() * 4);
      const Values values = load();
      b_.store(shelves_, DType::U32, b_.index(place), to_words(values, dtype));
      return values;
    });
  }

  Values across_team(const Reducer& reducer, const Values& state) {
    return collective_.combine(state, strategy_.across ? strategy_.teams : 1, strategy_.team,
                               [&](const Values& a, const Values& b) { return reducer.combine(a, b); });
  }

  /// Each of a reduction's two components of state has 8 bytes of scratch memory for each part of each row.
  kernel::Value partial_index(int64_t number, std::size_t component, DType dtype, const Sym& part) {
    const Sym before = parts_ * ((number * 2 + static_cast<int64_t>(component)) * 8 / size_of(dtype));
    return b_.index((part + before) * problem_.row_runs() + row_);
  }

  const Group& group_;
  const Problem& problem_;
  Strategy strategy_;
  Sym parts_;
  Builder b_;
  Evaluator evaluator_;
  kernel::Collective collective_;
  int spare_registers_;  // What the target's compiler needs beside the elements that a thread keeps.
  int spare_shared_bytes_;
  int pass_ = 0;
  std::optional<int> shelved_in_;  // The pass that filled the shelves.
  int shelves_ = -1;
  Sym member_;
  Sym part_;
  Sym row_;
  Sym row_exists_;
  int scratch_;
};

Kernels build(const Group& group, const Problem& problem, Strategy strategy,
              const kernel::Capabilities& capabilities) {
  const graph::Values& anchors = group.anchors;
  if (strategy.parts == 1) {
    const bool shuffles = strategy.team * (strategy.across ? strategy.teams : 1) <= capabilities.subgroup;
    const char* name = strategy.team == 1 ? "reduce_by_thread"
                       : shuffles         ? "reduce_by_subgroup"
                                          : "reduce_by_workgroup";
    Launch launch(group, problem, strategy, capabilities, name, false);
    for (const graph::Value node : anchors) launch.provide(node, launch.reduce(node));
    launch.write();
    return {launch.finish()};
  }
  Kernels kernels;
  for (int64_t done = 0; done <= std::ssize(anchors); ++done) {
    const bool last = done == std::ssize(anchors);
    Launch launch(group, problem, strategy, capabilities, last ? "reduce_join_parts" : "reduce_in_parts",
                  !last || group.body->shape == group.domain());
    for (int64_t number = 0; number < done; ++number) launch.provide(anchors[number], launch.restore(number));
    if (last) {
      launch.write();
    } else {
      launch.save(done, launch.reduce(anchors[done]));
    }
    kernels.push_back(launch.finish());
  }
  return kernels;
}

/// A size that stands for all values of `count` for which `guard` is not negative.
struct SizeClass {
  int64_t typical;
  Sym guard;
};

std::vector<SizeClass> classes_of(const Sym& count, int64_t small, const Sym& threshold, int64_t large) {
  const Interval range = interval_of(count);
  if (count.is_constant() || (range.low > 0 && proves_nonnegative(range.low - threshold)))
    return {{count.is_constant() ? range.low : std::max(range.low, large), 0}};
  return {{std::max(range.low, small), threshold - 1 - count}, {large, 0}};
}

}  // namespace

Choices reduction(const Group& group, const kernel::Capabilities& capabilities) {
  const Problem problem = problem_of(group);
  Choices choices;
  const auto add = [&](Strategy strategy) {
    choices.candidates.emplace_back(
        [&, problem, strategy] { return build(group, problem, strategy, capabilities); });
  };
  Strategy last{};
  for (const SizeClass& rows : classes_of(problem.row_runs(), 16, kManyRows, 16384)) {
    // The fewer the workgroups that whole rows would give, the sooner a row is cut into parts.
    const bool few = rows.typical < kManyRows;
    const Sym long_row = few ? max(problem.row_runs() * (problem.across ? 4 : 32), 2048) : kLongRow;
    for (const SizeClass& runs : classes_of(problem.element_runs(), few ? 1024 : 128, long_row, 262144)) {
      choices.defaults.push_back({choices.candidates.size(), {rows.guard, runs.guard}});
      add(last = choose(problem, rows.typical, runs.typical, capabilities));
    }
  }
  for (const int parts : std::set{1, std::max(last.parts / 4, 1), last.parts, last.parts * 4}) {
    for (const int threads : {128, 256, 512, 1024}) {
      for (const int team : {last.team / 4, last.team / 2, last.team, last.team * 2, last.team * 4}) {
        if (team >= 1 && team <= threads && threads <= most_threads(problem, capabilities))
          add({team, threads / team, parts, last.across});
      }
    }
  }
  return choices;
}

}  // namespace treadle::schedule
