#include "drivers/driver.hpp"

#include <bit>
#include <chrono>
#include <thread>

#include "base/parallel.hpp"
#include "base/system.hpp"

namespace treadle::drivers {
namespace {

constexpr int64_t kStagingLimit = int64_t{32} << 20;
constexpr int64_t kPieceBytes = int64_t{512} << 10;
constexpr int64_t kFreshBytes = int64_t{16} << 20;
constexpr int64_t kCopyThreads = 6;

/// Cuts transfers into batches that each fit the staging limit. There is always at least one.
std::vector<std::vector<Transfer>> in_batches(Transfers transfers) {
  std::vector<std::vector<Transfer>> batches(1);
  int64_t room = kStagingLimit;
  for (Transfer rest : transfers) {
    while (!rest.host.empty()) {
      if (room == 0) {
        batches.emplace_back();
        room = kStagingLimit;
      }
      const int64_t size = std::min(room, std::ssize(rest.host));
      batches.back().push_back({rest.buffer, rest.host.first(size), rest.offset});
      rest = {rest.buffer, rest.host.subspan(size), rest.offset + size};
      room -= round_up(size, 256);
    }
  }
  return batches;
}

}  // namespace

void Device::run(Transfers uploads, Recording* recording, Transfers downloads) {
  // Allocators map so large a result afresh, and its small pages would take longer to get than to fill.
  for (const Transfer& download : downloads) {
    if (std::ssize(download.host) >= kFreshBytes) system::prefer_large_pages(download.host);
  }
  const auto in = in_batches(uploads);
  const auto out = in_batches(downloads);
  const std::scoped_lock lock(queue_);
  for (const auto& batch : std::span(in).first(in.size() - 1)) submit(batch, nullptr, {});
  submit(in.back(), recording, out.front());
  for (const auto& batch : std::span(out).subspan(1)) submit({}, nullptr, batch);
}

std::unique_ptr<Work> Device::start(const Batch& batch) {
  const std::scoped_lock lock(queue_);
  return submit_batch(batch);
}

std::vector<double> Device::time(std::span<const Dispatch> dispatches) {
  const std::scoped_lock lock(queue_);
  return dispatches.empty() ? std::vector<double>() : submit_timed(dispatches);
}

int64_t Device::staged(Transfers transfers) {
  int64_t total = 0;
  for (const Transfer& transfer : transfers) total += staged(transfer);
  return total;
}

std::vector<Device::Piece> Device::pieces_of(Transfers transfers) {
  std::vector<Piece> pieces;
  int64_t start = 0;
  for (const Transfer& whole : transfers) {
    for (int64_t at = 0; at < std::ssize(whole.host); at += kPieceBytes) {
      pieces.push_back(
          {{whole.buffer, whole.host.subspan(at, std::min(kPieceBytes, std::ssize(whole.host) - at)),
            whole.offset + at},
           start + at});
    }
    start += staged(whole);
  }
  return pieces;
}

void Device::for_each_piece(const std::vector<Piece>& pieces, const std::function<void(const Piece&)>& body) {
  const int64_t threads =
      pieces.empty() ? 1 : std::min<int64_t>(1 + pieces.back().staged_at / kPieceBytes, kCopyThreads);
  parallel_for(pieces.size(), [&](std::size_t i) { body(pieces[i]); }, threads);
}

void Device::copy_to_staging(Transfers uploads, std::byte* staging) {
  for_each_piece(pieces_of(uploads),
                 [&](const Piece& piece) { std::ranges::copy(piece.host, staging + piece.staged_at); });
}

void Device::copy_from_staging(Transfers downloads, const std::byte* staging) {
  for_each_piece(pieces_of(downloads), [&](const Piece& piece) {
    std::copy_n(staging + piece.staged_at, piece.host.size(), piece.host.data());
  });
}

int64_t usable_binding_bytes(std::uint64_t limit) {
  return static_cast<int64_t>(std::bit_floor(std::min(limit, std::uint64_t{1} << 31)));
}

void poll(bool software, const std::function<bool()>& done) {
  using namespace std::chrono_literals;
  const auto patience = std::chrono::steady_clock::now() + (software ? 0ms : 20ms);
  while (!done()) {
    if (std::chrono::steady_clock::now() > patience) std::this_thread::sleep_for(50us);
  }
}

}  // namespace treadle::drivers
