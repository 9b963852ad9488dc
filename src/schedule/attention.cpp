// A workgroup takes a block of queries through the keys, a block at a time, with a running softmax.
// The scores never reach device memory.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "graph/primitives.hpp"
#include "kernel/collective.hpp"
#include "kernel/tile/row_access.hpp"
#include "schedule/attention_layout.hpp"
#include "schedule/layout.hpp"
#include "schedule/matrix.hpp"
#include "schedule/schedule.hpp"

namespace treadle::schedule {
namespace {

using kernel::MatrixUnit;
using kernel::SharedTile;
using kernel::Value;
using kernel::Values;
using Shares = std::vector<kernel::RowShare>;
using Tiles = std::vector<SharedTile>;

Sym line_count(graph::Value x) { return x->shape[x->rank() - 2]; }
Shape batches_of(graph::Value x) { return {x->shape.begin(), x->shape.end() - 2}; }
Sym group_count(graph::Value logits, int rows) {
  return treadle::product(batches_of(logits)) * ceil_div(line_count(logits), rows);
}

/// 1 if the logits are minus infinity above some diagonal, as under a causal mask; -1 if below one; else 0.
int masked_side(graph::Value logits) {
  if (!graph::is_mask(logits) || !logits->fill.is(-INFINITY) || logits->conditions.size() != 1) return 0;
  const Coordinates axes = axes_of(logits->shape);
  for (const int side : {1, -1}) {
    const Sym rest = logits->conditions[0] + (axes.back() - axes[axes.size() - 2]) * side;
    if (std::ranges::none_of(axes, [&](const Sym& axis) { return depends_on(rest, axis); })) return side;
  }
  return 0;
}

Value exponential(Value x) { return kernel::call(Fn::Exp2, {x * std::numbers::log2e}); }

/// The running softmax of one row.
struct Softmax {
  kernel::Variable largest;
  kernel::Variable total;
};

class Attention {
 public:
  Attention(const Group& group, const AttentionLayout& layout, const kernel::Capabilities& capabilities)
      : group_(group),
        node_(group.anchors[0]),
        parts_(graph::parts_of(node_)),
        logits_(parts_.logits),
        side_(masked_side(logits_)),
        at_(layout),
        most_steps_(ceil_div(logits_->shape.back(), layout.scores.columns)),
        b_(format("attention_{}_{}x{}", layout.unit->name(), layout.scores.rows, layout.scores.columns),
           layout.scores.threads(*layout.unit), group_count(logits_, layout.scores.rows)),
        evaluator_(group, b_),
        collective_(b_, capabilities.subgroup),
        shared_(b_.add_buffer({kernel::Access::Shared, layout.bytes(most_steps_)})),
        rows_(row_access(b_, *layout.unit, layout.scores, shared_, layout.exchange_start(most_steps_))) {
    const Sym blocks = ceil_div(line_count(logits_), layout.scores.rows);
    batch_ = unflatten(b_.group() / blocks, batches_of(logits_));
    // The queries with the most work start first.
    const Sym block = side_ < 0 ? b_.group() % blocks : blocks - 1 - b_.group() % blocks;
    first_query_ = b_.bind(b_.index(block), blocks) * layout.scores.rows;
    const int tiles = parts_.has_factors() ? 3 : 1;
    const int registers =
        b_.kernel().threads * ((layout.scores.columns * tiles + layout.output.columns) / 2 + 32);
    if (layout.unit->kind == MatrixUnit::Kind::Warpgroup && b_.kernel().threads > 128)
      b_.kernel().resident = std::clamp(65536 / registers, 1, 2);
  }

  kernel::Kernel build() {
    kernel::Accumulator output(b_, *at_.unit, at_.output);
    std::vector<Sym> lines;
    std::vector<Softmax> softmaxes;
    for (int row = 0; parts_.normalizes && row < rows_->rows; ++row)
      softmaxes.push_back({b_.variable(b_.f32(-INFINITY)), b_.variable(b_.f32(0))});

    for_each_block([&](const Sym& first_key, const std::vector<Shares>& scores, const kernel::Slabs& values) {
      Shares weights =
          evaluated(side_ != 0 ? logits_->inputs[0] : logits_, scores, first_key, Scalar::lowest(DType::F32));
      if (side_ != 0) mask(weights, first_key);
      for (const kernel::RowShare& share : weights) lines.push_back(share.row);
      Values rescales;
      for (std::size_t row = 0; row < weights.size(); ++row) {
        Values& line = weights[row].values;
        if (parts_.normalizes) rescales.push_back(soften(line, softmaxes[row]));
        if (!parts_.normalizes) std::ranges::transform(line, line.begin(), exponential);
      }
      if (parts_.has_factors()) {
        const Shares factors = evaluated(parts_.factors, scores, first_key, {});
        for (std::size_t row = 0; row < weights.size(); ++row) {
          Values& line = weights[row].values;
          std::ranges::transform(line, factors[row].values, line.begin(), std::multiplies());
        }
      }
      if (parts_.values) rows_->scale_and_add(output, rescales, weights, values);
    });

    Values inverses;
    for (const Softmax& softmax : softmaxes) {
      const Value sum = across_row(Fn::Add, softmax.total.get());
      inverses.push_back(select(is_nan(sum) | (sum == 0), parts_.zero_undefined_rows ? 0 : NAN, 1 / sum));
    }
    parts_.values ? write_sums(output, inverses) : write_statistics(lines, softmaxes, inverses);
    return evaluator_.finish();
  }

 private:
  static Coordinates in_batch(Coordinates at, const Sym& row, const Sym& column) {
    at.insert(at.end(), {row, column});
    return at;
  }

  /// The mask's condition for an element.
  Sym room(const Sym& query, const Sym& key) const {
    return substitute(logits_->conditions[0], in_batch(batch_, query, key));
  }

  /// Takes a block's first key, each product's scores, and the values.
  using Block = std::function<void(const Sym&, const std::vector<Shares>&, const kernel::Slabs&)>;

  /// Calls `body` for each block of keys that the mask does not hide.
  void for_each_block(const Block& body) {
    const int columns = at_.scores.columns;
    const auto bound = [&](const Sym& count) { return b_.bind(b_.index(count), most_steps_ + 1); };
    const Sym skipped =
        side_ < 0 ? bound(min(max(-room(first_query_, 0), 0) / columns, most_steps_ - 1)) : Sym(0);
    const Sym steps =
        side_ > 0 ? bound(min(max(room(first_query_ + at_.scores.rows - 1, 0), 0) / columns + 1, most_steps_))
        : side_ < 0 ? bound(most_steps_ - skipped)
                    : most_steps_;
    const auto first_key = [&](const Sym& step) {
      return (side_ < 0 ? b_.bind(b_.index(step + skipped), most_steps_) : step) * columns;
    };
    if (at_.in_slabs)
      return b_.loop(b_.index(steps),
                     [&](Value step) { by_slabs(first_key(b_.bind(step, most_steps_)), body); });
    const auto moving = [&](const Sym& step) { return std::array<Sym, 2>{first_key(step), 0}; };

    kernel::StagedLoop loop{at_.pipeline, shared_, 0, steps, most_steps_, {}};
    for (std::size_t i = 0; i < parts_.products.size(); ++i) {
      loop.fixed.push_back({at_.queries[i].placed(shared_, loop.start), source(parts_.products[i].queries),
                            [&](const Sym&) { return std::array<Sym, 2>{first_query_, 0}; }});
      loop.start += at_.queries[i].chunks();
      loop.streams.push_back({at_.streams[i], source(parts_.products[i].keys), moving});
    }
    if (parts_.values) loop.streams.push_back({at_.streams.back(), source(parts_.values), moving});
    loop.run(b_, [&](const Sym& step, const Tiles& tiles) {
      std::vector<Shares> scores;
      for (std::size_t i = 0; i < parts_.products.size(); ++i) {
        kernel::Accumulator sums(b_, *at_.unit, at_.scores);
        sums.multiply_add({loop.fixed[i].tile, true}, {tiles[i], true});
        if (i > 0 && !at_.unit->has_open_layout()) b_.barrier();
        scores.push_back(rows_->read(sums));
      }
      body(first_key(step), scores, [&](const auto& take) { take({tiles.back(), false}, 0); });
    });
  }

  /// One block, whose products each have a loop of their own.
  void by_slabs(const Sym& first_key, const Block& body) {
    const auto run = [&](const Sym& steps, std::vector<kernel::TileStream> streams,
                         const kernel::StagedLoop::Body& step) {
      kernel::StagedLoop{at_.pipeline, shared_, 0, steps, steps, std::move(streams)}.run(b_, step);
    };
    std::vector<Shares> scores;
    for (std::size_t i = 0; i < parts_.products.size(); ++i) {
      const auto& [queries, keys] = parts_.products[i];
      const int slab = at_.queries[i].width;
      const auto from = [slab](const Sym& line) {
        return [=](const Sym& step) { return std::array<Sym, 2>{line, step * slab}; };
      };
      kernel::Accumulator sums(b_, *at_.unit, at_.scores);
      run(ceil_div(keys->shape.back(), slab),
          {{at_.queries[i], source(queries), from(first_query_)},
           {at_.streams[i], source(keys), from(first_key)}},
          [&](const Sym&, const Tiles& tiles) { sums.multiply_add({tiles[0], true}, {tiles[1], true}); });
      scores.push_back(rows_->read(sums));
    }
    body(first_key, scores, [&](const auto& take) {
      const int slab = at_.streams.back().lines;
      const auto corner = [&](const Sym& step) { return std::array<Sym, 2>{first_key + step * slab, 0}; };
      run(at_.scores.columns / slab, {{at_.streams.back(), source(parts_.values), corner}},
          [&](const Sym& step, const Tiles& tiles) { take({tiles[0], false}, step * slab); });
    });
  }

  kernel::MatrixSource source(graph::Value x) {
    return Matrices{x, batches_of(x), line_count(x), x->shape.back(), in_batch}.source(b_, evaluator_,
                                                                                       batch_);
  }

  /// This thread's share of an expression of the scores. Past the last key it is `fill`.
  Shares evaluated(graph::Value expression, const std::vector<Shares>& scores, const Sym& first_key,
                   std::optional<Scalar> fill) {
    const int lanes = rows_->lanes;
    Shares shares = scores[0];
    for (std::size_t row = 0; row < shares.size(); ++row) {
      kernel::RowShare& share = shares[row];
      const Sym query = b_.clamp(first_query_ + share.row, line_count(logits_));
      for (int i = 0; i < std::ssize(share.columns); ++i) {
        for (const graph::Value x : group_.nodes) {
          if (x->kind != graph::Kind::Scores) continue;
          const auto first = scores[x->number][row].values.begin() + i * lanes;
          evaluator_.provide(x, {first, first + lanes});
        }
        const Sym key = first_key + share.columns[i] + lane(lanes);
        const Run run{in_batch(batch_, query, key), lanes, {logits_->shape.back() - 1 - key}};
        std::ranges::copy(evaluator_.read(expression, run, fill), share.values.begin() + i * lanes);
      }
    }
    return shares;
  }

  /// Only the blocks on the diagonal pay for the mask.
  void mask(Shares& shares, const Sym& first_key) {
    std::vector<std::vector<kernel::Variable>> held;
    for (const kernel::RowShare& share : shares) held.push_back(variables(share.values));
    const Sym least = side_ > 0 ? room(first_query_, first_key + at_.scores.columns - 1)
                                : room(first_query_ + at_.scores.rows - 1, first_key);
    b_.when(b_.less(least, 0), [&] {
      for (std::size_t row = 0; row < shares.size(); ++row) {
        const kernel::RowShare& share = shares[row];
        const Value first =
            bitcast(b_.index(room(first_query_ + share.row, first_key + share.columns[0])), DType::I32);
        for (int i = 0; i < std::ssize(share.values); ++i) {
          const Sym distance = share.columns[i / rows_->lanes] - share.columns[0] + i % rows_->lanes;
          held[row][i].set(select(first < distance.constant() * side_, -INFINITY, share.values[i]));
        }
      }
    });
    for (std::size_t row = 0; row < shares.size(); ++row) shares[row].values = get(held[row]);
  }

  Value across_row(Fn fn, Value mine) {
    const auto combine = [&](const Values& a, const Values& b) {
      return Values{kernel::call(fn, {a[0], b[0]})};
    };
    return collective_.combine({mine}, 1, rows_->team, combine)[0];
  }

  /// Turns logits into weights that are relative to the largest so far. Returns the factor for earlier sums.
  /// A NaN among them reaches the total, which decides the row's result.
  Value soften(Values& logits, const Softmax& softmax) {
    const Value before = softmax.largest.get();
    Value now = before;
    for (const Value logit : logits) now = kernel::call(Fn::FastMax, {now, logit});
    now = across_row(Fn::FastMax, now);
    softmax.largest.set(now);
    const Value shift = select(bitcast(now, DType::U32) == bitcast(b_.f32(-INFINITY), DType::U32), 0, now);
    const Value rescale = exponential(before - shift);
    Value sum = softmax.total.get() * rescale;
    for (Value& logit : logits) {
      logit = exponential(logit - shift);
      sum = sum + logit;
    }
    softmax.total.set(sum);
    if (!parts_.zero_undefined_rows) return rescale;
    for (Value& logit : logits) logit = select(is_nan(sum), 0, logit);
    return select(is_nan(rescale), 0, rescale);
  }

  void write_sums(kernel::Accumulator& output, const Values& inverses) {
    if (parts_.normalizes) rows_->scale(output, inverses);
    const int lanes = natural_lanes(node_->dtype);
    output.for_each(at_.output.band_tile(*at_.unit).placed(shared_, 0), lanes,
                    [&](const Sym& line, const Sym& first, const Values& sums) {
                      const Sym query = first_query_ + line;
                      const Sym column = first + lane(lanes);
                      evaluator_.provide(node_, sums);
                      evaluator_.write({in_batch(batch_, query, column),
                                        lanes,
                                        {line_count(node_) - 1 - query, node_->shape.back() - 1 - column}});
                    });
  }

  void write_statistics(const std::vector<Sym>& lines, const std::vector<Softmax>& softmaxes,
                        const Values& inverses) {
    for (int row = 0; row < rows_->rows; ++row) {
      const Sym query = first_query_ + lines[row];
      for (int line = 0; line < 2; ++line) {
        evaluator_.provide(node_, {line == 0 ? softmaxes[row].largest.get() : inverses[row]});
        evaluator_.write({in_batch(batch_, line, query),
                          1,
                          {line_count(logits_) - 1 - query, -(b_.thread() % rows_->team)}});
      }
    }
  }

  const Group& group_;
  graph::Value node_;
  graph::AttentionParts parts_;
  graph::Value logits_;
  int side_;
  const AttentionLayout& at_;
  Sym most_steps_;
  kernel::Builder b_;
  Evaluator evaluator_;
  kernel::Collective collective_;
  int shared_;
  std::unique_ptr<kernel::RowAccess> rows_;
  Coordinates batch_;
  Sym first_query_;
};

}  // namespace

Choices attention(const Group& group, const kernel::Capabilities& capabilities) {
  const graph::Value logits = graph::parts_of(group.anchors[0]).logits;
  const std::vector<AttentionLayout> fitting = attention_layouts(capabilities, group.anchors[0]);
  Choices choices;
  int last_rows = std::numeric_limits<int>::max();
  for (const AttentionLayout& layout : fitting) {
    const int rows = layout.scores.rows;
    choices.candidates.emplace_back(
        [&, layout] { return Kernels{Attention(group, layout, capabilities).build()}; });
    if (rows >= last_rows || layout.unit != fitting[0].unit) continue;
    last_rows = rows;
    // Large blocks need enough of them to fill the device, and enough queries to fill a block.
    choices.defaults.push_back(
        {choices.candidates.size() - 1,
         {group_count(logits, rows) - capabilities.cores, line_count(logits) - rows / 2 - 1}});
  }
  choices.defaults.back().guards.clear();
  return choices;
}

}  // namespace treadle::schedule
