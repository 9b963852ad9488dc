// Goes from the outputs back. Each node learns which groups use it and at which coordinates, and then either
// joins its one user or becomes the result of a new group.
#include "schedule/fusion.hpp"

#include <algorithm>
#include <ranges>

#include "base/check.hpp"
#include "graph/attention.hpp"
#include "graph/fold.hpp"
#include "graph/primitives.hpp"
#include "schedule/attention_layout.hpp"

namespace treadle::schedule {
namespace {

using graph::Kind;
using graph::Value;
using graph::Values;

constexpr int kMaxRepeatedWork = 8;  // Operations that may be done again for each repeat of an element.
constexpr std::size_t kMaxSingleNodes = 100;  // Behind a single number, which each thread computes.
constexpr std::size_t kMaxUses = 4;           // Coordinates at which a group may compute one node.
constexpr std::size_t kMaxNodes = 300;
constexpr std::size_t kMaxExtras = 3;

/// How often a group would compute each element of a node.
/// The last two are in the left side of a matrix-vector product, which every team of threads computes: on the
/// way to the product itself, or to a sum along its depth.
enum class Rate : std::uint8_t { Once, Repeated, InnerLoop, Prologue, Statistic };

/// The place along the depth, in the coordinates of those.
Sym along_depth(const Sym& depth) { return Sym::index(1 << 20, depth); }

struct Use {
  int group;
  Coordinates at;
  /// Whether `at` is over the group's domain. Otherwise it is over the axes of some node on the way.
  bool in_domain;
  Rate rate;

  friend auto operator<=>(const Use&, const Use&) = default;
};

/// What lies behind a node, back to the anchors and leaves.
struct Origin {
  Value anchor;  // The latest.
  int work = 0;
  bool has_scores = false;
  bool is_single = false;  // All that is computed on the way has one element.
};

bool is_free(Value node) {
  return node->widens() || node->kind == Kind::View || node->kind == Kind::Iota ||
         node->kind == Kind::Symbols || node->kind == Kind::Argument || is_literal(node);
}

class Fuser {
 public:
  Fuser(const graph::Graph& graph, const kernel::Capabilities& capabilities, bool fuse)
      : order_(graph.order()), capabilities_(capabilities), fuse_(fuse), origins_(graph.size()) {
    for (const graph::Port& output : graph.outputs) outputs_.insert(output.value);
    for (const Value node : order_) {
      if (node->overwrites()) stored_.insert(node);
      if (node->kind == Kind::Custom) {
        stored_.insert(node);
        stored_.insert_range(node->inputs);
      }
      // Attention writes its heads side by side, if that is how they are read, so that the next product has a
      // plain matrix.
      if (node->kind == Kind::View && node->inverse && node->inputs[0]->kind == Kind::Attention)
        stored_.insert(node);
      Origin& origin = origins_[node->id];
      origin = {node->is_anchor() ? node : Value(), is_free(node) || node->inputs.empty() ? 0 : 1,
                node->kind == Kind::Scores, node->inputs.empty() || node->count() == 1};
      if (node->kind == Kind::Written) origin = {};
      if (node->is_anchor() || node->overwrites() || node->kind == Kind::Written) continue;
      for (const Value input : node->inputs) {
        const Origin& behind = origins_[input->id];
        origin = {std::max(origin.anchor, behind.anchor),
                  std::min(origin.work + behind.work, kMaxRepeatedWork + 1),
                  origin.has_scores || behind.has_scores, origin.is_single && behind.is_single};
      }
    }
  }

  std::vector<Group> run() {
    for (bool fits = false; !fits;) {
      groups_.clear();
      uses_.assign(origins_.size(), {});
      for (const Value node : std::views::reverse(order_)) place(node);
      fits = true;
      for (Group& group : groups_) {
        settle(group);
        fits = fit_extras(group) && fit_bindings(group) && fits;
      }
      std::ranges::reverse(groups_);
      fits = fits && order_writes();
    }
    if (fuse_) join_siblings(groups_, capabilities_);
    return std::move(groups_);
  }

 private:
  void place(Value node) {
    std::set<Use>& uses = uses_[node->id];
    const bool in_memory = node->kind == Kind::Input || node->kind == Kind::Written ||
                           (node->kind == Kind::Constant && !is_literal(node));
    if (!in_memory && !is_literal(node) && !joins(node, uses)) keep_as_extra(node, uses);
    const bool is_extra = !uses.empty() && std::ranges::contains(groups_[uses.begin()->group].extras, node);
    if (in_memory || (!is_literal(node) && !is_extra && !joins(node, uses))) {
      for (const Use& use : uses) add_read(node, use);
      if (in_memory) return;
      // An anchor's kernel can store through a view that only rearranges.
      const Value body = node->kind == Kind::View && !origins_[node->id].anchor ? node : body_of(node);
      const Use own{static_cast<int>(groups_.size()), axes_of(body->shape), true, Rate::Once};
      groups_.push_back({node, body});
      if (body != node) {
        groups_.back().nodes.push_back(node);
        for (const Value input : std::span(node->inputs).subspan(node->kind == Kind::View ? 0 : 1))
          uses_[input->id].insert(own);
        return;
      }
      uses = {own};
    }
    for (const Use& use : uses) {
      Group& group = groups_[use.group];
      if (group.nodes.empty() || group.nodes.back() != node) {
        group.nodes.push_back(node);
        if (node->is_anchor() && use.rate < Rate::Prologue) group.anchors.push_back(node);
      }
      for (std::size_t i = node->in_place ? 1 : 0; i < node->inputs.size(); ++i) {
        Use passed = use_of_input(*node, i, use);
        if (is_unwieldy(passed.at))
          passed = {use.group, axes_of(node->inputs[i]->shape), false,
                    std::clamp(passed.rate, Rate::Repeated, Rate::InnerLoop)};
        uses_[node->inputs[i]->id].insert(std::move(passed));
      }
    }
  }

  void add_read(Value node, const Use& use) {
    groups_[use.group].reads.push_back(
        {node, use.in_domain ? std::optional(flatten(use.at, node->shape)) : std::nullopt});
  }

  /// A node that must be stored needs no kernel of its own if the first group to use it computes it whole.
  void keep_as_extra(Value node, std::set<Use>& uses) {
    if (uses.empty() || stored_.contains(node) || is_free(node) || node->weights) return;
    Group& group = groups_[uses.rbegin()->group];
    const auto first = std::ranges::find(uses, uses.rbegin()->group, &Use::group);
    const Value anchor = origins_[node->id].anchor;
    const bool whole = node->shape == group.body->shape && first->rate == Rate::Once;
    // A product's epilogue is the better place for what follows it.
    const bool follows_product = anchor && anchor->kind != Kind::Reduce && !group.anchors.empty();
    if (std::next(first) != uses.end() || !first->in_domain || first->at != axes_of(node->shape) ||
        group.result != group.body || group.body->weights || group.extras.size() == kMaxExtras ||
        (whole ? follows_product : !anchor || anchor->kind != Kind::Reduce) || !can_join(node, {*first})) {
      return;
    }
    group.extras.push_back(node);
    std::for_each(uses.begin(), first, [&](const Use& use) { add_read(node, use); });
    uses.erase(uses.begin(), first);
  }

  bool joins(Value node, const std::set<Use>& uses) const {
    return !stored_.contains(node) && !outputs_.contains(node) && can_join(node, uses);
  }

  bool can_join(Value node, const std::set<Use>& uses) const {
    const Origin& origin = origins_[node->id];
    // A product that is reduced as F32, as the scores of unfused attention are, is not rounded on the way.
    const auto reduces = [&](const Use& use) { return groups_[use.group].reduces(); };
    if (node->widens() && node->inputs[0]->kind == Kind::Contract && std::ranges::all_of(uses, reduces))
      return false;
    if (is_free(node) || origin.has_scores || graph::is_quantized(node)) return true;
    if (node->kind == Kind::Gather && !uses.empty() && is_read_in_place(node, uses)) return true;
    if (!fuse_ || node->kind == Kind::Stored || node->kind == Kind::Scatter) return false;
    if (std::ranges::any_of(uses, [](const Use& use) { return use.rate >= Rate::Prologue; }))
      return is_part_of_norm(node, uses);
    if (is_worth_repeating(node, uses)) return true;
    if (uses.begin()->group != uses.rbegin()->group) return is_shared_out(node, uses);
    if (uses.size() > kMaxUses) return false;
    const Group& group = groups_[uses.begin()->group];
    if (group.nodes.size() >= kMaxNodes || (node->weights && !group.result->weights)) return false;
    if (node->is_anchor()) return can_anchor(node, group, uses);

    const Rate rate = std::ranges::max(uses | std::views::transform(&Use::rate));
    if (rate != Rate::Repeated) return rate == Rate::Once;
    if (!origin.anchor) return origin.work <= kMaxRepeatedWork;
    // A statistic of a row, such as its inverse deviation, is computed once for the row.
    return origin.anchor->kind == Kind::Reduce && origin.anchor->inputs[0]->shape == group.domain() &&
           node->shape == origin.anchor->shape;
  }

  /// Whether groups take separate parts of a matrix-vector product, as of merged queries, keys and values.
  bool is_shared_out(Value node, const std::set<Use>& uses) const {
    const Value product = origins_[node->id].anchor;
    if (!product || !graph::is_matvec(product) || node->shape != product->shape) return false;
    Sym rest = node->count();
    for (const auto some :
         uses | std::views::chunk_by([](const Use& a, const Use& b) { return a.group == b.group; })) {
      const std::set<Use> own(some.begin(), some.end());
      const Group& group = groups_[own.begin()->group];
      if (own.size() > kMaxUses || !can_anchor(product, group, own)) return false;
      rest = rest - group.body->count();
    }
    return proves_nonnegative(rest);
  }

  /// Whether a Gather gives whole matrices to products, or lines to attention that reads them once.
  bool is_read_in_place(Value gather, const std::set<Use>& uses) const {
    return std::ranges::all_of(uses, [&](const Use& use) {
      if (use.rate != Rate::InnerLoop || groups_[use.group].anchors.empty()) return false;
      const Value anchor = groups_[use.group].anchors[0];
      return anchor->kind == Kind::Attention ? has_single_query(anchor) : graph::picks_matrices(gather);
    });
  }

  /// Whether the node belongs to a norm that only matrix-vector products use.
  bool is_part_of_norm(Value node, const std::set<Use>& uses) const {
    const Value sum = origins_[node->id].anchor;
    return (node->kind == Kind::Map || node->kind == Kind::Reduce) && !node->weights &&
           std::ranges::all_of(uses, [&](const Use& use) {
             if (use.rate < Rate::Prologue) return false;
             if (use.rate == Rate::Statistic && node->kind == Kind::Map) return true;
             const Sym depth = depth_of(*groups_[use.group].anchors[0])[0];
             const bool sums_row =
                 sum && sum->kind == Kind::Reduce && sum->reduction == graph::Reduction::Sum &&
                 computed_as(sum->dtype) == DType::F32 && sum->axes == std::vector{sum->rank() - 1} &&
                 sum->inputs[0]->shape.back() == depth;
             return sums_row &&
                    (node != sum || !depends_on(flatten(use.at, node->shape), along_depth(depth)));
           });
  }

  /// In any number of groups: a single number is not worth a launch, nor a dropout mask its memory.
  bool is_worth_repeating(Value node, const std::set<Use>& uses) const {
    const Origin& origin = origins_[node->id];
    if (origin.anchor || node->weights) return false;
    if (origin.is_single &&
        graph::reachable({node}, [](Value x) { return x->overwrites(); }).size() > kMaxSingleNodes)
      return false;
    return std::ranges::all_of(uses, [&](const Use& use) {
      const Values& anchors = groups_[use.group].anchors;
      if (origin.is_single) return use.rate != Rate::InnerLoop;
      return use.rate == Rate::Once && !use.in_domain && !anchors.empty() &&
             anchors[0]->kind == Kind::Attention;
    });
  }

  static bool can_anchor(Value node, const Group& group, const std::set<Use>& uses) {
    if (graph::is_matvec(node)) {
      return std::ranges::all_of(uses, [](const Use& use) { return use.rate == Rate::Once; }) &&
             group.body->rank() > 0 &&
             (group.anchors.empty() || (group.is_matvec() && depth_of(*group.anchors[0]) == depth_of(*node) &&
                                        group.anchors.size() < kMaxUses));
    }
    if (!std::ranges::all_of(uses,
                             [&](const Use& use) { return use.in_domain && use.at == axes_of(node->shape); }))
      return false;
    if (node->kind != Kind::Reduce) return group.anchors.empty() && node->shape == group.body->shape;
    const Shape& domain = node->inputs[0]->shape;
    if (group.anchors.empty()) return group.body->shape == domain || group.body->shape == node->shape;
    return group.reduces() && group.domain() == domain && group.anchors[0]->axes == node->axes;
  }

  static Use use_of_input(const graph::Node& node, std::size_t input, const Use& use) {
    const Value source = node.inputs[input];
    const auto repeated = [&](bool repeats) {
      return repeats ? std::max(use.rate, Rate::Repeated) : use.rate;
    };
    const auto in_lines = [&](Rate rate) {
      Use line{use.group, axes_of(source->shape), false, rate};
      line.at.back() = along_depth(source->shape.back());
      return line;
    };
    switch (node.kind) {
      case Kind::View:
        return {use.group, substitute(node.index, use.at), use.in_domain,
                repeated(!node.inverse && estimate(node.count()) > estimate(source->count()))};
      case Kind::Gather: {
        if (input > 0) return use;
        // The first row of a table stands for whichever is gathered.
        Use table{use.group, substitute(node.index, use.at), use.in_domain, repeated(true)};
        for (const int axis : node.axes) table.at[axis] = 0;
        return table;
      }
      case Kind::Unpack: return {use.group, axes_of(source->shape), false, use.rate};
      case Kind::Reduce:
        return use.rate >= Rate::Prologue ? in_lines(Rate::Statistic)
                                          : Use{use.group, axes_of(source->shape), true, Rate::Once};
      case Kind::Contract:
        if (input == 0 && graph::is_matvec(Value(&node))) return in_lines(Rate::Prologue);
        return {use.group, axes_of(source->shape), false, Rate::InnerLoop};
      case Kind::Attention:
        return {use.group, axes_of(source->shape), false,
                input < graph::AttentionParts::kExpressions ? Rate::Once : Rate::InnerLoop};
      case Kind::Concat: return {use.group, use.at, false, use.rate};
      case Kind::Custom:
      case Kind::Scan:
      case Kind::Sort:
      case Kind::Fourier:
      case Kind::Segments:
      case Kind::Scatter: return {use.group, axes_of(source->shape), false, use.rate};
      default: return use;
    }
  }

  /// An extra that is not of the body's shape needs its reduction to have joined the group.
  bool fit_extras(const Group& group) {
    const auto misfit = std::ranges::find_if(group.extras, [&](Value x) {
      return x->shape != group.body->shape && (!group.reduces() || x->shape != group.anchors[0]->shape);
    });
    if (misfit != group.extras.end()) stored_.insert(*misfit);
    return misfit == group.extras.end();
  }

  /// Moves the groups that overwrite memory after all that they can follow. If one reads what has been
  /// overwritten, or its own target anywhere but where it writes, marks what it writes to be stored first.
  bool order_writes() {
    std::set<Value> late;
    for (const Group& group : groups_) {
      if (group.result->overwrites() || std::ranges::any_of(group.operands, [&](Value x) {
            return late.contains(x->kind == Kind::Written ? x->inputs[0] : x);
          }))
        std::ranges::copy(group.results(), std::inserter(late, late.end()));
    }
    std::ranges::stable_partition(groups_, [&](const Group& group) { return !late.contains(group.result); });
    std::set<Value> overwritten;
    bool safe = true;
    for (const Group& group : groups_) {
      const Value node = group.result;
      const bool stale = std::ranges::any_of(group.reads, [&](const Group::Read& read) {
        if (!node->overwrites() || read.operand != node->inputs[0]) return overwritten.contains(read.operand);
        return !node->axes.empty() || group.reduces() || read.position != flatten(node->index, node->shape);
      });
      if (node->overwrites()) overwritten.insert(node->inputs[0]);
      if (!stale) continue;
      const std::size_t before = stored_.size();
      if (node->overwrites()) stored_.insert(node->inputs.begin() + 1, node->inputs.end());
      ensure(stored_.size() > before, "nothing needs a tensor both before and after it is overwritten");
      safe = false;
    }
    return safe;
  }

  /// If the group needs too many bindings, marks the largest part of it that fits to be stored.
  bool fit_bindings(const Group& group) {
    const Values results = group.results();
    const int64_t room =
        capabilities_.max_bindings -
        (group.result->kind == Kind::Custom ? 0
                                            : bindings_for({results.begin(), results.end()}, capabilities_)) -
        (group.can_fault() ? 1 : 0) - scratch_bindings(group, capabilities_);
    std::map<Value, std::set<Value>> reads;
    for (const Value operand : group.operands) reads[operand] = {operand};
    Value cut;
    for (const Value node : group.nodes) {
      for (const Value input : node->inputs) reads[node].insert(reads[input].begin(), reads[input].end());
      if (node == group.result || is_free(node) || origins_[node->id].has_scores ||
          graph::is_quantized(node) || reads[node].size() < 2)
        continue;
      const auto merit = [&](Value x) {
        const int64_t count = bindings_for(reads[x], capabilities_);
        return count <= room ? count : -count;
      };
      if (!cut || merit(node) >= merit(cut)) cut = node;
    }
    if (bindings_for(reads[group.result], capabilities_) <= room) return true;
    if (group.result->kind == Kind::Custom) cut = {};
    if (!group.extras.empty()) cut = group.extras[0];
    check<UnsupportedError>(static_cast<bool>(cut), "{} needs more than the device's {} bindings of {} bytes",
                            group.result->source, capabilities_.max_bindings,
                            capabilities_.max_binding_bytes);
    stored_.insert(cut);
    return false;
  }

  Values order_;
  const kernel::Capabilities& capabilities_;
  bool fuse_;
  std::vector<Origin> origins_;
  std::set<Value> outputs_;
  std::set<Value> stored_;  // Each is the result of a group.
  std::vector<std::set<Use>> uses_;
  std::vector<Group> groups_;
};

}  // namespace

std::vector<Group> fuse(const graph::Graph& graph, const kernel::Capabilities& capabilities, bool fuse) {
  return Fuser(graph, capabilities, fuse).run();
}

}  // namespace treadle::schedule
