// Products with few rows. A team of threads spans the depth and takes a few lines of the weights through it.
// It works back from the elements that it is to write, so an epilogue may combine several products, or
// several places of one, as gated activations and rotary embeddings do. A norm before the product is
// computed again by each team.
#include "graph/matvec.hpp"

#include <algorithm>
#include <numeric>
#include <set>

#include "base/check.hpp"
#include "graph/primitives.hpp"
#include "kernel/collective.hpp"
#include "schedule/layout.hpp"
#include "schedule/schedule.hpp"

namespace treadle::schedule {
namespace {

using kernel::Builder;
using kernel::Value;
using kernel::Values;

/// An element of a node.
using Element = std::pair<graph::Value, Coordinates>;

/// The line of input `side` that goes into an element of a product.
Element line_of(const Element& sum, int side) {
  return {sum.first->inputs[side], graph::share_of(sum.first->roles, side, sum.second)};
}

/// Cuts a result's body into bundles, whose elements share lines of the weights.
struct Bundling {
  graph::Value result;
  /// For each axis, how many evenly spaced places a bundle has on it.
  std::vector<int> places;
  int inner = 0;   // The axis of `lanes`.
  Sym period = 1;  // The stretch of that axis over which its places are spread.
  int lanes = 1;
  int lines = 0;
  int sums = 0;

  Shape grid() const {
    Shape shape = body_of(result)->shape;
    for (int axis = 0; axis < std::ssize(shape); ++axis)
      shape[axis] = shape[axis] / (int64_t{places[axis]} * (axis == inner ? lanes : 1));
    return shape;
  }
  Sym count() const { return treadle::product(grid()); }

  std::vector<Run> runs(const Sym& bundle) const {
    Coordinates first = unflatten(bundle, grid());
    const Sym starts = period / (int64_t{places[inner]} * lanes);
    first[inner] = (places[inner] == 1 ? first[inner] * lanes
                                       : first[inner] / starts * period + first[inner] % starts * lanes) +
                   lane(lanes);
    std::vector<Run> all{{first, lanes}};
    for (int axis = 0; axis < std::ssize(places); ++axis) {
      for (std::size_t i = 0, before = all.size(); i < before * (places[axis] - 1); ++i) {
        Run next = all[i];
        next.at[axis] =
            next.at[axis] + (axis == inner ? period : body_of(result)->shape[axis]) / places[axis];
        all.push_back(next);
      }
    }
    return all;
  }
};

/// The elements of the products that `runs` of a result need. What else they read is loaded now.
std::set<Element> rehearse(const Group& group, Builder& b, Evaluator& evaluator, graph::Value result,
                           const std::vector<Run>& runs) {
  std::set<Element> sums;
  const Value unknown = b.declare({DType::F32}).get();
  for (const graph::Value node : group.anchors) {
    evaluator.provide(node, [&, node](const Coordinates& at) {
      sums.emplace(node, at);
      return unknown;
    });
  }
  for (const Run& run : runs) evaluator.rehearse(result, run);
  return sums;
}

/// Tries wider bundles, one axis at a time, and keeps those that read fewer lines for each element.
Bundling bundle(const Group& group, graph::Value result) {
  constexpr int kMostPieces = 8;
  const Shape& shape = body_of(result)->shape;
  const auto measured = [&](Bundling bundling) {
    Builder b("", 1, bundling.count());
    Evaluator evaluator(group, b);
    std::set<Element> lines;
    const std::set<Element> sums = rehearse(group, b, evaluator, result, bundling.runs(b.group()));
    for (const Element& sum : sums) {
      lines.insert(line_of(sum, 1));
    }
    bundling.sums = static_cast<int>(sums.size());
    bundling.lines = static_cast<int>(lines.size());
    return bundling;
  };

  Bundling plain{result, std::vector(shape.size(), 1)};
  for (int axis = 0; axis < std::ssize(shape); ++axis) plain.inner = shape[axis] == 1 ? plain.inner : axis;
  plain.lanes = lanes_dividing(shape[plain.inner], 2);
  Bundling best = measured(plain);
  const auto consider = [&](int axis, int places, const Sym& period) {
    Bundling wider = best;
    wider.places[axis] = places;
    wider.period = period;
    wider = measured(wider);
    if (wider.lines * best.places[axis] < best.lines * places) best = std::move(wider);
  };
  for (int axis = 0; axis < plain.inner; ++axis) {
    if (shape[axis] != 1 && shape[axis].is_constant() && shape[axis].constant() <= graph::kMostMatvecRows)
      consider(axis, static_cast<int>(shape[axis].constant()), 1);
  }
  std::set<Sym> periods{shape[plain.inner]};
  for (const graph::Value node : group.nodes) {
    if (node->kind == graph::Kind::Concat) periods.insert(node->shape[node->axes[0]]);
  }
  for (const Sym& period : periods) {
    for (int places = 2; places <= kMostPieces && proves_multiple(shape[plain.inner], period); ++places) {
      if (proves_multiple(period, int64_t{places} * plain.lanes)) consider(plain.inner, places, period);
    }
  }
  return best;
}

struct Problem {
  std::vector<Bundling> results;
  int64_t depth;
  int lanes;  // Of the depth, which a thread reads at once.

  int64_t runs() const { return depth / lanes; }
};

struct Strategy {
  int lines;  // That a team takes, unless one bundle has more.
  int team;
  int threads;
};

class Matvec {
 public:
  Matvec(const Group& group, const Problem& problem, Strategy strategy,
         const kernel::Capabilities& capabilities)
      : group_(group),
        problem_(problem),
        strategy_(strategy),
        most_unrolled_(capabilities.unrolls ? 32 : 1),
        b_(format("matvec_{}x{}", strategy.lines, strategy.team), strategy.threads,
           std::accumulate(problem.results.begin(), problem.results.end(), Sym(),
                           [&](const Sym& sum, const Bundling& one) { return sum + groups_for(one); })),
        evaluator_(group, b_),
        collective_(b_, capabilities.subgroup) {}

  kernel::Kernel build() {
    for (const graph::Value x : group_.operands)
      b_.kernel().buffers[evaluator_.buffer_of(x).value()].constant = x->kind == graph::Kind::Constant;
    for (const graph::Value node : group_.statistics)
      evaluator_.provide(node, [this, node](const Coordinates& at) { return statistic({node, at}); });
    Sym block = b_.group();
    for (const Bundling& bundling : problem_.results) {
      const Sym groups = groups_for(bundling);
      b_.when(b_.nonnegative(block) & b_.less(block, groups), [&] {
        b_.add({kernel::Op::AwaitInputs});
        statistics_.clear();
        compute(bundling, b_.bind(b_.index(block), groups));
      });
      block = block - groups;
    }
    return evaluator_.finish();
  }

 private:
  int teams() const { return strategy_.threads / strategy_.team; }
  int bundles_in_team(const Bundling& bundling) const {
    return std::max(strategy_.lines / std::max(bundling.lines, 1), 1);
  }
  Sym groups_for(const Bundling& bundling) const {
    return ceil_div(bundling.count(), int64_t{teams()} * bundles_in_team(bundling));
  }

  void compute(const Bundling& bundling, const Sym& block) {
    const Sym first = (block * teams() + b_.thread() / strategy_.team) * bundles_in_team(bundling);
    std::vector<std::vector<Run>> bundles;
    std::set<Element> wanted;
    for (int i = 0; i < bundles_in_team(bundling); ++i) {
      bundles.push_back(bundling.runs(b_.clamp(first + i, bundling.count())));
      wanted.merge(rehearse(group_, b_, evaluator_, bundling.result, bundles.back()));
    }

    const std::vector<Element> sums(wanted.begin(), wanted.end());
    const Values shares =
        over_depth(sums.size(), bundling.lines * bundles_in_team(bundling), [&](const Sym& k) {
          std::map<Element, Values> lines;
          const auto line = [&](const Element& sum, int side) -> const Values& {
            const auto [entry, is_new] = lines.try_emplace(line_of(sum, side));
            if (is_new) entry->second = read(entry->first, k);
            return entry->second;
          };
          Values dots;
          for (const Element& sum : sums) dots.push_back(dot(line(sum, 0), line(sum, 1)));
          return dots;
        });

    collective_.sum_to_first(shares, strategy_.team, [&](const Values& totals) {
      for (const graph::Value node : group_.anchors) {
        evaluator_.provide(node, [&, node](const Coordinates& at) {
          return totals.at(std::ranges::find(sums, Element(node, at)) - sums.begin());
        });
      }
      for (int i = 0; i < std::ssize(bundles); ++i) {
        b_.when(b_.less(first + i, bundling.count()), [&] {
          for (const Run& run : bundles[i]) evaluator_.write(bundling.result, run);
        });
      }
    });
  }

  /// A run of a line. A line that only one branch of a concatenation needs may lie outside its tensor.
  Values read(Element line, const Sym& k) {
    auto& [node, at] = line;
    for (std::size_t axis = 0; axis < at.size(); ++axis)
      at[axis] = b_.clamp(max(at[axis], 0), node->shape[axis]);
    at.push_back(k);
    return evaluator_.read(node, {at, problem_.lanes});
  }

  /// A scale that all the weights of a run share is applied once.
  Value dot(const Values& left, Values right) {
    const auto factor = [](Value x) {
      const kernel::Instruction& in = x.instruction();
      return in.op == kernel::Op::Apply && in.fn == Fn::Mul ? in.args[1] : -1;
    };
    const kernel::Id scale = factor(right[0]);
    const bool shared = scale >= 0 && std::ranges::count(right, scale, factor) == std::ssize(right);
    for (Value& x : right) x.id = shared ? x.instruction().args[0] : x.id;
    Value sum = left[0] * right[0];
    for (std::size_t i = 1; i < left.size(); ++i) sum = fma(left[i], right[i], sum);
    return shared ? sum * Value{&b_, scale} : sum;
  }

  /// This thread's share of `count` sums over the depth, of `lines` lines. The first step is never in a loop,
  /// so that its statistics serve the rest and its weights can be loaded ahead.
  Values over_depth(std::size_t count, int lines, const std::function<Values(const Sym& k)>& terms) {
    const auto step = [&](Values sums, const Sym& number) {
      const Sym run = number * strategy_.team + b_.thread() % strategy_.team;
      const Values more = terms(b_.clamp(run, problem_.runs()) * problem_.lanes + lane(problem_.lanes));
      for (std::size_t i = 0; i < count; ++i) {
        const Value term = select(b_.less(run, problem_.runs()), more[i], 0);
        sums[i] = number == 0 ? term : sums[i] + term;
      }
      return sums;
    };
    const int64_t steps = ceil_div(problem_.runs(), strategy_.team);
    // Unpacking makes a step long, and long code that runs once waits for its instructions.
    const int length = std::max(lines * problem_.lanes / (problem_.lanes > 16 ? 1 : 2), 8);
    const int64_t together = std::max<int64_t>(most_unrolled_ * 8 / length, 1);
    const int64_t unrolled = (steps - 1) % together + 1;
    Values sums(count);
    for (int number = 0; number < unrolled; ++number) sums = step(sums, number);
    if (unrolled == steps) return sums;
    const auto held = variables(sums);
    b_.repeat((steps - unrolled) / together, [&](const Sym& round) {
      sums = get(held);
      for (int i = 0; i < together; ++i) sums = step(sums, round * together + unrolled + i);
      set(held, sums);
    });
    return get(held);
  }

  Value statistic(const Element& element) {
    if (const auto found = statistics_.find(element); found != statistics_.end()) return found->second;
    const Element line{element.first->inputs[0], {element.second.begin(), element.second.end() - 1}};
    const Values share = over_depth(1, 2, [&](const Sym& k) {
      return Values{std::ranges::fold_left_first(read(line, k), std::plus()).value()};
    });
    return statistics_[element] = collective_.combine(share, 1, strategy_.team, kernel::added)[0];
  }

  const Group& group_;
  const Problem& problem_;
  Strategy strategy_;
  int most_unrolled_;
  Builder b_;
  Evaluator evaluator_;
  kernel::Collective collective_;
  std::map<Element, Value> statistics_;
};

Problem problem_of(const Group& group) {
  Problem problem{{bundle(group, group.result)}, depth_of(*group.anchors[0])[0].constant(), 0};
  for (const graph::Value result : group.siblings) problem.results.push_back(bundle(group, result));
  const auto codes =
      std::ranges::find(group.nodes, graph::Kind::Unpack, [](graph::Value x) { return x->kind; });
  problem.lanes =
      lanes_dividing(problem.depth, codes != group.nodes.end() ? 128 / (*codes)->number
                                                               : natural_lanes(group.anchors[0]->dtype));
  return problem;
}

/// A thread reads up to 8 vectors of weights, and fewer if that would leave the device short of threads.
Strategy choose(const Problem& problem, const kernel::Capabilities& capabilities) {
  int64_t lines = 0;
  int rows = 1;
  for (const Bundling& bundling : problem.results) {
    lines += estimate(bundling.count()) * bundling.lines;
    rows = std::max(rows, bundling.sums / std::max(bundling.lines, 1));
  }
  const int vectors = power_of_two(lines * problem.runs() / (int64_t{capabilities.cores} * 384), 2, 8);
  // Narrow weights need more lines to pay for reading the other side.
  const int taken = std::min({vectors, problem.lanes > 8 ? 8 : 4, power_of_two(16 / rows, 2, 8)});
  const int team =
      power_of_two(ceil_div(problem.runs(), vectors / taken) * 3 / 2, 8, kernel::Capabilities::kMaxThreads);
  // Where 4-bit weights take several steps anyway, smaller workgroups leave the cores less idle at the end.
  if (problem.lanes > 16 && problem.runs() > team) return {taken, std::min(team, 128), 128};
  return {taken, team, std::max(team, 128)};
}

}  // namespace

Choices matvec(const Group& group, const kernel::Capabilities& capabilities) {
  const auto problem = std::make_shared<const Problem>(problem_of(group));
  const Strategy best = choose(*problem, capabilities);
  Choices choices{{}, {{0, {}}}};
  const auto add = [&](Strategy strategy) {
    choices.candidates.emplace_back(
        [&, problem, strategy] { return Kernels{Matvec(group, *problem, strategy, capabilities).build()}; });
  };
  add(best);
  for (const int lines : {2, 4, 8}) {
    for (const int team : {16, 32, 64, 128, 256}) {
      if ((lines != best.lines || team != best.team) && team < 2 * problem->runs())
        add({lines, team, std::max(team, 128)});
    }
  }
  return choices;
}

}  // namespace treadle::schedule
