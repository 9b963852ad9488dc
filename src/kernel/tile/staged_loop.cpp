#include "kernel/tile/staged_loop.hpp"

#include <algorithm>

#include "kernel/value.hpp"

namespace treadle::kernel {
namespace {

int lanes_of(const TileStream& stream) { return kChunkBytes / size_of(stream.source.dtype); }

void for_each_source_run(Builder& b, const TileStream& stream, const Sym& step,
                         const std::function<void(const Sym&, const Sym&, const Values&)>& body) {
  const std::array<Sym, 2> corner = stream.corner(step);
  for_each_run(
      b, stream.tile.lines, stream.tile.width, lanes_of(stream), [&](const Sym& line, const Sym& column) {
        body(line, column, stream.source.read(corner[0] + line, corner[1] + column, lanes_of(stream)));
      });
}

/// A tile on its way through registers, which hold it as its source does.
class RegisterCopy {
 public:
  RegisterCopy(Builder& b, const TileStream& stream) : b_(b), stream_(stream) {
    for (int run = 0; run < stream.tile.lines * stream.tile.width / lanes_of(stream);
         run += b.kernel().threads) {
      registers_.push_back(variables(Values(kChunkBytes / 4, b.u32(0))));
    }
  }

  void fetch(const Sym& step) {
    auto next = registers_.begin();
    for_each_source_run(b_, stream_, step, [&](const Sym&, const Sym&, const Values& values) {
      set(*next++, to_words(values, stream_.source.dtype));
    });
  }

  void commit(const SharedTile& tile) {
    auto next = registers_.begin();
    for_each_run(b_, tile.lines, tile.width, lanes_of(stream_), [&](const Sym& line, const Sym& column) {
      tile.store(b_, line, column, from_words(get(*next++), stream_.source.dtype, lanes_of(stream_)));
    });
  }

 private:
  Builder& b_;
  const TileStream& stream_;
  std::vector<std::vector<Variable>> registers_;
};

/// The load of whole words of `dtype` whose lanes `values` start with, if they do.
std::optional<Instruction> load_behind(std::span<const Value> values, DType dtype) {
  if (values[0].instruction().op != Op::Extract) return std::nullopt;
  const Id id = values[0].instruction().args[0];
  const Instruction& load = values[0].builder->kernel()[id];
  if (load.op != Op::Load || load.type.dtype != dtype || load.type.lanes * size_of(dtype) < 4 ||
      load.type.lanes > std::ssize(values))
    return std::nullopt;
  for (int i = 0; i < load.type.lanes; ++i) {
    const Instruction& lane = values[i].instruction();
    if (lane.op != Op::Extract || lane.args[0] != id || lane.immediate != i) return std::nullopt;
  }
  return load;
}

/// Where the source computes nothing, its loads become asynchronous copies. The rest is stored at once.
void start_copies(Builder& b, const TileStream& stream, const SharedTile& tile, const Sym& step) {
  for_each_source_run(b, stream, step, [&](const Sym& line, const Sym& column, const Values& values) {
    std::vector<Instruction> loads;
    for (int done = 0; done < std::ssize(values); done += loads.back().type.lanes) {
      const auto load = load_behind(std::span(values).subspan(done), tile.dtype);
      if (!load || done % load->type.lanes != 0) return tile.store(b, line, column, values);
      loads.push_back(*load);
    }
    Sym at = column;
    for (const Instruction& load : loads) {
      const Id wanted = load.args.size() > 1 ? load.args[1] : b.boolean(true).id;
      b.add({.op = Op::CopyAsync,
             .type = load.type,
             .args = {tile.access(b, line, at, load.type.lanes).id, load.args[0], wanted},
             .buffer = tile.buffer,
             .source = load.buffer});
      at = at + load.type.lanes;
    }
  });
}

bool in_bulk(const TileStream& stream) { return stream.tile.swizzled() && stream.source.map; }

class Runner {
 public:
  Runner(Builder& b, const StagedLoop& loop)
      : b_(b), loop_(loop), stages_(loop.pipeline.stages_for(loop.most_steps)) {
    for (const TileStream& stream : loop.streams) stage_chunks_ += stream.tile.chunks();
  }

  void through_registers(const StagedLoop::Body& body) {
    std::vector<RegisterCopy> copies;
    for (const auto* streams : {&loop_.streams, &loop_.fixed}) {
      for (const TileStream& stream : *streams) copies.emplace_back(b_, stream).fetch(0);
    }
    for (std::size_t i = 0; i < loop_.fixed.size(); ++i)
      copies[loop_.streams.size() + i].commit(loop_.fixed[i].tile);
    each_step([&](const Sym& step) {
      const std::vector<SharedTile> tiles = tiles_of(step);
      for (std::size_t i = 0; i < tiles.size(); ++i) copies[i].commit(tiles[i]);
      b_.barrier();
      if_exists(step + 1, [&](const Sym& next) {
        for (std::size_t i = 0; i < tiles.size(); ++i) copies[i].fetch(next);
      });
      body(step, tiles);
      if (stages_ == 1 && loop_.steps != 1) b_.barrier();
    });
  }

  void asynchronously(const StagedLoop::Body& body) {
    const auto any = [&](auto holds) {
      return std::ranges::any_of(loop_.streams, holds) || std::ranges::any_of(loop_.fixed, holds);
    };
    const bool bulk = any(in_bulk);
    const bool by_threads = any(std::not_fn(in_bulk));
    const bool all_at_once = proves_less(loop_.most_steps, stages_ + 1);
    const int ahead = all_at_once ? stages_ : stages_ - (loop_.pipeline.overlapped ? 2 : 1);
    if (bulk) {
      Sym& bytes = b_.kernel().buffers[loop_.buffer].bytes;
      signals_ = bytes / kChunkBytes;
      bytes = bytes + stages_ * kChunkBytes;
      by_one_thread([&] {
        for (int stage = 0; stage < stages_; ++stage)
          b_.add({.op = Op::InitSignal, .args = {signal(stage).id}, .buffer = loop_.buffer});
        b_.add({Op::FenceShared});
      });
    }
    const auto issue = [&](const Sym& wanted) {
      if_exists(wanted, [&](const Sym& step) { start(step); });
      if (by_threads) b_.add({Op::CommitCopies});
    };
    for (int step = 0; step < ahead; ++step) issue(step);
    each_step([&](const Sym& step) {
      if (by_threads) b_.add({.op = Op::AwaitCopies, .immediate = ahead - 1});
      if (by_threads && loop_.streams[0].tile.swizzled()) b_.add({Op::FenceShared});
      b_.barrier();
      issue(step + ahead);
      if (bulk)
        b_.add({.op = Op::AwaitSignal,
                .args = {signal(step).id, b_.index(step / stages_ % 2).id},
                .buffer = loop_.buffer});
      body(step, tiles_of(step));
    });
  }

 private:
  void each_step(const std::function<void(const Sym&)>& body) {
    b_.loop(b_.index(loop_.steps), [&](Value counter) { body(b_.bind(counter, loop_.most_steps)); });
  }

  void if_exists(const Sym& step, const std::function<void(const Sym&)>& body) {
    if (proves_nonnegative(step - loop_.most_steps)) return;
    b_.when(step == 0 ? b_.boolean(true) : b_.less(step, loop_.steps),
            [&] { body(b_.bind(b_.index(step), loop_.most_steps)); });
  }

  void by_one_thread(const std::function<void()>& body) { b_.when(b_.less(b_.thread(), 1), body); }

  Value signal(const Sym& step) { return b_.index(step % stages_ + signals_); }

  std::vector<SharedTile> tiles_of(const Sym& step) const {
    std::vector<SharedTile> tiles;
    Sym at = step % stages_ * stage_chunks_ + loop_.start;
    for (const TileStream& stream : loop_.streams) {
      tiles.push_back(stream.tile.placed(loop_.buffer, at));
      at = at + stream.tile.chunks();
    }
    return tiles;
  }

  void start(const Sym& step) {
    std::vector<std::pair<const TileStream*, SharedTile>> copies;
    for (const TileStream& stream : std::span(loop_.fixed).first(step == 0 ? loop_.fixed.size() : 0))
      copies.emplace_back(&stream, stream.tile);
    const std::vector<SharedTile> tiles = tiles_of(step);
    for (std::size_t i = 0; i < tiles.size(); ++i) copies.emplace_back(&loop_.streams[i], tiles[i]);

    int bytes = 0;
    for (const auto& [stream, tile] : copies) bytes += in_bulk(*stream) ? tile.bytes() : 0;
    // A phase ends only when it has been told what to expect, even if that is nothing.
    if (bytes > 0 || std::ranges::any_of(loop_.fixed, in_bulk)) {
      by_one_thread([&] {
        b_.add(
            {.op = Op::ExpectBytes, .args = {signal(step).id}, .buffer = loop_.buffer, .immediate = bytes});
        for (const auto& copy : copies) {
          if (in_bulk(*copy.first)) start_boxes(*copy.first, copy.second, step);
        }
      });
    }
    for (const auto& [stream, tile] : copies) {
      if (!in_bulk(*stream)) start_copies(b_, *stream, tile, step);
    }
  }

  void start_boxes(const TileStream& stream, const SharedTile& tile, const Sym& step) {
    auto& maps = b_.kernel().maps;
    const auto [entry, is_new] = maps_.try_emplace(&stream, static_cast<int>(maps.size()));
    if (is_new) maps.emplace_back(stream.source.map.value()).lines = tile.lines;
    const std::array<Sym, 2> corner = stream.corner(step);
    for (int column = 0; column < tile.width; column += SharedTile::kPanelChunks * tile.lanes()) {
      std::vector<Id> args{tile.chunk(b_, 0, column).id, signal(step).id, b_.index(corner[1] + column).id,
                           b_.index(corner[0]).id};
      for (const Sym& coordinate : stream.source.batch) args.push_back(b_.index(coordinate).id);
      b_.add({.op = Op::TensorCopy, .args = args, .buffer = tile.buffer, .immediate = entry->second});
    }
  }

  Builder& b_;
  const StagedLoop& loop_;
  int stages_;
  int stage_chunks_ = 0;
  Sym signals_;  // The first chunk of them.
  std::map<const TileStream*, int> maps_;
};

}  // namespace

void StagedLoop::run(Builder& b, const Body& body) const {
  Runner runner(b, *this);
  return pipeline.asynchronous ? runner.asynchronously(body) : runner.through_registers(body);
}

}  // namespace treadle::kernel
