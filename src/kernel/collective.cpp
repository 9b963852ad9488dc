#include "kernel/collective.hpp"

namespace treadle::kernel {

Values Collective::combine(Values state, int stride, int count, const Combine& combine) {
  constexpr int kReadsPerRound = 8;
  while (count > 1) {
    const int taken = stride < subgroup_ ? 2 : std::min(count, kReadsPerRound);
    if (stride < subgroup_) {
      Values other = state;
      for (Value& value : other) value = b_.shuffle(value, stride);
      state = combine(state, other);
    } else {
      state = through_shared(state, stride, taken, combine);
    }
    stride *= taken;
    count /= taken;
  }
  return state;
}

std::pair<Values, Values> Collective::scan(Values state, Values none, int count, const Combine& combine) {
  for (int stride = 1; stride < count; stride *= 2) {
    const Value is_upper = 0 < (b_.index(b_.thread()) & stride);
    state = this->combine(state, stride, 2, [&](const Values& a, const Values& b) {
      // A shuffle gives this thread's state first, and shared memory the lower thread's.
      const Values extended = combine(stride < subgroup_ ? b : a, none);
      for (std::size_t i = 0; i < none.size(); ++i) none[i] = select(is_upper, extended[i], none[i]);
      return combine(a, b);
    });
  }
  return {none, state};
}

void Collective::sum_to_first(Values shares, int count, const std::function<void(const Values&)>& body) {
  const int near = subgroup_ > 0 ? std::min(count, subgroup_) : count;
  const Sym thread = b_.thread();
  const int64_t sums = std::ssize(shares);
  // Where the sums are to meet in shared memory anyway, each exchange leaves a thread half of those that it
  // had.
  int holders = 1;
  Sym first;
  for (; near < count && holders < near && shares.size() % 2 == 0; holders *= 2) {
    const std::size_t half = shares.size() / 2;
    const Value lower = b_.less(thread / holders % 2, 1);
    for (std::size_t i = 0; i < half; ++i)
      shares[i] = select(lower, shares[i], shares[i + half]) +
                  b_.shuffle(select(lower, shares[i + half], shares[i]), holders);
    shares.resize(half);
    first = first + thread / holders % 2 * static_cast<int64_t>(half);
  }
  for (Value& share : shares) share = combine({share}, holders, near / holders, added)[0];
  if (near == count) return b_.when(b_.less(thread % count, 1), [&] { body(shares); });

  const auto slot = [&](const Sym& i, int other) { return b_.index((thread / near + other) * sums + i); };
  if (sums_ < 0) sums_ = b_.add_buffer({Access::Shared, 0});
  Sym& bytes = b_.kernel().buffers[sums_].bytes;
  bytes = max(bytes, b_.kernel().threads / near * sums * 4);
  b_.when(b_.less(thread % near, holders), [&] {
    for (int i = 0; i < std::ssize(shares); ++i) b_.store(sums_, DType::F32, slot(first + i, 0), {shares[i]});
  });
  b_.barrier();
  b_.when(b_.less(thread % count, 1), [&] {
    Values totals;
    for (int other = 0; other < count / near; ++other) {
      Values more;
      for (int i = 0; i < sums; ++i) more.push_back(b_.load(sums_, DType::F32, 1, slot(i, other))[0]);
      totals = other == 0 ? more : added(totals, more);
    }
    body(totals);
  });
}

Values Collective::through_shared(const Values& state, int stride, int count, const Combine& combine) {
  if (buffer_ < 0) buffer_ = b_.add_buffer({Access::Shared, 0});
  const int64_t threads = b_.kernel().threads;
  const Sym thread = b_.thread();

  int64_t rows = 0;
  for (const Value value : state) {
    for (const Value word : to_words({value}, value.dtype())) {
      b_.store(buffer_, DType::U32, b_.index(thread + threads * rows++), {word});
    }
  }
  Sym& bytes = b_.kernel().buffers[buffer_].bytes;
  bytes = max(bytes, threads * rows * 4);
  b_.barrier();

  const Sym first = thread / (int64_t{stride} * count) * stride * count + thread % stride;
  Values total;
  for (int64_t member = 0; member < count; ++member) {
    Values other;
    Sym next = first + member * stride;
    for (const Value value : state) {
      Values words;
      for (int i = 0; i < size_of(value.dtype()); i += 4, next = next + threads) {
        words.push_back(b_.load(buffer_, DType::U32, 1, b_.index(next))[0]);
      }
      other.push_back(from_words(words, value.dtype(), 1)[0]);
    }
    total = member == 0 ? other : combine(total, other);
  }
  b_.barrier();
  return total;
}

}  // namespace treadle::kernel
