// Long rows are sorted a byte at a time, the lowest first. For each byte, one launch counts the digits of
// each tile, one adds up the counts, and one sorts each tile and moves its runs to their places. No workgroup
// waits for another.
#include "schedule/sort.hpp"

#include <bit>

#include "kernel/collective.hpp"
#include "schedule/layout.hpp"

namespace treadle::schedule {
namespace {

using kernel::Access;
using kernel::added;
using kernel::Builder;
using kernel::Value;
using kernel::Values;

constexpr int kThreads = kernel::Capabilities::kMaxThreads;
constexpr int kDigits = kThreads;
constexpr int kPasses = 4;
constexpr DType kWord = DType::U32;

/// The elements of one workgroup's tile, of which each thread has a few.
class Tile {
 public:
  Tile(Builder& b, int items, int subgroup)
      : collective(b, subgroup),
        b_(b),
        items_(items),
        memory_(b.add_buffer({Access::Shared, int64_t{4} * kThreads * std::max(items, kCounters + 1)})) {}

  /// Neighbouring threads have neighbouring elements.
  Sym striped(int item) { return b_.thread() + int64_t{item} * kThreads; }
  /// A thread's elements are neighbours.
  Sym blocked(int item) { return b_.thread() * items_ + item; }
  Values places(Sym (Tile::*place)(int)) {
    Values all;
    for (int i = 0; i < items_; ++i) all.push_back(b_.index((this->*place)(i)));
    return all;
  }

  /// Puts `words` at `to`, and gives those that are then at `from`.
  Values exchange(Values words, const Values& to, const Values& from) {
    for (int i = 0; i < items_; ++i) b_.store(memory_, kWord, to[i], {words[i]});
    b_.barrier();
    for (int i = 0; i < items_; ++i) words[i] = load(from[i]);
    b_.barrier();
    return words;
  }

  /// The places that sort blocked words by their four bits from `bit` up. Each thread has a counter of half a
  /// word for each of the 16 values, and one scan adds up all counters.
  Values ranks(const Values& words, int bit) {
    const auto padded = [](Value index) { return index + (index >> 5); };
    const Value thread = b_.index(b_.thread());
    const auto counter = [&](Value word) { return padded((word >> bit & 7) * kThreads + thread); };
    const auto half = [&](Value word) { return (word >> bit & 8) * 2; };
    for (int i = 0; i < kCounters; ++i) b_.store(memory_, kWord, padded(thread + i * kThreads), {b_.u32(0)});
    Values ranks;
    for (const Value word : words) {
      ranks.push_back(load(counter(word)));
      b_.store(memory_, kWord, counter(word), {ranks.back() + (b_.u32(1) << half(word))});
    }
    b_.barrier();
    const Value first = padded(thread * kCounters);
    Values sums{b_.u32(0)};
    for (int i = 0; i < kCounters; ++i) sums.push_back(sums.back() + load(first + i));
    const auto [before, total] = collective.scan({sums.back()}, {b_.u32(0)}, kThreads, added);
    for (int i = 0; i < kCounters; ++i)
      b_.store(memory_, kWord, first + i, {sums[i] + before[0] + (total[0] << 16)});
    b_.barrier();
    for (int i = 0; i < items_; ++i)
      ranks[i] = (ranks[i] + load(counter(words[i]))) >> half(words[i]) & 0xffff;
    b_.barrier();
    return ranks;
  }

  kernel::Collective collective;

 private:
  static constexpr int kCounters = 8;

  Value load(Value index) { return b_.load(memory_, kWord, 1, index)[0]; }

  Builder& b_;
  int items_;
  int memory_;
};

/// Scratch memory has two lists of keys with their positions, and then a table. For each row and digit, that
/// has a word for each tile and one for the total.
class Radix {
 public:
  Radix(const Group& group, const kernel::Capabilities& capabilities)
      : group_(group),
        node_(group.anchors[0]),
        lines_(node_),
        subgroup_(capabilities.subgroup),
        // An odd count keeps blocked accesses in separate banks, and 13 fit every device's memory.
        items_(capabilities.unrolls ? 13 : 5),
        tiles_(ceil_div(lines_.length, int64_t{items_} * kThreads)) {}

  Kernels build() const {
    const kernel::Kernel sums = add_up();
    Kernels kernels;
    for (int pass = 0; pass < kPasses; ++pass)
      kernels.append_range(std::array{count(pass), sums, move(pass)});
    return kernels;
  }

 private:
  /// What the kernels that take a tile start with.
  struct Launch {
    Launch(const Radix& radix, const char* name)
        : b(name, kThreads, radix.lines_.count * radix.tiles_),
          evaluator(radix.group_, b),
          scratch(radix.add_scratch(b)),
          row(b.bind(b.index(b.group() / radix.tiles_), radix.lines_.count)),
          tile(b.bind(b.index(b.group() % radix.tiles_), radix.tiles_)),
          first(tile * radix.items_ * kThreads) {}

    Builder b;
    Evaluator evaluator;
    int scratch;
    Sym row;
    Sym tile;
    Sym first;
  };

  int add_scratch(Builder& b) const {
    return b.add_buffer({Access::Write, counter(lines_.count * kDigits, 0) * 4, group_.scratch_operand()});
  }
  Sym counter(const Sym& line, const Sym& tile) const {
    return node_->count() * 4 + line * (tiles_ + 1) + tile;
  }
  Sym entry(int pass, const Sym& row, const Sym& place) const {
    return node_->count() * (pass % 2) + row * lines_.length + place;
  }

  /// An unsigned key and its position. Places past the row's end repeat its last.
  Values read(Launch& in, int pass, const Sym& slot) const {
    const Sym place = in.b.clamp(in.first + slot, lines_.length);
    if (pass > 0) return in.b.load(in.scratch, kWord, 2, in.b.index(entry(pass - 1, in.row, place)));
    const Value key = in.evaluator.read(node_->inputs[0], lines_.run(in.b, in.row, place))[0];
    return {bitcast(key, kWord) ^ 0x80000000U, in.b.index(place)};
  }
  Value exists(Launch& in, const Sym& slot) const { return in.b.less(in.first + slot, lines_.length); }
  static Value digit_of(const Values& entry, int pass) { return entry[0] >> 8 * pass & 0xff; }

  kernel::Kernel count(int pass) const {
    Launch in(*this, "sort_count");
    Builder& b = in.b;
    const int counts = b.add_buffer({Access::Shared, int64_t{kDigits} * 4});
    b.store(counts, kWord, b.index(b.thread()), {b.u32(0)});
    const auto slot = [&](int64_t i) { return b.thread() + i * kThreads; };
    Values digits;
    for (int i = 0; i < items_; ++i) digits.push_back(digit_of(read(in, pass, slot(i)), pass));
    b.barrier();
    for (int i = 0; i < items_; ++i)
      b.when(exists(in, slot(i)), [&] { atomic_add(counts, digits[i], b.u32(1)); });
    b.barrier();
    b.store(in.scratch, kWord, b.index(counter(in.row * kDigits + b.thread(), in.tile)),
            b.load(counts, kWord, 1, b.index(b.thread())));
    return in.evaluator.finish();
  }

  /// Replaces each count by the sum of those of earlier tiles.
  kernel::Kernel add_up() const {
    constexpr int kEach = 4;
    const int team = power_of_two(estimate(tiles_, 1 << 17) / kEach, 1, kThreads);
    Builder b("sort_add_up", kThreads, lines_.count * team);
    const int scratch = add_scratch(b);
    kernel::Collective collective(b, subgroup_);
    const Sym line = b.group() * (kThreads / team) + b.thread() / team;
    const auto carried = b.variable(b.u32(0));
    b.repeat(tiles_ / (int64_t{team} * kEach) + 1, [&](const Sym& step) {
      const Sym first = (step * team + b.thread() % team) * kEach;
      Values sums{carried.get()};
      for (int i = 0; i < kEach; ++i) {
        sums.push_back(sums.back() + b.load(scratch, kWord, 1, b.index(counter(line, first + i)),
                                            b.less(first + i, tiles_))[0]);
      }
      const auto [before, total] = collective.scan({sums.back() - sums[0]}, {b.u32(0)}, team, added);
      carried.set(sums[0] + total[0]);
      for (int i = 0; i < kEach; ++i) {
        b.when(b.less(first + i, tiles_ + 1),
               [&] { b.store(scratch, kWord, b.index(counter(line, first + i)), {sums[i] + before[0]}); });
      }
    });
    return b.finish();
  }

  /// For each digit, how far its run moves from the sorted tile to the row.
  int find_shifts(Launch& in, Tile& tile) const {
    Builder& b = in.b;
    const auto before = [&](const Sym& at) {
      return b.load(in.scratch, kWord, 1, b.index(counter(in.row * kDigits + b.thread(), at)))[0];
    };
    const Value earlier = before(in.tile);
    const Values starts =
        tile.collective
            .scan({before(tiles_), before(in.tile + 1) - earlier}, Values(2, b.u32(0)), kDigits, added)
            .first;
    const int shifts = b.add_buffer({Access::Shared, int64_t{kDigits} * 4});
    b.store(shifts, kWord, b.index(b.thread()), {starts[0] + earlier - starts[1]});
    return shifts;
  }

  kernel::Kernel move(int pass) const {
    Launch in(*this, "sort_move");
    Builder& b = in.b;
    b.kernel().resident = 3;
    Tile tile(b, items_, subgroup_);
    const Values striped = tile.places(&Tile::striped);
    const Values blocked = tile.places(&Tile::blocked);
    std::array<Values, 2> entries;
    Values words;  // Each has a digit above its place in the tile.
    for (int i = 0; i < items_; ++i) {
      const Values entry = read(in, pass, tile.striped(i));
      for (int part = 0; part < 2; ++part) entries[part].push_back(entry[part]);
      words.push_back(select(exists(in, tile.striped(i)), digit_of(entry, pass), 0xff) << 16 | striped[i]);
    }
    const int shifts = find_shifts(in, tile);
    words = tile.exchange(words, striped, blocked);
    words = tile.exchange(words, tile.ranks(words, 16), blocked);
    words = tile.exchange(words, tile.ranks(words, 20), striped);

    const bool is_last = pass == kPasses - 1;
    Values sources;
    for (const Value word : words) sources.push_back(word & 0xffff);
    for (Values& part : std::span(entries).subspan(is_last ? 1 : 0))
      part = tile.exchange(part, striped, sources);
    for (int i = 0; i < items_; ++i) {
      b.when(exists(in, tile.striped(i)), [&] {
        const Sym place = b.bind(b.load(shifts, kWord, 1, words[i] >> 16)[0] + striped[i], lines_.length);
        if (!is_last)
          return b.store(in.scratch, kWord, b.index(entry(pass, in.row, place)),
                         {entries[0][i], entries[1][i]});
        in.evaluator.provide(node_, {bitcast(entries[1][i], DType::I32)});
        in.evaluator.write(lines_.run(b, in.row, place));
      });
    }
    return in.evaluator.finish();
  }

  const Group& group_;
  graph::Value node_;
  Lines lines_;
  int subgroup_;
  int items_;
  Sym tiles_;
};

}  // namespace

Choices sort(const Group& group, const kernel::Capabilities& capabilities) {
  const Sym length = Lines(group.anchors[0]).length;
  const auto network = [&](int padded) {
    return [&, padded] { return Kernels{sort_by_network(group, padded, capabilities)}; };
  };
  const auto by_digits = [&] { return Radix(group, capabilities).build(); };
  if (!length.is_constant()) {
    constexpr int kShort = 128;
    return {{network(kShort), network(kLongestNetwork), by_digits},
            {{0, {kShort - length}}, {1, {kLongestNetwork - length}}, {2, {}}}};
  }
  if (length.constant() > kLongestNetwork) return only(by_digits);
  return only(network(static_cast<int>(std::bit_ceil(static_cast<unsigned>(length.constant())))));
}

}  // namespace treadle::schedule
