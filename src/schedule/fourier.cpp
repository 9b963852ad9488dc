// Stockham's transform. A workgroup takes a few lines. In each stage a thread transforms up to 16 elements in
// its registers, and between stages they pass through shared memory.
#include <cmath>
#include <numbers>

#include "graph/primitives.hpp"
#include "schedule/layout.hpp"
#include "schedule/schedule.hpp"

namespace treadle::schedule {
namespace {

using kernel::Value;
using kernel::Values;

struct Complex {
  Value real;
  Value imaginary;

  Complex operator+(const Complex& z) const { return {real + z.real, imaginary + z.imaginary}; }
  Complex operator-(const Complex& z) const { return {real - z.real, imaginary - z.imaginary}; }
  Complex operator*(const Complex& z) const {
    return {fma(real, z.real, -(imaginary * z.imaginary)), fma(real, z.imaginary, imaginary * z.real)};
  }
};
using Line = std::vector<Complex>;

/// `z`, turned clockwise by `turns / parts` of a circle.
Complex turned(Complex z, int turns, int parts) {
  turns %= parts;
  if (4 * turns % parts == 0) {
    for (int quarter = 0; quarter < 4 * turns / parts; ++quarter) z = {z.imaginary, -z.real};
    return z;
  }
  const double angle = -2 * std::numbers::pi * turns / parts;
  return z * Complex{like(z.real, std::cos(angle)), like(z.real, std::sin(angle))};
}

Line transformed(const Line& x) {
  const auto length = static_cast<int>(x.size());
  if (length == 1) return x;
  int factor = 2;
  while (length % factor != 0) ++factor;
  const int rest = length / factor;
  std::vector<Line> parts(factor);
  for (int i = 0; i < length; ++i) parts[i % factor].push_back(x[i]);
  std::ranges::transform(parts, parts.begin(), transformed);
  Line result;
  for (int k = 0; k < length; ++k) {
    Complex sum = parts[0][k % rest];
    for (int i = 1; i < factor; ++i) {
      const Complex term = turned(parts[i][k % rest], i * (k % rest), length);
      sum = factor == 2 && k >= rest ? sum - term : sum + turned(term, i * (k / rest), factor);
    }
    result.push_back(sum);
  }
  return result;
}

class Stockham {
 public:
  Stockham(const Group& group, const kernel::Capabilities& capabilities)
      : node_(group.anchors[0]),
        lines_(node_->inputs[0]->shape, node_->axes[0]),
        length_(static_cast<int>(lines_.length.constant())),
        pitch_((length_ + length_ / 16) | 1),
        reads_across_(is_read_across(group)),
        writes_across_(innermost(axes_of(node_->inputs[0]->shape)) != along()),
        rows_(choose_rows(capabilities)),
        threads_(power_of_two(rows_ * length_ / 4, 32, kernel::Capabilities::kMaxThreads)),
        b_(format("fourier_{}", length_), threads_, ceil_div(lines_.count, rows_)),
        evaluator_(group, b_),
        memory_(b_.add_buffer({kernel::Access::Shared, int64_t{rows_} * line_bytes()})) {}

  kernel::Kernel build() {
    for (int done = 1; done < length_;) {
      int radix = graph::kLargestRadix;
      while (length_ / done % radix != 0) --radix;
      stage(done, radix);
      done *= radix;
    }
    return evaluator_.finish();
  }

 private:
  Sym along() const { return axes_of(node_->inputs[0]->shape)[node_->axes[0]]; }
  int line_bytes() const { return pitch_ * 2 * size_of(node_->dtype); }

  /// Whether neighbouring lines lie closer in memory than a line's elements do.
  bool is_read_across(const Group& group) const {
    const auto stride = stride_along(position_in_memory(group, node_->inputs[0]), along());
    return stride && std::abs(estimate(*stride)) > 2;
  }

  int choose_rows(const kernel::Capabilities& capabilities) const {
    const int64_t least = std::max(reads_across_ || writes_across_ ? 8 : 1, 128 / length_);
    const int64_t wanted = std::max(estimate(lines_.count) / (int64_t{capabilities.cores} * 2), least);
    const int most =
        std::min((capabilities.unrolls ? 4096 : 1024) / length_, capabilities.shared_bytes / line_bytes());
    return power_of_two(wanted, 1, std::min(most, kernel::Capabilities::kMaxThreads));
  }

  Value slot(const Sym& row, const Sym& place) { return b_.index(row * pitch_ + place + place / 16); }
  Run run(const Sym& row, const Sym& place) { return lines_.run(b_, b_.group() * rows_ + row, place); }

  Complex read(const Sym& row, const Sym& place, bool is_first) {
    if (is_first) {
      const Run at = run(row, place);
      return {evaluator_.read(node_->inputs[0], at)[0], evaluator_.read(node_->inputs[1], at)[0]};
    }
    const Values parts = b_.load(memory_, node_->dtype, 2, slot(row, place));
    return {parts[0], parts[1]};
  }

  void write(const Sym& row, const Sym& place, const Complex& z, bool is_last) {
    const bool swaps = is_last && node_->number != 0;
    const Values parts{swaps ? z.imaginary : z.real, swaps ? z.real : z.imaginary};
    if (!is_last) return b_.store(memory_, node_->dtype, slot(row, place), parts);
    Run at = run(row, place);
    at.at.push_back(lane(at.lanes = 2));
    evaluator_.provide(node_, parts);
    evaluator_.write(at);
  }

  /// Joins transforms of `done` elements, `radix` at a time.
  void stage(int done, int radix) {
    struct Butterfly {
      Value exists;
      Sym row;
      Sym number;
      Line values;
    };
    const int count = length_ / radix;
    const bool is_first = done == 1;
    const bool is_last = done == count;
    const bool across = is_first ? reads_across_ : is_last ? writes_across_ : rows_ >= 8;
    std::vector<Butterfly> own;
    for (int first = 0; first < rows_ * count; first += threads_) {
      const Sym item = b_.clamp(b_.thread() + first, int64_t{rows_} * count);
      Butterfly& x = own.emplace_back(b_.less(b_.thread() + first, int64_t{rows_} * count),
                                      b_.bind(b_.index(across ? item % rows_ : item / count), rows_),
                                      b_.bind(b_.index(across ? item / rows_ : item % count), count));
      for (int64_t i = 0; i < radix; ++i) {
        Complex z = read(x.row, x.number + i * count, is_first);
        // The inverse is the transform with both parts swapped, before and after.
        if (is_first && node_->number != 0) std::swap(z.real, z.imaginary);
        if (!is_first && i > 0) {
          const Values root =
              evaluator_.read(node_->inputs[2], {{x.number % done * (i * count / done), lane(2)}, 2});
          z = z * Complex{root[0], root[1]};
        }
        x.values.push_back(z);
      }
      x.values = transformed(x.values);
    }
    if (!is_first && !is_last) b_.barrier();
    for (const Butterfly& x : own) {
      b_.when(x.exists, [&] {
        for (int i = 0; i < radix; ++i)
          write(x.row, (x.number / done * radix + i) * done + x.number % done, x.values[i], is_last);
      });
    }
    if (!is_last) b_.barrier();
  }

  graph::Value node_;
  Lines lines_;
  int length_;
  int pitch_;  // Padded, to spread accesses over the banks.
  bool reads_across_;
  bool writes_across_;
  int rows_;
  int threads_;
  kernel::Builder b_;
  Evaluator evaluator_;
  int memory_;
};

}  // namespace

Choices fourier(const Group& group, const kernel::Capabilities& capabilities) {
  return only([&] { return Kernels{Stockham(group, capabilities).build()}; });
}

}  // namespace treadle::schedule
