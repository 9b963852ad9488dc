#pragma once

#include <algorithm>

#include "frontends/aten/tokens.hpp"
#include "ops/functions.hpp"

namespace treadle::aten {

using ops::Integers;
using ops::Value;
using ops::Values;

/// A tensor's axes, from the outermost in memory to the innermost.
using Order = std::vector<int>;

/// Where a tensor that came in lies.
struct Placement {
  /// An Input, or what last overwrote it. Tensors that share a block share this.
  std::shared_ptr<Value> memory;
  Shape shape;
  Order order;
  /// If there are none, `memory` has the tensor's shape in `order`. Otherwise it is flat.
  Shape strides{};
  Sym offset = 0;

  Value read() const;
  void write(Value value) const;
};

/// What an op takes or gives.
struct Argument {
  Argument() = default;
  // NOLINTBEGIN(google-explicit-constructor)
  Argument(Value value) : tag(value ? Tag::Tensor : Tag::None), tensor(value) {}
  Argument(const Values& values) : tag(Tag::List), items(values.begin(), values.end()) {}
  Argument(const ops::Complex& z)
      : tag(Tag::Tensor), tensor(z.real), imaginary(std::make_shared<Argument>(z.imaginary)) {}
  Argument(Sym value) : tag(Tag::Integer), integer(std::move(value)) {}
  Argument(Number value) : tag(Tag::Number), number(value) {}
  // NOLINTEND(google-explicit-constructor)

  Tag tag = Tag::None;
  Value tensor;
  std::optional<Placement> placement;
  Sym integer;
  Number number;
  /// Which of the inputs' numbers this is, if each call brings its own.
  std::optional<int> input;
  /// Of a number that is a tensor on the host.
  std::optional<DType> dtype;
  std::string text;
  std::vector<Argument> items;
  /// Of a complex tensor or number. All the above is its real part.
  std::shared_ptr<const Argument> imaginary;

  bool is_complex() const { return imaginary || std::ranges::any_of(items, &Argument::is_complex); }
};

/// A word that kernels take at each launch: of a number in a dtype, or with no number of the random seed.
struct Word {
  std::optional<int> number;
  DType dtype;
  int part;
  friend bool operator==(const Word&, const Word&) = default;
};

/// The name of the size that stands for a word.
inline std::string word_name(std::size_t position) { return format("#{}", position); }

/// A graph, and all that running it takes.
struct Imported {
  graph::Graph graph;
  DType default_float = DType::F32;
  /// For each input of the graph, which of the call's tensors is bound to it.
  std::vector<int> bound_tensors;
  std::vector<Word> words;
  /// The numbers whose values the graph depends on.
  std::set<int> fixed_numbers;
  /// The memory of the inputs that may be written.
  std::vector<std::shared_ptr<Value>> writable;
  int random_draws = 0;

  struct Result {
    /// Among the graph's outputs. There is none for None.
    std::optional<std::size_t> output;
    DType dtype = DType::F32;
    Shape shape{};
    Order order{};
    bool complex = false;  ///< Each element is a pair of `dtype`.
  };
  std::vector<Result> results;

  /// A scalar that each call brings.
  Value argument(std::optional<int> number, DType dtype);
};

DType supported_dtype(int64_t scalar_type);
Scalar to_scalar(const Number& number, DType dtype);

/// Adds a call's inputs to the graph. `pattern` is `tokens`, with expressions for the sizes that may vary.
std::vector<Argument> read_inputs(Imported& imported, const Tokens& tokens, const std::vector<Sym>& pattern);

}  // namespace treadle::aten
