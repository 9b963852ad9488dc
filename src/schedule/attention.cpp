// A workgroup takes a block of queries through all the keys, a block at a time, with a running softmax.
// The scores never reach device memory.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "kernel/collective.hpp"
#include "kernel/tile/accumulator.hpp"
#include "schedule/layout.hpp"
#include "schedule/schedule.hpp"

namespace treadle::schedule {
namespace {

using kernel::Builder;
using kernel::MatrixUnit;
using kernel::OperandTile;
using kernel::SharedTile;
using kernel::Tiling;
using kernel::Value;
using kernel::Values;

constexpr int64_t kMaxWidth = 256;

/// The tiles of one workgroup. The queries stay; the rest take turns in the memory after them.
struct Layout {
  Tiling score_tiling;
  Tiling output_tiling;
  OperandTile queries;
  OperandTile keys;
  SharedTile scores;
  OperandTile weights;
  OperandTile values;
  SharedTile factors;
  SharedTile output;

  Layout(const MatrixUnit& unit, const Tiling& tiling, int key_width, int value_width)
      : score_tiling(tiling),
        output_tiling{tiling.rows, round_up(value_width, std::max(tiling.units_across * unit.edge, 8)),
                      tiling.units_down, tiling.units_across},
        queries(unit.operand_tile(tiling.rows, round_up(key_width, std::max(unit.edge, 8)), true)),
        keys(unit.operand_tile(tiling.columns, queries.depth(), true)),
        scores{DType::F32, tiling.rows, tiling.columns},
        weights(unit.operand_tile(tiling.rows, tiling.columns, true)),
        values(unit.operand_tile(output_tiling.columns, tiling.columns, false)),
        factors{DType::F32, tiling.rows, unit.edge},
        output(output_tiling.band_tile(unit)) {
    keys.tile.start = scores.start = weights.tile.start = queries.tile.chunks();
    values.tile.start = weights.tile.start + weights.tile.chunks();
    factors.start = values.tile.start + values.tile.chunks();
  }

  std::array<SharedTile*, 7> tiles() {
    return {&queries.tile, &keys.tile, &scores, &weights.tile, &values.tile, &factors, &output};
  }

  int64_t bytes() {
    int64_t end = 0;
    for (const SharedTile* tile : tiles()) end = std::max(end, tile->start.constant() + tile->chunks());
    return end * kernel::kChunkBytes;
  }
};

/// The layouts that fit the device, from the most queries to the fewest.
std::vector<Layout> layouts(const kernel::Capabilities& capabilities, const MatrixUnit& unit,
                            int64_t key_width, int64_t value_width) {
  // Rows and columns of scores, in fragments, and then the units down and across.
  static const std::vector<Tiling> kCooperative{{4, 4, 4, 1}, {2, 4, 2, 2}, {1, 4, 1, 4}, {1, 2, 1, 2}};
  static const std::vector<Tiling> kThreads{{16, 16, 8, 16}, {16, 8, 16, 8}, {8, 16, 8, 16}, {8, 8, 8, 8},
                                            {4, 16, 4, 16},  {4, 8, 4, 8},   {4, 4, 4, 4}};
  std::vector<Layout> fitting;
  if (key_width > kMaxWidth || value_width > kMaxWidth) return fitting;
  for (Tiling tiling : unit.threads > 1 ? kCooperative : kThreads) {
    tiling.rows *= unit.edge;
    tiling.columns *= unit.edge;
    Layout layout(unit, tiling, static_cast<int>(key_width), static_cast<int>(value_width));
    const int threads = tiling.threads(unit);
    const bool whole_runs =
        threads >= tiling.rows && tiling.rows * tiling.columns >= threads * layout.weights.tile.lanes();
    const bool fewer = fitting.empty() || tiling.rows < fitting.back().score_tiling.rows;
    if (whole_runs && fewer && threads <= capabilities.kMaxThreads &&
        layout.bytes() + int64_t{threads} * 4 <= capabilities.shared_bytes) {
      fitting.push_back(layout);
    }
  }
  return fitting;
}

class Attention {
 public:
  Attention(const Group& group, const MatrixUnit& unit, const Layout& layout, int subgroup)
      : node_(group.anchors[0]),
        unit_(unit),
        at_(layout),
        rows_(layout.score_tiling.rows),
        columns_(layout.score_tiling.columns),
        team_(layout.score_tiling.threads(unit) / rows_),
        query_count_(node_->shape[node_->rank() - 2]),
        key_count_(node_->inputs[3]->shape.back()),
        b_(format("attention_{}_{}x{}", unit.threads > 1 ? "matrix" : "fma", rows_, columns_), team_ * rows_,
           groups(node_, rows_)),
        evaluator_(group, b_),
        collective_(b_, subgroup),
        scores_node_(
            *std::ranges::find(group.nodes, graph::Kind::Scores, [](graph::Value x) { return x->kind; })) {
    const Sym blocks = ceil_div(query_count_, rows_);
    batch_ = unflatten(b_.group() / blocks, std::span(node_->shape).first(node_->rank() - 2));
    first_query_ = b_.bind(b_.index(b_.group() % blocks), blocks) * rows_;
    row_ = b_.thread() / team_;
    member_ = b_.thread() % team_;
    const int shared = b_.add_buffer({kernel::Access::Shared, at_.bytes()});
    for (SharedTile* tile : at_.tiles()) tile->buffer = shared;
  }

  static Sym groups(graph::Value node, int rows) {
    return treadle::product(std::span(node->shape).first(node->rank() - 2)) *
           ceil_div(node->shape[node->rank() - 2], rows);
  }

  kernel::Kernel build() {
    kernel::TileCopy queries(b_, at_.queries.tile, node_->dtype);
    kernel::TileCopy keys(b_, at_.keys.tile, node_->dtype);
    kernel::TileCopy values(b_, at_.values.tile, node_->dtype);
    kernel::Accumulator output(b_, unit_, at_.output_tiling);
    const kernel::Variable largest = b_.variable(b_.f32(-INFINITY));
    const kernel::Variable total = b_.variable(b_.f32(0));
    const Sym steps = ceil_div(key_count_, columns_);

    queries.fetch(rows_of(0, first_query_));
    keys.fetch(rows_of(1, 0));
    queries.commit(at_.queries.tile);
    b_.repeat(steps, [&](const Sym& step) {
      keys.commit(at_.keys.tile);
      values.fetch(rows_of(2, step * columns_));
      b_.barrier();
      kernel::Accumulator scores(b_, unit_, at_.score_tiling);
      scores.multiply_add(at_.queries, at_.keys);
      b_.barrier();
      const Tiling& tiling = at_.score_tiling;
      for (int band = 0; band < tiling.bands(unit_); ++band)
        scores.spill(band, at_.scores, band * tiling.band_rows(unit_));
      b_.barrier();
      Values weights = logits(step * columns_);
      const Value rescale = soften(weights, largest, total);
      b_.barrier();
      auto next = weights.begin();
      for (const Sym& column : my_columns()) {
        at_.weights.tile.store(b_, row_, column, {next, next + lanes()});
        next += lanes();
      }
      store_factor(rescale);
      values.commit(at_.values.tile);
      b_.barrier();
      b_.when(b_.less(step + 1, steps),
              [&] { keys.fetch(rows_of(1, b_.bind(b_.index(step + 1), steps) * columns_)); });
      output.scale_rows(at_.factors);
      output.multiply_add(at_.weights, at_.values);
      b_.barrier();
    });

    const Value sum = across_row(Fn::Add, total.get());
    const Value undefined = is_nan(sum) | (sum == 0);
    store_factor(select(undefined, node_->zero_undefined_rows ? 0 : NAN, 1 / sum));
    b_.barrier();
    output.scale_rows(at_.factors);
    const int run = natural_lanes(node_->dtype);
    output.for_each(at_.output, run, [&](const Sym& line, const Sym& first, const Values& sums) {
      const Sym query = first_query_ + line;
      const Sym column = first + lane(run);
      evaluator_.provide(node_, sums);
      evaluator_.write(
          {in_batch(query, column), run, {query_count_ - 1 - query, node_->shape.back() - 1 - column}});
    });
    return b_.finish();
  }

 private:
  int lanes() const { return at_.weights.tile.lanes(); }

  Coordinates in_batch(const Sym& row, const Sym& column) const {
    Coordinates at = batch_;
    at.insert(at.end(), {row, column});
    return at;
  }

  /// The rows of the queries, keys or values from `first` on, and zeros around them.
  kernel::TileCopy::Source rows_of(int input, const Sym& first) {
    return [this, x = node_->inputs[input], first](const Sym& line, const Sym& start, int count) {
      const Sym column = start + lane(count);
      return evaluator_.read(x, {in_batch(first + line, column),
                                 count,
                                 {x->shape[x->rank() - 2] - 1 - first - line, x->shape.back() - 1 - column}});
    };
  }

  /// Where this thread's runs start in its row of scores.
  std::vector<Sym> my_columns() const {
    std::vector<Sym> starts;
    for (int run = 0; run < columns_ / lanes(); run += team_) starts.push_back((member_ + run) * lanes());
    return starts;
  }

  Values logits(const Sym& first_key) {
    Values all;
    const Sym query = b_.clamp(first_query_ + row_, query_count_);
    for (const Sym& column : my_columns()) {
      const Sym key = first_key + column + lane(lanes());
      evaluator_.provide(scores_node_, at_.scores.load(b_, row_, column, lanes()));
      const Values some =
          evaluator_.read(node_->inputs[3], {in_batch(query, key), lanes(), {key_count_ - 1 - key}},
                          Scalar::lowest(DType::F32));
      all.insert(all.end(), some.begin(), some.end());
    }
    return all;
  }

  Value across_row(Fn fn, Value mine) {
    return collective_.combine({mine}, 1, team_, [&](const Values& a, const Values& b) {
      return Values{kernel::call(fn, {a[0], b[0]})};
    })[0];
  }

  /// Turns logits into weights that are relative to the largest so far. Returns the factor for earlier sums.
  /// A NaN among them reaches `total`, which decides the row's result.
  Value soften(Values& logits, const kernel::Variable& largest, const kernel::Variable& total) {
    const Value before = largest.get();
    Value now = before;
    for (const Value logit : logits) now = kernel::call(Fn::FastMax, {now, logit});
    now = across_row(Fn::FastMax, now);
    largest.set(now);
    const Value shift = select(bitcast(now, DType::U32) == bitcast(b_.f32(-INFINITY), DType::U32), 0, now);
    const auto weight = [&](Value logit) {
      return kernel::call(Fn::Exp2, {(logit - shift) * std::numbers::log2e});
    };
    const Value rescale = weight(before);
    Value sum = total.get() * rescale;
    for (Value& logit : logits) {
      logit = weight(logit);
      sum = sum + logit;
    }
    total.set(sum);
    if (!node_->zero_undefined_rows) return rescale;
    for (Value& logit : logits) logit = select(is_nan(sum), 0, logit);
    return select(is_nan(rescale), 0, rescale);
  }

  void store_factor(Value factor) {
    const int run = at_.factors.lanes();
    for (int first = 0; first < unit_.edge / run; first += team_) {
      b_.when(b_.less(member_ + first, unit_.edge / run),
              [&] { at_.factors.store(b_, row_, (member_ + first) * run, Values(run, factor)); });
    }
  }

  graph::Value node_;
  const MatrixUnit& unit_;
  Layout at_;
  int rows_;
  int columns_;
  int team_;  // Threads that share a row of scores.
  Sym query_count_;
  Sym key_count_;
  Builder b_;
  Evaluator evaluator_;
  kernel::Collective collective_;
  graph::Value scores_node_;
  Coordinates batch_;
  Sym first_query_;
  Sym row_;
  Sym member_;
};

}  // namespace

bool attention_fits(const kernel::Capabilities& capabilities, DType dtype, int64_t key_width,
                    int64_t value_width) {
  return !layouts(capabilities, *kernel::matrix_unit(capabilities, dtype), key_width, value_width).empty();
}

Variants attention(const Group& group, const kernel::Capabilities& capabilities) {
  const graph::Value node = group.anchors[0];
  const auto unit = kernel::matrix_unit(capabilities, node->dtype);
  const std::vector<Layout> fitting =
      layouts(capabilities, *unit, node->inputs[0]->shape.back().constant(), node->shape.back().constant());
  Variants variants;
  for (const Layout& layout : fitting) {
    // Large blocks need enough of them to fill the device, and enough queries to fill a block.
    const int rows = layout.score_tiling.rows;
    std::vector<Sym> guards{Attention::groups(node, rows) - kCores,
                            node->shape[node->rank() - 2] - rows / 2 - 1};
    if (&layout == &fitting.back()) guards.clear();
    if (std::ranges::any_of(guards, [](const Sym& guard) { return proves_less(guard, 0); })) continue;
    variants.push_back({{Attention(group, *unit, layout, capabilities.subgroup).build()}, guards});
    if (std::ranges::all_of(guards, proves_nonnegative)) break;
  }
  return variants;
}

}  // namespace treadle::schedule
