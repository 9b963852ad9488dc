// A workgroup takes a block of queries through the keys, a block at a time, with a running softmax.
// The scores never reach device memory.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "graph/primitives.hpp"
#include "kernel/collective.hpp"
#include "kernel/tile/row_access.hpp"
#include "schedule/layout.hpp"
#include "schedule/matrix.hpp"
#include "schedule/schedule.hpp"

namespace treadle::schedule {
namespace {

using kernel::Builder;
using kernel::kChunkBytes;
using kernel::MatrixUnit;
using kernel::OperandTile;
using kernel::SharedTile;
using kernel::Tiling;
using kernel::Value;
using kernel::Values;

constexpr int64_t kMaxWidth = 256;

/// The tiles of one workgroup. Shared memory holds the queries, the stages of keys and values, and then
/// whatever the rows of scores pass through.
struct Layout {
  std::shared_ptr<const MatrixUnit> unit;
  kernel::Pipeline pipeline;
  Tiling scores;
  Tiling output;
  OperandTile queries;
  OperandTile keys;
  OperandTile values;

  int exchange_start(const Sym& steps) const {
    return queries.tile.chunks() + pipeline.stages_for(steps) * (keys.tile.chunks() + values.tile.chunks());
  }
  int bytes(const Sym& steps) const {
    return std::max((exchange_start(steps) + row_access_chunks(*unit, scores).value()) * kChunkBytes,
                    output.band_tile(*unit).bytes());
  }
};

/// Rows and columns of scores, in fragments; the units down and across; and the stages.
struct Pattern {
  Tiling tiling;
  int stages = 1;
};

std::vector<Pattern> patterns_for(const MatrixUnit& unit, int depth) {
  switch (unit.kind) {
    case MatrixUnit::Kind::Thread:
      return {{{16, 16, 8, 16}}, {{16, 8, 16, 8}}, {{8, 16, 8, 16}}, {{8, 8, 8, 8}},
              {{4, 16, 4, 16}},  {{4, 8, 4, 8}},   {{4, 4, 4, 4}}};
    case MatrixUnit::Kind::Cooperative:
      return {{{4, 4, 4, 1}}, {{4, 2, 4, 1}}, {{2, 4, 2, 2}}, {{2, 2, 2, 2}}, {{1, 4, 1, 4}}, {{1, 2, 1, 2}}};
    case MatrixUnit::Kind::Warp:
      return {{{4, 4, 4, 1}, 2}, {{4, 2, 4, 1}, 2}, {{2, 4, 2, 1}, 2}, {{2, 2, 2, 1}, 2}};
    default:
      if (depth <= 64) return {{{4, 8, 4, 1}, 2}, {{4, 4, 4, 1}, 2}, {{8, 8, 8, 1}, 2}, {{8, 4, 8, 1}, 2}};
      return {{{8, 4, 8, 1}, 2}, {{8, 8, 8, 1}, 2}, {{4, 4, 4, 1}, 2}, {{4, 8, 4, 1}, 2}};
  }
}

/// The layouts that fit the device. For each number of queries, the best is first.
std::vector<Layout> layouts(const kernel::Capabilities& capabilities, DType dtype, int64_t key_width,
                            int64_t value_width) {
  constexpr int kReserved = 1024;  // For signals, and for combining across threads.
  std::vector<Layout> fitting;
  if (key_width > kMaxWidth || value_width > kMaxWidth) return fitting;
  for (const auto& unit : kernel::matrix_units(capabilities, dtype)) {
    const int depth = round_up(static_cast<int>(key_width), unit->width_multiple());
    if (unit->kind == MatrixUnit::Kind::Warpgroup && depth * 3 > key_width * 4) continue;
    for (auto [scores, stages] : patterns_for(*unit, depth)) {
      scores.rows *= unit->edge;
      scores.columns *= unit->edge;
      Tiling output = scores;
      output.columns = round_up(static_cast<int>(value_width),
                                std::max(scores.units_across * unit->edge, unit->width_multiple()));
      const bool asynchronous = capabilities.async_copies && stages > 1;
      const Layout layout{unit,
                          {asynchronous ? stages : 1, asynchronous},
                          scores,
                          output,
                          unit->operand_tile(scores.rows, depth, true),
                          unit->operand_tile(scores.columns, depth, true),
                          unit->operand_tile(output.columns, scores.columns, false)};
      const int threads = scores.threads(*unit);
      if (row_access_chunks(*unit, scores) && threads <= kernel::Capabilities::kMaxThreads &&
          layout.bytes(stages) + kReserved <= capabilities.shared_bytes) {
        fitting.push_back(layout);
      }
    }
  }
  return fitting;
}

Sym query_count(graph::Value node) { return node->shape[node->rank() - 2]; }
Shape batches_of(graph::Value node) { return {node->shape.begin(), node->shape.end() - 2}; }
Sym group_count(graph::Value node, int rows) {
  return treadle::product(batches_of(node)) * ceil_div(query_count(node), rows);
}

/// The running softmax of one row.
struct Softmax {
  kernel::Variable largest;
  kernel::Variable total;
};

class Attention {
 public:
  Attention(const Group& group, const Layout& layout, const kernel::Capabilities& capabilities)
      : node_(group.anchors[0]),
        logits_(node_->inputs[3]),
        at_(layout),
        most_steps_(ceil_div(logits_->shape.back(), layout.scores.columns)),
        b_(format("attention_{}_{}x{}", layout.unit->name(), layout.scores.rows, layout.scores.columns),
           layout.scores.threads(*layout.unit), group_count(node_, layout.scores.rows)),
        evaluator_(group, b_),
        collective_(b_, capabilities.subgroup),
        scores_node_(
            *std::ranges::find(group.nodes, graph::Kind::Scores, [](graph::Value x) { return x->kind; })),
        shared_(b_.add_buffer({kernel::Access::Shared, layout.bytes(most_steps_)})),
        rows_(row_access(b_, *layout.unit, layout.scores, shared_, layout.exchange_start(most_steps_))) {
    const Sym blocks = ceil_div(query_count(node_), layout.scores.rows);
    batch_ = unflatten(b_.group() / blocks, batches_of(node_));
    // Under a causal mask the last queries have the most work, so they start first.
    first_query_ = b_.bind(b_.index(blocks - 1 - b_.group() % blocks), blocks) * layout.scores.rows;
    const int registers = b_.kernel().threads * ((layout.scores.columns + layout.output.columns) / 2 + 32);
    if (layout.unit->kind == MatrixUnit::Kind::Warpgroup && b_.kernel().threads > 128)
      b_.kernel().resident = std::clamp(65536 / registers, 1, 2);
  }

  kernel::Kernel build() {
    const MatrixUnit& unit = *at_.unit;
    kernel::Accumulator output(b_, unit, at_.output);
    std::vector<Softmax> softmaxes;
    for (int row = 0; row < rows_->rows; ++row)
      softmaxes.push_back({b_.variable(b_.f32(-INFINITY)), b_.variable(b_.f32(0))});

    const OperandTile queries{at_.queries.tile.placed(shared_, 0), true};
    const auto block = [&](const Sym& step) { return std::array<Sym, 2>{step * at_.scores.columns, 0}; };
    const kernel::StagedLoop loop{
        at_.pipeline,
        shared_,
        queries.tile.chunks(),
        steps(),
        most_steps_,
        {{at_.keys.tile, input(1), block}, {at_.values.tile, input(2), block}},
        {{queries.tile, input(0), [&](const Sym&) { return std::array<Sym, 2>{first_query_, 0}; }}}};
    loop.run(b_, [&](const Sym& step, const std::vector<SharedTile>& tiles) {
      kernel::Accumulator scores(b_, unit, at_.scores);
      scores.multiply_add(queries, {tiles[0], true});
      std::vector<kernel::RowShare> shares = rows_->read(scores);
      to_logits(shares, step * at_.scores.columns);
      Values rescales;
      for (std::size_t row = 0; row < shares.size(); ++row)
        rescales.push_back(soften(shares[row].values, softmaxes[row]));
      rows_->scale_and_add(output, rescales, shares, {tiles[1], false});
    });

    Values factors;
    for (const Softmax& softmax : softmaxes) {
      const Value sum = across_row(Fn::Add, softmax.total.get());
      factors.push_back(select(is_nan(sum) | (sum == 0), node_->zero_undefined_rows ? 0 : NAN, 1 / sum));
    }
    rows_->scale(output, factors);
    const int lanes = natural_lanes(node_->dtype);
    output.for_each(at_.output.band_tile(unit).placed(shared_, 0), lanes,
                    [&](const Sym& line, const Sym& first, const Values& sums) {
                      const Sym query = first_query_ + line;
                      const Sym column = first + lane(lanes);
                      evaluator_.provide(node_, sums);
                      evaluator_.write({in_batch(batch_, query, column),
                                        lanes,
                                        {query_count(node_) - 1 - query, node_->shape.back() - 1 - column}});
                    });
    return evaluator_.finish();
  }

 private:
  static Coordinates in_batch(Coordinates at, const Sym& row, const Sym& column) {
    at.insert(at.end(), {row, column});
    return at;
  }

  kernel::MatrixSource input(int number) {
    const graph::Value x = node_->inputs[number];
    return Matrices{x, batches_of(node_), query_count(x), x->shape.back(), in_batch}.source(b_, evaluator_,
                                                                                            batch_);
  }

  /// The condition under which a logit is not minus infinity, if it admits the keys up to some position
  /// that does not fall from one query to the next. It is then that position less the key's.
  std::optional<Sym> causal_condition() const {
    if (!graph::is_mask(logits_) || !logits_->fill.is(-INFINITY) || logits_->conditions.size() != 1)
      return std::nullopt;
    const Coordinates axes = axes_of(logits_->shape);
    const Sym rest = logits_->conditions[0] + axes.back() - axes[axes.size() - 2];
    const bool fixed = std::ranges::none_of(axes, [&](const Sym& axis) { return depends_on(rest, axis); });
    return fixed ? std::optional(logits_->conditions[0]) : std::nullopt;
  }

  Sym last_key_for(const Sym& query) const {
    return substitute(causal_condition().value(), in_batch(batch_, query, 0));
  }

  Sym steps() {
    if (!causal_condition()) return most_steps_;
    const Sym needed = max(last_key_for(first_query_ + at_.scores.rows - 1), 0) / at_.scores.columns + 1;
    return b_.bind(b_.index(min(needed, most_steps_)), most_steps_ + 1);
  }

  void to_logits(std::vector<kernel::RowShare>& shares, const Sym& first_key) {
    const bool causal = causal_condition().has_value();
    const auto each_run = [&](const std::function<void(const Run&, std::span<Value>)>& body) {
      for (kernel::RowShare& share : shares) {
        const Sym query = b_.clamp(first_query_ + share.row, query_count(node_));
        for (std::size_t i = 0; i < share.columns.size(); ++i) {
          const Sym key = first_key + share.columns[i] + lane(rows_->lanes);
          body({in_batch(batch_, query, key), rows_->lanes, {logits_->shape.back() - 1 - key}},
               std::span(share.values).subspan(i * rows_->lanes, rows_->lanes));
        }
      }
    };
    each_run([&](const Run& run, std::span<Value> values) {
      evaluator_.provide(scores_node_, {values.begin(), values.end()});
      std::ranges::copy(
          evaluator_.read(causal ? logits_->inputs[0] : logits_, run, Scalar::lowest(DType::F32)),
          values.begin());
    });
    if (!causal) return;

    // Only the blocks on the diagonal pay for the mask.
    std::vector<kernel::Variable> held;
    each_run([&](const Run&, std::span<Value> values) {
      for (const Value value : values) held.push_back(b_.variable(value));
    });
    b_.when(b_.less(last_key_for(first_query_), first_key + at_.scores.columns - 1), [&] {
      auto next = held.begin();
      for (const kernel::RowShare& share : shares) {
        const Value room = bitcast(
            b_.index(last_key_for(first_query_ + share.row) - first_key - share.columns[0]), DType::I32);
        for (int i = 0; i < std::ssize(share.values); ++i) {
          const Sym distance = share.columns[i / rows_->lanes] - share.columns[0] + i % rows_->lanes;
          next++->set(select(room < distance.constant(), -INFINITY, share.values[i]));
        }
      }
    });
    auto next = held.begin();
    for (kernel::RowShare& share : shares) {
      for (Value& value : share.values) value = next++->get();
    }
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
    const auto weight = [&](Value logit) {
      return kernel::call(Fn::Exp2, {(logit - shift) * std::numbers::log2e});
    };
    const Value rescale = weight(before);
    Value sum = softmax.total.get() * rescale;
    for (Value& logit : logits) {
      logit = weight(logit);
      sum = sum + logit;
    }
    softmax.total.set(sum);
    if (!node_->zero_undefined_rows) return rescale;
    for (Value& logit : logits) logit = select(is_nan(sum), 0, logit);
    return select(is_nan(rescale), 0, rescale);
  }

  graph::Value node_;
  graph::Value logits_;
  const Layout& at_;
  Sym most_steps_;
  Builder b_;
  Evaluator evaluator_;
  kernel::Collective collective_;
  graph::Value scores_node_;
  int shared_;
  std::unique_ptr<kernel::RowAccess> rows_;
  Coordinates batch_;
  Sym first_query_;
};

}  // namespace

bool attention_fits(const kernel::Capabilities& capabilities, DType dtype, int64_t key_width,
                    int64_t value_width) {
  return !layouts(capabilities, dtype, key_width, value_width).empty();
}

Choices attention(const Group& group, const kernel::Capabilities& capabilities) {
  const graph::Value node = group.anchors[0];
  const std::vector<Layout> fitting = layouts(
      capabilities, node->dtype, node->inputs[0]->shape.back().constant(), node->shape.back().constant());
  Choices choices;
  int last_rows = std::numeric_limits<int>::max();
  for (const Layout& layout : fitting) {
    const int rows = layout.scores.rows;
    choices.candidates.emplace_back(
        [&, layout] { return Kernels{Attention(group, layout, capabilities).build()}; });
    if (rows >= last_rows || layout.unit != fitting[0].unit) continue;
    last_rows = rows;
    // Large blocks need enough of them to fill the device, and enough queries to fill a block.
    choices.defaults.push_back(
        {choices.candidates.size() - 1,
         {group_count(node, rows) - capabilities.cores, query_count(node) - rows / 2 - 1}});
  }
  choices.defaults.back().guards.clear();
  return choices;
}

}  // namespace treadle::schedule
