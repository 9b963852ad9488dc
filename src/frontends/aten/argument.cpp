#include "frontends/aten/argument.hpp"

#include <algorithm>
#include <numeric>

#include "base/check.hpp"

namespace treadle::aten {
namespace {

/// Axes with no stride to go by keep their places.
Order order_of(std::span<const int64_t> strides) {
  Order order(strides.size());
  std::iota(order.begin(), order.end(), 0);
  Order moving = order;
  std::erase_if(moving, [&](int axis) { return strides[axis] == 0; });
  std::ranges::stable_sort(moving, std::greater(), [&](int axis) { return strides[axis]; });
  auto next = moving.begin();
  for (int& axis : order) axis = strides[axis] == 0 ? axis : *next++;
  return order;
}

Shape in_order(const Shape& values, const Order& order) {
  Shape ordered;
  for (const int axis : order) ordered.push_back(values[axis]);
  return ordered;
}

Sym position(const Sym& offset, const Coordinates& at, const Shape& strides) {
  return std::inner_product(at.begin(), at.end(), strides.begin(), offset);
}

bool is_dense(const Placement& tensor) {
  Sym stride = 1;
  for (auto axis = tensor.order.rbegin(); axis != tensor.order.rend();
       stride = stride * tensor.shape[*axis++]) {
    if (tensor.shape[*axis] != 1 && tensor.strides[*axis] != stride) return false;
  }
  return tensor.offset == 0;
}

class Reader {
 public:
  Reader(Imported& imported, const Tokens& tokens, const std::vector<Sym>& pattern)
      : imported_(imported), tokens_(tokens), pattern_(pattern) {
    std::vector<std::size_t> starts;
    for (std::size_t at = 1; at < tokens.size(); at += token_count(tokens, at)) {
      if (static_cast<Tag>(tokens[at]) == Tag::Tensor) starts.push_back(at);
    }
    std::map<int64_t, std::vector<int>> blocks;
    for (const std::size_t at : starts) {
      const auto rank = tokens[at + kRank];
      const auto sizes = pattern.begin() + static_cast<int64_t>(at) + kSizes;
      const auto number = static_cast<int>(tensors_.size());
      blocks[tokens[at + kAlias] < 0 ? number : tokens[at + kAlias]].push_back(number);
      tensors_.push_back({nullptr,
                          {sizes, sizes + rank},
                          order_of(std::span(tokens).subspan(at + kSizes + rank, rank)),
                          {sizes + rank, sizes + 2 * rank},
                          pattern[at + kOffset]});
    }
    for (const auto& [first, members] : blocks) bind(members, starts);
  }

  bool done() const { return at_ == tokens_.size(); }

  Argument next() {
    const std::size_t at = std::exchange(at_, at_ + token_count(tokens_, at_));
    Argument argument;
    argument.tag = static_cast<Tag>(tokens_[at]);
    switch (argument.tag) {
      case Tag::Integer: return pattern_[at + 1];
      case Tag::Number: {
        const double literal = tokens_[at + 3] < 0 ? 0 : kLiterals[tokens_[at + 3]];
        argument.number = tokens_[at + 1] == 0   ? Number(literal != 0)
                          : tokens_[at + 1] == 1 ? Number(static_cast<int64_t>(literal))
                                                 : Number(literal);
        if (tokens_[at + 3] < 0) argument.input = numbers_;
        if (tokens_[at + 2] >= 0) argument.dtype = supported_dtype(tokens_[at + 2]);
        ++numbers_;
        break;
      }
      case Tag::Complex:
        argument = next();
        argument.imaginary = std::make_shared<Argument>(next());
        break;
      case Tag::Text: argument.text.assign(&tokens_[at] + 2, &tokens_[at] + 2 + tokens_[at + 1]); break;
      case Tag::List:
        while (std::ssize(argument.items) < tokens_[at + 1]) argument.items.push_back(next());
        break;
      case Tag::Tensor:
        argument.placement = tensors_[tensors_read_++];
        argument.tensor = argument.placement->read();
        break;
      default: break;
    }
    return argument;
  }

 private:
  /// Tensors that share a block which is written are views of one Input, so that fusion sees the hazard.
  void bind(const std::vector<int>& members, const std::vector<std::size_t>& starts) {
    const Placement first = tensors_[members[0]];
    const std::size_t at = starts[members[0]];
    const bool whole = product(first.shape) == 0 || std::ranges::all_of(members, [&](int i) {
                         return is_dense(tensors_[i]) && tensors_[i].shape == first.shape &&
                                tensors_[i].order == first.order;
                       });
    Sym span = 0;
    for (const int i : members) {
      check<UnsupportedError>(tokens_[starts[i] + kScalarType] == tokens_[at + kScalarType],
                              "a tensor that is written shares its memory with one of another dtype");
      Coordinates last = tensors_[i].shape;
      for (Sym& extent : last) extent = extent - 1;
      span = max(span, position(tensors_[i].offset + 1, last, tensors_[i].strides));
    }
    const bool written = tokens_[at + kAlias] >= 0;
    const auto memory = std::make_shared<Value>(graph::input(
        imported_.graph, format("tensor {}", members[0]), supported_dtype(tokens_[at + kScalarType]),
        whole ? in_order(first.shape, first.order) : Shape{span}, tokens_[at + kWeights] != 0 && !written));
    imported_.bound_tensors.push_back(members[0]);
    if (written) imported_.writable.push_back(memory);
    for (const int i : members) {
      tensors_[i].memory = memory;
      if (whole) tensors_[i].strides.clear();
    }
  }

  Imported& imported_;
  const Tokens& tokens_;
  const std::vector<Sym>& pattern_;
  std::vector<Placement> tensors_;
  std::size_t at_ = 1;
  std::size_t tensors_read_ = 0;
  int numbers_ = 0;
};

}  // namespace

Value Placement::read() const {
  if ((*memory)->shape.size() != order.size() || !strides.empty())
    return graph::view(*memory, shape, {position(offset, axes_of(shape), strides)});
  std::vector<int> back(order.size());
  for (int place = 0; place < std::ssize(order); ++place) back[order[place]] = place;
  return graph::permute(*memory, back);
}

void Placement::write(Value value) const {
  for (int axis = 0; axis < std::ssize(strides); ++axis) {
    if (strides[axis] != 0 || shape[axis] == 1) continue;
    check(graph::unbroadcast(value)->shape[axis] == 1,
          "more than one element of the written-to tensor refers to a single memory location; clone() it "
          "first");
    value = graph::slice(value, axis, 0, 1);
  }
  value = graph::permute(value, order);
  const Coordinates at = axes_of(value->shape);
  const bool flat = (*memory)->shape.size() != order.size() || !strides.empty();
  // What is itself in memory that may be overwritten must be read out first.
  const bool exposed = value->kind == graph::Kind::Input && value == *memory && flat;
  *memory = graph::assign(*memory, exposed ? graph::packed(value) : value,
                          flat ? Coordinates{position(offset, at, in_order(strides, order))} : at);
}

Value Imported::argument(std::optional<int> number, DType dtype) {
  Coordinates names;
  for (int part = 0; part * 4 < size_of(dtype); ++part) {
    const Word word{number, dtype, part};
    const auto place = std::ranges::find(words, word) - words.begin();
    if (place == std::ssize(words)) words.push_back(word);
    names.push_back(Sym::size(word_name(place)));
  }
  return graph.add({.kind = graph::Kind::Argument, .dtype = dtype, .shape{}, .index = names});
}

DType supported_dtype(int64_t scalar_type) {
  const auto dtype = dtype_of(scalar_type);
  check<UnsupportedError>(dtype.has_value(), "{} tensors are not supported",
                          is_complex(scalar_type) ? "complex"
                          : scalar_type == 29     ? "uint64"
                                                  : "quantised and 8-bit float");
  return *dtype;
}

Scalar to_scalar(const Number& number, DType dtype) {
  if (const auto* real = std::get_if<double>(&number)) return Scalar::of_float(dtype, *real);
  return Scalar::of_int(dtype, std::visit([](auto x) { return static_cast<int64_t>(x); }, number));
}

std::vector<Argument> read_inputs(Imported& imported, const Tokens& tokens, const std::vector<Sym>& pattern) {
  imported.default_float = supported_dtype(tokens[0]);
  std::vector<Argument> inputs;
  for (Reader reader(imported, tokens, pattern); !reader.done();) inputs.push_back(reader.next());
  return inputs;
}

}  // namespace treadle::aten
