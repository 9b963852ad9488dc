// Attention with one query for each head, whose time goes into reading the keys and values once. A team of
// threads spans the width of a key, and each team keeps a running softmax of its own. Heads that share keys
// share a workgroup, and a long context is cut into parts that a second launch joins.
#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

#include "graph/attention.hpp"
#include "kernel/collective.hpp"
#include "kernel/value.hpp"
#include "schedule/attention_layout.hpp"
#include "schedule/layout.hpp"
#include "schedule/schedule.hpp"

namespace treadle::schedule {
namespace {

using kernel::added;
using kernel::Builder;
using kernel::Value;
using kernel::Values;

constexpr int kThreads = kernel::Capabilities::kMaxThreads;
constexpr int kLanes = 8;

Value larger(Value a, Value b) { return kernel::call(Fn::FastMax, {a, b}); }

/// exp(x - largest), which is 0 if both are minus infinity.
Value weight_of(Value x, Value largest) {
  const Value hidden = bitcast(largest, DType::U32) == bitcast(like(x, -INFINITY), DType::U32);
  return kernel::call(Fn::Exp2, {(x - select(hidden, 0, largest)) * std::numbers::log2e});
}

/// The softmax of some keys: the largest logit, the total of the weights, and a run of weighted values.
struct Partial {
  Value largest;
  Values sums;  // The total is last.

  Values flat() const {
    Values all = sums;
    all.push_back(largest);
    return all;
  }
  static Partial of(const Values& flat) { return {flat.back(), {flat.begin(), flat.end() - 1}}; }
  static Partial empty(Builder& b) { return {b.f32(-INFINITY), Values(kLanes + 1, b.f32(0))}; }

  void rescale(Value to) {
    const Value factor = weight_of(std::exchange(largest, to), to);
    for (Value& sum : sums) sum = sum * factor;
  }
};

class SingleQuery {
 public:
  SingleQuery(const Group& group, const kernel::Capabilities& capabilities)
      : group_(group),
        capabilities_(capabilities),
        node_(group.anchors[0]),
        parts_(graph::parts_of(node_)),
        heads_(node_->shape.begin(), node_->shape.end() - 1),
        length_(parts_.logits->shape.back()),
        team_(static_cast<int>(std::bit_ceil(static_cast<std::uint64_t>(
            std::max(node_->shape.back(), parts_.products[0].keys->shape.back()).constant() / kLanes)))) {}

  Sym rows() const { return treadle::product(heads_); }
  const Sym& length() const { return length_; }

  /// How many neighbouring heads read the same keys and values, up to what a thread has registers for.
  int sharing() const {
    const auto is_shared = [&](graph::Value x, int share) {
      const Sym head = Sym::index(0, rows() / share) * share + Sym::index(1, share);
      Coordinates at = element(head, Sym::index(2, length_), Sym::index(3, x->shape.back()));
      for (; x->kind == graph::Kind::View; x = x->inputs[0]) at = substitute(x->index, at);
      return !depends_on(flatten(at, x->shape), Sym::index(1, share));
    };
    int share = 8;
    while (share > 1 && !(proves_multiple(rows(), share) && is_shared(parts_.products[0].keys, share) &&
                          is_shared(parts_.values, share)))
      --share;
    return share;
  }

  Kernels build(int share, bool splits) const {
    const int keys = !capabilities_.unrolls ? 2 : share == 1 && size_of(node_->dtype) == 2 ? 8 : 4;
    if (!splits) return {attend(share, keys, 1)};
    const Sym parts = min(rounds(keys), ceil_div(Sym(int64_t{capabilities_.cores} * 2), rows() / share));
    return {attend(share, keys, parts), join(parts)};
  }

 private:
  int teams() const { return kThreads / team_; }
  Sym rounds(int keys) const { return ceil_div(length_, int64_t{teams()} * keys); }

  Coordinates element(const Sym& head, const Sym& line, const Sym& column) const {
    Coordinates at = unflatten(head, heads_);
    at.back() = line;
    at.push_back(column);
    return at;
  }

  /// Scratch memory has three vectors for each head, part and member of a team.
  int add_partials(Builder& b, kernel::Access access, const Sym& parts) const {
    return b.add_buffer({access, rows() * parts * team_ * 48, group_.scratch_operand()});
  }
  Value slot(Builder& b, const Sym& head, const Sym& parts, const Sym& part, int vector) const {
    return b.index(((head * parts + part) * 3 + vector) * team_ + b.thread() % team_);
  }

  /// Gives every team the softmax of all their keys.
  Partial across_teams(kernel::Collective& collective, Partial mine) const {
    mine.rescale(collective.combine({mine.largest}, team_, teams(), [](const Values& a, const Values& b) {
      return Values{larger(a[0], b[0])};
    })[0]);
    mine.sums = collective.combine(mine.sums, team_, teams(), added);
    return mine;
  }

  void write(Builder& b, Evaluator& evaluator, const Sym& head, Partial whole) const {
    const Value total = whole.sums.back();
    whole.sums.pop_back();
    for (Value& sum : whole.sums)
      sum = select(is_nan(total) | (total == 0), parts_.zero_undefined_rows ? 0 : NAN, sum * (1 / total));
    const Sym column = b.thread() % team_ * kLanes + lane(kLanes);
    evaluator.provide(node_, whole.sums);
    evaluator.write(
        {element(head, 0, column), kLanes, {node_->shape.back() - 1 - column, team_ - 1 - b.thread()}});
  }

  kernel::Kernel attend(int share, int keys, const Sym& parts) const {
    Builder b(format("single_query_{}", share), kThreads, rows() / share * parts);
    Evaluator evaluator(group_, b);
    kernel::Collective collective(b, capabilities_.subgroup);
    const Sym first_head = b.bind(b.index(b.group() / parts), rows() / share) * share;
    const Sym part = b.bind(b.index(b.group() % parts), parts);
    const auto read = [&](graph::Value x, const Sym& head, const Sym& line) {
      const Sym column = b.thread() % team_ * kLanes + lane(kLanes);
      return evaluator.read(x, {element(head, line, column), kLanes, {x->shape.back() - 1 - column}});
    };
    std::vector<Values> queries;
    std::vector<std::vector<kernel::Variable>> held;
    for (int i = 0; i < share; ++i) {
      queries.push_back(read(parts_.products[0].queries, first_head + i, 0));
      held.push_back(variables(Partial::empty(b).flat()));
    }

    b.repeat(ceil_div(rounds(keys), parts), [&](const Sym& round) {
      std::vector<Sym> places;
      std::array<std::vector<Values>, 2> lines;
      for (int j = 0; j < keys; ++j) {
        places.push_back(((round * parts + part) * keys + j) * teams() + b.thread() / team_);
        lines[0].push_back(read(parts_.products[0].keys, first_head, b.clamp(places[j], length_)));
        lines[1].push_back(read(parts_.values, first_head, b.clamp(places[j], length_)));
      }
      for (int i = 0; i < share; ++i) {
        Values logits;
        for (const Values& key : lines[0]) {
          logits.push_back(key[0] * queries[i][0]);
          for (int c = 1; c < kLanes; ++c) logits.back() = fma(key[c], queries[i][c], logits.back());
        }
        logits = collective.combine(logits, 1, team_, added);
        Partial partial = Partial::of(get(held[i]));
        Value largest = partial.largest;
        for (int j = 0; j < keys; ++j) {
          for (const graph::Value x : group_.nodes) {
            if (x->kind == graph::Kind::Scores) evaluator.provide(x, {logits[j]});
          }
          const Run run{element(first_head + i, 0, b.clamp(places[j], length_))};
          logits[j] = select(b.less(places[j], length_), evaluator.read(parts_.logits, run)[0], -INFINITY);
          largest = larger(largest, logits[j]);
        }
        partial.rescale(largest);
        for (int j = 0; j < keys; ++j) {
          const Value weight = weight_of(logits[j], largest);
          for (int c = 0; c < kLanes; ++c) partial.sums[c] = fma(weight, lines[1][j][c], partial.sums[c]);
          partial.sums.back() = partial.sums.back() + weight;
        }
        set(held[i], partial.flat());
      }
    });

    const int partials = add_partials(b, kernel::Access::Write, parts);
    for (int i = 0; i < share; ++i) {
      const Partial partial = across_teams(collective, Partial::of(get(held[i])));
      if (parts == 1) {
        write(b, evaluator, first_head + i, partial);
        continue;
      }
      Values flat = partial.flat();
      flat.resize(12, b.f32(0));
      b.when(b.less(b.thread(), team_), [&] {
        for (int vector = 0; vector < 3; ++vector) {
          b.store(partials, DType::F32, slot(b, first_head + i, parts, part, vector),
                  {flat.begin() + vector * 4, flat.begin() + vector * 4 + 4});
        }
      });
    }
    return evaluator.finish();
  }

  kernel::Kernel join(const Sym& parts) const {
    Builder b("single_query_join", kThreads, rows());
    Evaluator evaluator(group_, b);
    kernel::Collective collective(b, capabilities_.subgroup);
    const int partials = add_partials(b, kernel::Access::Read, parts);
    const auto held = variables(Partial::empty(b).flat());
    b.repeat(ceil_div(parts, teams()), [&](const Sym& round) {
      const Sym part = round * teams() + b.thread() / team_;
      b.when(b.less(part, parts), [&] {
        Values flat;
        for (int vector = 0; vector < 3; ++vector)
          flat.append_range(b.load(partials, DType::F32, 4, slot(b, b.group(), parts, part, vector)));
        flat.resize(held.size());
        std::array both{Partial::of(get(held)), Partial::of(flat)};
        const Value largest = larger(both[0].largest, both[1].largest);
        for (Partial& partial : both) partial.rescale(largest);
        set(held, Partial{largest, added(both[0].sums, both[1].sums)}.flat());
      });
    });
    write(b, evaluator, b.group(), across_teams(collective, Partial::of(get(held))));
    return evaluator.finish();
  }

  const Group& group_;
  const kernel::Capabilities& capabilities_;
  graph::Value node_;
  graph::AttentionParts parts_;
  Shape heads_;  // All axes but the last.
  Sym length_;
  int team_;
};

}  // namespace

bool has_single_query(graph::Value node) {
  constexpr int64_t kMostWidth = 512;
  const graph::AttentionParts parts = graph::parts_of(node);
  const auto fits = [](const Sym& width) {
    return width.is_constant() && width.constant() % kLanes == 0 && width.constant() <= kMostWidth;
  };
  return parts.values && parts.normalizes && parts.products.size() == 1 && !parts.has_factors() &&
         node->shape[node->rank() - 2] == 1 && fits(node->shape.back()) &&
         fits(parts.products[0].keys->shape.back());
}

Choices single_query(const Group& group, const kernel::Capabilities& capabilities) {
  constexpr int64_t kShortContextElements = 65536;  // Of one head's keys. A second launch would cost more.
  const auto attention = std::make_shared<const SingleQuery>(group, capabilities);
  const int share = attention->sharing();
  const Sym short_context = kShortContextElements - attention->length() * group.anchors[0]->shape.back();
  const Sym enough_groups = attention->rows() / share - capabilities.cores;
  return {{[=] { return attention->build(share, false); }, [=] { return attention->build(1, false); },
           [=] { return attention->build(share, true); }},
          {{0, {enough_groups}}, {1, {short_context}}, {2, {}}}};
}

}  // namespace treadle::schedule
