// The op library, which every front end calls. An op checks its arguments, then composes primitives.
// Shapes broadcast as in NumPy, and a negative axis counts from the end.
#pragma once

#include <functional>
#include <treadle/error.hpp>

#include "graph/primitives.hpp"

namespace treadle::ops {

using graph::Reduction;
using graph::Value;
using graph::Values;
using Integers = std::vector<int64_t>;

// shapes.cpp

/// `axis` as a number below `rank`.
int normalize_axis(int64_t axis, int rank);
std::vector<int> normalize_axes(const Integers& axes, int rank);
/// `first`, and so on up to but not including `end`.
Integers axes_between(int64_t first, int64_t end);
/// The size that both must have. Where that is not yet known, the graph comes to require it.
Sym same_size(graph::Graph& graph, const Sym& a, const Sym& b, std::string_view what);
/// An op cannot be built without the value of `size`.
struct Unfixed : UnsupportedError {
  explicit Unfixed(Sym needed)
      : UnsupportedError(format("expected a fixed size, not {}", needed)), size(std::move(needed)) {}
  Sym size;
};
/// A size that must not be dynamic.
int64_t fixed(const Sym& size);
Shape broadcast_shapes(graph::Graph& graph, const Shape& a, const Shape& b);

// elementwise.cpp

/// A scalar of the dtype of `model`.
Value like(Value model, double number);
/// A size as a scalar. It passes through 32 bits unless `dtype` is int64.
Value scalar(graph::Graph& graph, const Sym& size, DType dtype = DType::I32);
Value cast(Value x, DType to);
/// `x` in the dtype that sums are kept in, and a result back in the dtype that it was widened from.
Value widen(Value x);
Value narrow(Value x, DType to);
/// Applies `fn` to inputs of one dtype, which it must be defined for.
Value apply(Fn fn, Values inputs);
Value where(Value condition, Value a, Value b);

#define TREADLE_OPERATOR(symbol, fn)                                              \
  inline Value operator symbol(Value a, Value b) { return apply(fn, {a, b}); }    \
  inline Value operator symbol(Value a, double b) { return a symbol like(a, b); } \
  inline Value operator symbol(double a, Value b) { return like(b, a) symbol b; }
TREADLE_OPERATOR(+, Fn::Add)
TREADLE_OPERATOR(-, Fn::Sub)
TREADLE_OPERATOR(*, Fn::Mul)
TREADLE_OPERATOR(/, Fn::Div)
TREADLE_OPERATOR(&, Fn::And)
TREADLE_OPERATOR(|, Fn::Or)
#undef TREADLE_OPERATOR

inline Value operator-(Value x) { return apply(Fn::Neg, {x}); }
inline Value operator~(Value x) { return apply(Fn::Not, {x}); }
inline Value abs(Value x) { return apply(Fn::Abs, {x}); }
inline Value floor(Value x) { return apply(Fn::Floor, {x}); }
inline Value sqrt(Value x) { return apply(Fn::Sqrt, {x}); }
inline Value exp(Value x) { return apply(Fn::Exp, {x}); }
inline Value log(Value x) { return apply(Fn::Log, {x}); }
inline Value log1p(Value x) { return apply(Fn::Log1p, {x}); }
inline Value tanh(Value x) { return apply(Fn::Tanh, {x}); }
inline Value is_nan(Value x) { return apply(Fn::IsNan, {x}); }
inline Value minimum(Value a, Value b) { return apply(Fn::Min, {a, b}); }
inline Value maximum(Value a, Value b) { return apply(Fn::Max, {a, b}); }
inline Value equal(Value a, Value b) { return apply(Fn::Eq, {a, b}); }
inline Value equal(Value a, double b) { return equal(a, like(a, b)); }
inline Value where(Value condition, Value a, double b) { return where(condition, a, like(a, b)); }
inline Value where(Value condition, double a, Value b) { return where(condition, like(b, a), b); }

Value less(Value a, Value b);
inline Value less(Value a, double b) { return less(a, like(a, b)); }
inline Value less(double a, Value b) { return less(like(b, a), b); }
/// Either bound may be absent.
Value clip(Value x, Value low, Value high);
Value pow(Value x, Value exponent);
/// The remainder, with the divisor's sign.
Value modulo(Value a, Value b);
Value sign(Value x);
Value is_inf(Value x, bool negative = true, bool positive = true);
Value relu(Value x);
Value leaky_relu(Value x, Value slope);
Value elu(Value x, double alpha);
Value sigmoid(Value x);
Value hard_sigmoid(Value x, double alpha, double beta);
Value softplus(Value x);
Value gelu(Value x, bool with_tanh);

// movement.cpp

/// One extent may be -1, which stands for the rest.
Value reshape(Value x, Shape shape);
Value transpose(Value x, const Integers& axes);
Value swap_last_axes(Value x);
/// Moves axis `from` to position `to`.
Value move_axis(Value x, int from, int to);
Value squeeze(Value x, const Integers& axes);
Value unsqueeze(Value x, const Integers& axes);
Value expand(Value x, const Shape& shape);
Value tile(Value x, const Shape& repeats);
/// As Python slices, except that going backwards from before the first element starts at that element.
Value slice(Value x, int64_t axis, const Sym& start, const Sym& end, int64_t step);
Values split(Value x, int64_t axis, const Shape& sizes);
Value concat(const Values& inputs, int64_t axis);
enum class Padding : std::uint8_t { Constant, Edge, Reflect, Wrap };
/// A negative amount crops.
Value pad(Value x, const Shape& before, const Shape& after, Padding mode, Value fill);
/// Each element is its own position along `axis`.
Value places(graph::Graph& graph, const Shape& shape, int axis, DType dtype = DType::I64);
inline Value places(Value x, int axis) { return places(*x->graph, x->shape, axis); }
Value range(Value start, const Sym& count, Value step);
/// `count` floats, from `start` to exactly `end`.
Value evenly_spaced(Value start, Value end, const Sym& count);
/// A constant of floats that the host has worked out.
Value table_of(graph::Graph& graph, DType dtype, const Shape& shape, std::span<const double> values);
/// Zeroes what lies below (`upper`) or above the diagonal that is `offset` to the right of the main one.
Value triangle(Value x, const Sym& offset, bool upper);

// indexing.cpp

Value take(Value x, Value indices, int64_t axis);
Value gather_elements(Value x, Value indices, int64_t axis);
Value gather_nd(Value x, Value indices, int64_t batch_axes);
/// With a `reduction`, updates combine with what is there, in no fixed order.
Value scatter_elements(Value x, Value indices, Value updates, int64_t axis,
                       std::optional<Reduction> reduction = {});
Value scatter_nd(Value x, Value indices, Value updates, std::optional<Reduction> reduction = {});
/// NumPy's indexing by arrays: one for each leading axis, or no value for a whole axis.
Value pick(Value x, const Values& indices);
Value put(Value x, const Values& indices, Value updates, std::optional<Reduction> reduction = {});

// sorting.cpp

/// Signed integers in the order of `x`, with NaN last and both zeros equal.
Value ordered_keys(Value x);
/// Stable, with NaN above all else.
Value arg_sort(Value x, int64_t axis, bool descending);
/// The first `count` positions that `arg_sort` would give.
Value arg_top(Value x, int64_t axis, const Sym& count, bool largest);
/// Where each value would go, as I32, in the one sorted row or in that at its own leading coordinates.
Value search_sorted(Value sorted, Value values, bool after_equals);

// selection.cpp. A front end waits for `count_true`, to learn the `count` that the others take.

/// As a vector of one I32.
Value count_true(Value flags);
/// The row-major positions, as I32, of the first `count` true elements; and -1 where there are too few.
Value true_places(Value flags, const Sym& count);
/// A row of I64 coordinates for each row-major position.
Value coordinates_at(Value flat, const Shape& shape);

/// The slices along an axis in a stable order, and whether each starts a run of equal ones. NaN equals
/// nothing.
struct Runs {
  Value order;
  Value starts;
};
/// The order is that of a dictionary if `sort`, and else the given one.
Runs runs_of(Value x, int axis, bool sort);
/// All are I64.
struct Distinct {
  Value firsts;   ///< The first slice of each run.
  Value inverse;  ///< The run of each slice.
  Value counts;   ///< The length of each run.
};
Distinct describe_runs(const Runs& runs, const Sym& count);

// sparse.cpp

/// The coordinates and the value of each entry.
struct SparseMatrix {
  Value rows;
  Value columns;
  Value values;
  Sym height;
  bool compressed;  ///< `rows` has where each row's entries start, and then where the last ends.
};
Value sparse_matmul(const SparseMatrix& a, Value b);
/// The listed entries of a bᵀ.
Value sampled_matmul(Value rows, Value columns, Value a, Value b);

// grouped_products.cpp

/// Multiplies each row of `x` by the transpose of that matrix of `weights` which `groups` names for it.
Value routed_matmul(Value x, Value weights, Value groups);
/// A product for each group. An operand is a list of matrices, or one matrix that is cut where each group
/// `ends`: along the summed axis if both are, and else along its other axis. What lies past the last end
/// counts as zero.
Value grouped_matmul(Value a, Value b, Value ends);

// random.cpp. The key is an I64, and the same key gives the same numbers.

Value random_integers(Value key, const Shape& shape);
/// In [0, 1), on a grid that `dtype` holds exactly. This and the next give `computed_as(dtype)`.
Value random_uniform(Value key, const Shape& shape, DType dtype);
Value random_normal(Value key, const Shape& shape, DType dtype);

// resample.cpp

struct Resampling {
  enum class Filter : std::uint8_t { Nearest, NearestCentre, Linear, Cubic };
  Filter filter;
  Sym from;
  Sym to;
  double scale = 0;  ///< If positive, it stands for `to / from`.
  bool align_corners = false;
  bool antialias = false;
};
/// Keys's cubic, with its slope at a distance of 1.
Value cubic(Value d, double slope);
/// Which elements along `axis` each result sums. Both tables are [results, taps]; one tap needs no weights.
struct AxisTaps {
  int axis;
  Value indices;
  Value weights{};
};
AxisTaps taps_for(Value x, int axis, const Resampling& how);
/// Weights make the result F32 or F64.
Value resample(Value x, const std::vector<AxisTaps>& axes);
/// The same over the last axes of `x`.
Value resample(Value x, const std::vector<Resampling>& how);
/// Each element `factor` times over.
Value repeat_each(Value x, int axis, int64_t factor);
Value resample_gradient(Value gradient, int axis, const Resampling& how);

// fourier.cpp

/// With no imaginary part, it is real.
struct Complex {
  Value real;
  Value imaginary;

  /// `move` of the real part, and then of any other.
  Complex moved(const std::function<Value(Value)>& move) const {
    return {move(real), imaginary ? move(imaginary) : Value()};
  }
};
/// The product that `multiply` is of real numbers. Only `a` may be real.
Complex times(const Complex& a, const Complex& b, Value (*multiply)(Value, Value));
/// The discrete Fourier transform along an axis, of F32 or F64. The inverse is not scaled.
Complex fourier(const Complex& x, int axis, bool inverse);

// reductions.cpp. Reduced axes stay, with extent 1.

Value reduce(Reduction reduction, Value x, const Integers& axes);
/// The reduction of the elements up to each one.
Value scan(Reduction reduction, Value x, int64_t axis);
/// How many elements lie along `axes`, in the dtype that `x` is summed in.
Value count_along(Value x, const Integers& axes);
Value mean(Value x, const Integers& axes);
Value log_sum_exp(Value x, const Integers& axes);
Value softmax(Value x, const Integers& axes);
Value log_softmax(Value x, const Integers& axes);
/// It keeps the digits of a result near zero, for one more sum.
Value exact_log_softmax(Value x, const Integers& axes);

struct Normalized {
  Value result;
  Value mean;
  Value inverse_deviation;
};
/// Divides by the deviation, after subtracting the mean if `centre`. The scale and the bias may be absent.
Normalized normalize(Value x, const Integers& axes, double epsilon, bool centre, Value scale, Value bias);
/// The statistics and parameters have one element for each channel, which is axis 1.
Value batch_norm(Value x, Value scale, Value bias, Value mean, Value variance, double epsilon);
/// A vector with an element for each channel, shaped to broadcast against `x`.
Value per_channel(Value vector, Value x);

// matmul.cpp, einsum.cpp, attention.cpp, convolution.cpp and pooling.cpp

Value matmul(Value a, Value b);
/// Multiplies the inputs from the left.
Value einsum(std::string equation, const Values& inputs);

struct AttentionOptions {
  double scale;
  double softcap = 0;   ///< If positive, logits pass through a tanh that is bounded by this.
  Value mask{};         ///< True where a query may see a key, or else added to the logits.
  bool causal = false;  ///< Query i sees the keys up to i.
  double dropout = 0;   ///< The chance that a weight is dropped, as drawn from `key`.
  Value key{};
  Sym earlier_keys = 0;  ///< If `causal`, how many more keys each query sees.
  Value seen{};          ///< A further Bool mask, which leaves each query some key.
};

/// [batch, length, heads * width] as [batch, heads, length, width], and back. One with four axes is left as
/// it is.
Value split_heads(Value x, const Sym& heads);
Value join_heads(Value x);
/// Keys or values, repeated for the heads of the queries that share them.
Value for_each_head(Value x, Value queries);
/// Each input is [batch, heads, length, width]. Adjacent heads of the queries may share keys and values.
/// A query from which the mask hides every key gives zeros.
Value attention(Value queries, Value keys, Value values, const AttentionOptions& options);
/// What attention takes the softmax of.
Value attention_logits(Value queries, Value keys, const AttentionOptions& options);
/// Those of the queries, keys, values and logits, with no soft cap. `result` is what attention gave.
Values attention_gradients(Value gradient, Value queries, Value keys, Value values, Value result,
                           AttentionOptions options);

/// A window that slides over the axes after the first two. Each member has an entry for each of them.
struct Window {
  Integers size;
  Integers stride;
  Integers dilation;
  Shape pad_before;
  Shape pad_after;
  bool ceil_mode = false;
  /// The result will be stored channel by channel. It affects speed alone.
  bool planar = false;
};
Value conv(Value x, Value weights, Value bias, const Window& window, int64_t groups);
/// The gradient of `conv` for an input whose spatial sizes are `space`.
Value conv_transpose(Value x, Value weights, Value bias, const Window& window, int64_t groups,
                     const Shape& space);
Value conv_weight_gradient(Value gradient, Value x, const Window& window, int64_t groups);

struct Maxima {
  Value values;
  Value positions;  ///< In the flattened spatial axes.
};
Maxima max_pool(Value x, const Window& window);
Value max_pool_gradient(Value gradient, Value positions, const Window& window, const Shape& space);
/// A positive `divisor` stands for the count of each window.
Value average_pool(Value x, const Window& window, bool count_padding, int64_t divisor = 0);
Value average_pool_gradient(Value gradient, const Window& window, const Shape& space, bool count_padding,
                            int64_t divisor);
/// These cut the last axes evenly into `space` windows, which may overlap.
Maxima adaptive_max_pool(Value x, const Shape& space);
Value adaptive_average_pool(Value x, const Shape& space);
Value adaptive_average_pool_gradient(Value gradient, const Shape& input_space);

}  // namespace treadle::ops
