#pragma once

#include "base/check.hpp"
#include "frontends/aten/argument.hpp"

namespace treadle::aten {

/// An argument's position in its schema, or its name. Overloads of an op share a row and differ in these.
struct Key {
  // NOLINTBEGIN(google-explicit-constructor)
  Key(int at) : position(at) {}
  Key(const char* called) : name(called) {}
  // NOLINTEND(google-explicit-constructor)
  int position = -1;
  std::string_view name;
};

/// One use of an op.
class Call {
 public:
  using Arguments = std::vector<std::pair<std::string, Argument>>;

  Call(graph::Graph& graph, Imported& imported, const std::vector<Number>& numbers, Arguments arguments)
      : graph(graph), imported_(imported), numbers_(numbers), arguments_(std::move(arguments)) {}

  graph::Graph& graph;
  /// The layout of results of its rank. Others are contiguous.
  Order order;

  /// None if the overload lacks it.
  const Argument& argument(Key key) const;
  bool has(Key key) const { return argument(key).tag != Tag::None; }

  /// Whether it takes anything complex, or asks for such a dtype.
  bool is_complex() const;
  /// The same call, with what `change` makes of each argument.
  Call with(const std::function<Argument(const std::string& name, const Argument&)>& change) const;

  /// A tensor, or a number as one.
  Value operator[](Key key) const;
  /// No value for None.
  Value optional(Key key) const { return has(key) ? (*this)[key] : Value(); }
  Value as(Key key, DType dtype) const { return convert(argument(key), dtype); }
  Value convert(const Argument& argument, DType dtype) const;
  Values tensors(Key key) const;

  Sym size(Key key) const;
  /// A list, or one number as a list. None is empty.
  Shape sizes(Key key) const;
  // The plan then serves only these values.
  int64_t integer(Key key) const { return ops::fixed(size(key)); }
  Integers integers(Key key) const;
  double real(Key key) const;
  double real(Key key, double otherwise) const { return has(key) ? real(key) : otherwise; }
  bool flag(Key key) const { return real(key, 0) != 0; }
  const std::string& text(Key key) const { return argument(key).text; }
  /// Whether a number is known to be `value`, one of kLiterals.
  bool is(Key key, double value) const;

  /// The axis that a dimension names. A tensor with no axes counts as having one.
  int axis(Key key, Value of) const { return ops::normalize_axis(integer(key), std::max(of->rank(), 1)); }
  /// The axes of the first argument that "dim" names. No dimensions mean all of them.
  Integers reduced_axes() const;

  DType default_float() const { return imported_.default_float; }
  /// That which is asked for, by "dtype" or by an `out` tensor; or that of its parts.
  DType dtype(DType otherwise) const;
  /// PyTorch's result type for these arguments.
  DType promoted(std::span<const Argument> arguments) const;
  DType promoted(std::initializer_list<Key> keys) const;
  DType floating(DType dtype) const { return is_float(dtype) ? dtype : default_float(); }

  Value full(const Shape& shape, DType dtype, double value) const {
    return graph::full(graph, shape, Scalar::of_float(dtype, value));
  }
  Value scalar(const Sym& size, DType dtype = DType::I64) const {
    return ops::cast(ops::scalar(graph, size, DType::I64), dtype);
  }
  /// Each element's position along `axis`.
  Value iota(const Shape& shape, int axis, DType dtype = DType::I64) const {
    return graph::positions(graph, dtype, shape, axes_of(shape)[axis]);
  }

  /// A fresh key for random numbers.
  Value random_key() const;
  /// Results take the layout of this tensor, if it came in.
  void follow(const Argument& tensor);
  /// Overwrites a tensor that came in, and gives it as it then is.
  Value assign(const Argument& target, Value value) const;

 private:
  Imported& imported_;
  const std::vector<Number>& numbers_;
  Arguments arguments_;
};

/// From an op's name, without its overload, to how it is built.
using Row = std::function<Argument(Call&)>;
using Table = std::map<std::string, Row, std::less<>>;

Table pointwise_table();
Table activation_table();
Table loss_table();
Table alignment_table();
Table reduction_table();
Table indexing_table();
Table histogram_table();
Table factory_table();
Table product_table();
Table norm_table();
Table cell_table();
Table window_table();
Table optimizer_table();
Table solver_table();
Table detection_table();
Table fake_quantization_table();
Table fourier_table();
/// The ops that make complex tensors.
Table complex_factory_table();
/// The ops that PyTorch itself does for eager tensors, such as views. Graphs need rows for them.
Table view_table();
Table complex_view_table();
/// The quantised weights of exported programs.
Table quantized_table();
/// The launch of a custom kernel.
Table custom_table();
/// Composite ops, which an exported program keeps whole only where their rows can be built.
Table composite_table();

/// Builds an op for a call that `is_complex`. `real_row` is its row in the tables.
Argument call_complex(std::string_view op, Call& in, const Row& real_row);

/// A tensor with no axes as one of a single element.
inline Value with_axis(Value x) { return x->rank() == 0 ? ops::unsqueeze(x, {0}) : x; }

/// Indices that PyTorch does not count from the end: a negative one is out of range.
inline Value from_start(Value indices) {
  check(indices->dtype == DType::I64 || indices->dtype == DType::I32,
        "indices must be int64 or int32, not {}", indices->dtype);
  return ops::where(ops::less(indices, 0), 0x1p31 - 1, indices);
}

}  // namespace treadle::aten
