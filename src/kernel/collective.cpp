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
  for (Value& share : shares) share = combine({share}, 1, near, added)[0];
  const Sym thread = b_.thread();
  const auto slot = [&](int64_t i, int other) {
    return b_.index((thread / near + other) * std::ssize(shares) + i);
  };
  if (near < count) {
    if (sums_ < 0) sums_ = b_.add_buffer({Access::Shared, 0});
    Sym& bytes = b_.kernel().buffers[sums_].bytes;
    bytes = max(bytes, b_.kernel().threads / near * std::ssize(shares) * 4);
    b_.when(b_.less(thread % near, 1), [&] {
      for (int i = 0; i < std::ssize(shares); ++i) b_.store(sums_, DType::F32, slot(i, 0), {shares[i]});
    });
    b_.barrier();
  }
  b_.when(b_.less(thread % count, 1), [&] {
    for (int other = 1; other < count / near; ++other) {
      for (int i = 0; i < std::ssize(shares); ++i)
        shares[i] = shares[i] + b_.load(sums_, DType::F32, 1, slot(i, other))[0];
    }
    body(shares);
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
