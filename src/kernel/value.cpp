#include "kernel/value.hpp"

namespace treadle::kernel {

Values to_words(const Values& lanes, DType dtype) {
  Builder& b = *lanes[0].builder;
  Values words;
  for (std::size_t i = 0; i < lanes.size(); ++i) {
    if (dtype == DType::Bool) {
      if (i % 4 == 0) words.push_back(b.u32(0));
      words.back() = words.back() | select(lanes[i], b.u32(int64_t{1} << (i % 4 * 8)), 0);
    } else if (is_half(dtype)) {
      if (i % 2 != 0) continue;
      words.push_back(b.apply(half_fns(dtype).pack, DType::U32,
                              {lanes[i], i + 1 < lanes.size() ? lanes[i + 1] : b.f32(0)}));
    } else if (is_short(dtype)) {
      const auto bit = static_cast<int>(i) * size_of(dtype) % 4 * 8;
      if (bit == 0) words.push_back(b.u32(0));
      words.back() = words.back() | (bitcast(lanes[i], DType::U32) & ((1 << 8 * size_of(dtype)) - 1)) << bit;
    } else if (size_of(dtype) == 8) {
      for (const Fn half : {Fn::LowWord, Fn::HighWord})
        words.push_back(b.apply(half, DType::U32, {lanes[i]}));
    } else {
      words.push_back(bitcast(lanes[i], DType::U32));
    }
  }
  return words;
}

Values from_words(const Values& words, DType dtype, int lanes) {
  Builder& b = *words[0].builder;
  Values values;
  for (int i = 0; i < lanes; ++i) {
    const int first = i * size_of(dtype) / 4;
    const Value word = words[first];
    switch (dtype) {
      case DType::Bool: values.push_back(0 < (word & (int64_t{0xff} << (i % 4 * 8)))); break;
      case DType::F16:
      case DType::BF16:
        values.push_back(
            b.apply(i % 2 == 0 ? half_fns(dtype).low : half_fns(dtype).high, DType::F32, {word}));
        break;
      case DType::I8:
      case DType::U8:
      case DType::I16:
      case DType::U16:
        values.push_back(wrap(bitcast(word >> (i * size_of(dtype) % 4 * 8), DType::I32), dtype));
        break;
      case DType::F64:
      case DType::I64: values.push_back(b.apply(Fn::PackWords, dtype, {word, words[first + 1]})); break;
      default: values.push_back(bitcast(word, dtype));
    }
  }
  return values;
}

Value wrap(Value x, DType dtype) {
  const int bits = 8 * size_of(dtype);
  return is_unsigned(dtype) ? x & ((1 << bits) - 1) : x << (32 - bits) >> (32 - bits);
}

void update_atomically(int buffer, Value index, const std::function<Value(Value)>& change) {
  Builder& b = *index.builder;
  const Variable seen = b.declare({});
  b.forever([&] {
    b.add({.op = Op::AtomicSwap,
           .args = {index.id, seen.declaration.id, change(seen.get()).id},
           .buffer = buffer});
  });
}

Value atomic_add(int buffer, Value index, Value word) {
  return index.builder->add(
      {.op = Op::AtomicAdd, .type = word.type(), .args = {index.id, word.id}, .buffer = buffer});
}

std::vector<Variable> variables(const Values& initial) {
  std::vector<Variable> result;
  for (const Value value : initial) result.push_back(value.builder->variable(value));
  return result;
}

Values get(const std::vector<Variable>& variables) {
  Values values;
  for (const Variable& variable : variables) values.push_back(variable.get());
  return values;
}

void set(const std::vector<Variable>& variables, const Values& values) {
  for (std::size_t i = 0; i < variables.size(); ++i) variables[i].set(values[i]);
}

}  // namespace treadle::kernel
