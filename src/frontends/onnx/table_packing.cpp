// Small codes in words. A group of codes is the digits of one number, and those numbers' bits lie end to end.
#include <bit>

#include "base/check.hpp"
#include "frontends/onnx/call.hpp"

namespace treadle::onnx {
namespace {

using namespace ops;

struct Packing {
  explicit Packing(const Call& of, DType words)
      : in(of),
        axis(normalize_axis(in.integer("axis", -1), in[0]->rank())),
        last(in[0]->rank() - 1),
        word_bits(8 * size_of(words)) {
    const int64_t bits = in.integer("bits", 1);
    check(bits >= 1 && bits <= 8 && (words == DType::U8 || words == DType::U32), "cannot pack {} bits in {}",
          bits, words);
    radix = in.has("bits") ? 1 << bits : in.integer("radix");
    check(radix >= 2 && radix <= 256 && in.integer("group_size", 1) > 0,
          "radix or group_size is out of range");
    int64_t power = 1;
    for (int64_t i = 0; i < in.integer("group_size", 1); ++i) {
      check(power <= std::numeric_limits<int64_t>::max() / radix, "a group does not fit 63 bits");
      powers.emplace_back(std::exchange(power, power * radix));
    }
    group_bits = std::bit_width(static_cast<std::uint64_t>(power - 1));
  }

  Value input() const { return cast(move_axis(in[0], axis, last), DType::I64); }
  Value digit_values() const { return graph::symbols(in.graph, DType::I64, {std::ssize(powers)}, powers); }

  /// The last axis as `count` runs of `length`, with zeros past its end.
  Value in_runs(Value x, const Sym& count, int64_t length) const {
    Shape shape = x->shape;
    Shape after(shape.size());
    after.back() = count * length - shape.back();
    shape.back() = count;
    shape.emplace_back(length);
    return ops::reshape(pad(x, Shape(after.size()), after, Padding::Constant, {}), shape);
  }

  Value joined(Value x) const {
    Shape shape(x->shape.begin(), x->shape.end() - 1);
    shape.back() = shape.back() * x->shape.back();
    return ops::reshape(x, shape);
  }

  Value summed(Value x) const { return squeeze(ops::reduce(Reduction::Sum, x, {-1}), {-1}); }

  /// The bits of numbers that have `from` each, as `count` that have `to`.
  Value regrouped(Value x, int64_t from, int64_t to, const Sym& count) const {
    const auto shifts = [&](int64_t width) { return graph::iota(in.graph, DType::I64, width); };
    const Value bits = apply(Fn::Shr, {unsqueeze(x, {-1}), shifts(from)}) & 1;
    return summed(apply(Fn::Shl, {in_runs(joined(bits), count, to), shifts(to)}));
  }

  const Call& in;
  int axis;
  int last;
  int word_bits;
  int64_t radix;
  Shape powers;
  int group_bits;
};

Value pack_codes(const Call& in) {
  const DType dtype = in.dtype("output_type", DType::U8);
  const Packing p(in, dtype);
  const Sym count = ceil_div(in[0]->shape[p.axis], std::ssize(p.powers));
  const Value groups = p.summed(p.in_runs(p.input(), count, std::ssize(p.powers)) * p.digit_values());
  const Value words =
      p.regrouped(groups, p.group_bits, p.word_bits, ceil_div(count * p.group_bits, p.word_bits));
  return move_axis(cast(words, dtype), p.last, p.axis);
}

Value unpack_codes(const Call& in) {
  const Packing p(in, in[0]->dtype);
  const Shape length = in.sizes(1);
  check(length.size() == 1 && !proves_less(length[0], 0), "the count cannot be {}", shape_text(length));
  const Sym count = ceil_div(length[0], std::ssize(p.powers));
  same_size(in.graph, in[0]->shape[p.axis], ceil_div(count * p.group_bits, p.word_bits),
            "the words and the count");
  const Value groups = unsqueeze(p.regrouped(p.input(), p.word_bits, p.group_bits, count), {-1});
  const Value digits = p.joined(apply(Fn::Rem, {groups / p.digit_values(), in.scalar(p.radix)}));
  return move_axis(cast(graph::slice(digits, p.last, 0, length[0]), DType::U8), p.last, p.axis);
}

}  // namespace

Table packing_table() {
  return {
      {"Pack", pack_codes},
      {"Unpack", unpack_codes},
  };
}

}  // namespace treadle::onnx
