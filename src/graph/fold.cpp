#include "graph/fold.hpp"

#include <algorithm>
#include <cstring>

#include "base/check.hpp"
#include "graph/primitives.hpp"

namespace treadle::graph {
namespace {

/// `count` adjacent elements of a result, from elements of an input that are `stride` apart.
/// Input -1 is the fill of a view.
struct Run {
  int64_t target;
  int input;
  int64_t source;
  int64_t count = 1;
  int64_t stride = 1;
};
using RunVisitor = std::function<void(const Run&)>;

int64_t count_of(const Operation& operation) { return product(operation.shape).constant(); }

bool uses_sizes(const std::vector<Sym>& expressions) {
  bool found = false;
  for (const Sym& expression : expressions) {
    substitute(expression, [&](const Atom& atom) {
      found = found || atom.kind == Atom::Kind::Size;
      return std::nullopt;
    });
  }
  return found;
}

bool is_known(Value x, Kind stored_as) {
  if (!is_static(x->shape)) return false;
  if (x->kind != Kind::View) return x->kind == stored_as;
  return is_known(x->inputs[0], stored_as) && !uses_sizes(x->index) && !uses_sizes(x->conditions);
}

void view_runs(const Operation& view, const RunVisitor& visit) {
  const Sym position = flatten(view.index, view.inputs[0]->shape);
  const std::vector<int64_t> shape = constants_of(view.shape);
  const Sym last = shape.empty() ? 0 : axes_of(view.shape).back();
  const auto stride = stride_along(position, last);
  const bool whole_rows = last != 0 && stride && std::ranges::none_of(view.conditions, [&](const Sym& c) {
                            return depends_on(c, last);
                          });
  const int64_t run = whole_rows ? shape.back() : 1;
  std::vector<int64_t> at(shape.size());
  for (int64_t target = 0, count = count_of(view); target < count; target += run) {
    const bool inside =
        std::ranges::all_of(view.conditions, [&](const Sym& c) { return evaluate_at(c, at) >= 0; });
    visit({target, inside ? 0 : -1, evaluate_at(position, at), run, whole_rows ? stride->constant() : 1});
    for (auto axis = std::ssize(shape) - (whole_rows ? 2 : 1); axis >= 0 && ++at[axis] == shape[axis]; --axis)
      at[axis] = 0;
  }
}

void concat_runs(const Operation& concat, const RunVisitor& visit) {
  const int64_t outer = product(std::span(concat.shape).first(concat.axes[0])).constant();
  int64_t target = 0;
  for (int64_t line = 0; line < outer; ++line) {
    for (int input = 0; input < std::ssize(concat.inputs); ++input) {
      const int64_t length = count_of(*concat.inputs[input]) / outer;
      visit({target, input, line * length, length});
      target += length;
    }
  }
}

void gather_runs(const Operation& gather, const RunVisitor& visit) {
  const Shape& source = gather.inputs[0]->shape;
  std::vector<std::vector<Sym>> indices;
  for (const Value index : std::span(gather.inputs).subspan(1)) indices.push_back(symbols_of(index).value());
  for (int64_t target = 0; target < count_of(gather); ++target) {
    Coordinates at = substitute(gather.index, unflatten(target, gather.shape));
    for (std::size_t i = 0; i < indices.size(); ++i) {
      const int64_t index = indices[i][target].constant();
      const int64_t extent = source[gather.axes[i]].constant();
      check<IndexError>(index >= -extent && index < extent,
                        "index {} is out of range for an axis of length {}", index, extent);
      at[gather.axes[i]] = index < 0 ? index + extent : index;
    }
    visit({target, 0, flatten(at, source).constant()});
  }
}

void for_each_run(const Operation& operation, const RunVisitor& visit) {
  if (operation.kind == Kind::View) return view_runs(operation, visit);
  return operation.kind == Kind::Concat ? concat_runs(operation, visit) : gather_runs(operation, visit);
}

template <std::size_t Size>
void copy_strided(std::byte* to, const std::byte* from, const Run& run) {
  for (int64_t i = 0; i < run.count; ++i)
    std::memcpy(to + i * Size, from + i * run.stride * int64_t{Size}, Size);
}

Bytes move_bytes(const Operation& operation) {
  const int size = size_of(operation.dtype);
  const Bytes result = Bytes::allocate(count_of(operation) * size);
  Values inputs = operation.inputs;
  std::ranges::transform(inputs, inputs.begin(), materialize);
  for_each_run(operation, [&](const Run& run) {
    std::byte* to = result.data() + run.target * size;
    for (int64_t i = 0; run.input < 0 && i < run.count; ++i) operation.fill.store(to + i * size);
    if (run.input < 0) return;
    const std::byte* from = inputs[run.input]->data.data() + run.source * size;
    if (run.stride == 1) return void(std::memcpy(to, from, run.count * size));
    (size == 1   ? copy_strided<1>
     : size == 2 ? copy_strided<2>
     : size == 4 ? copy_strided<4>
                 : copy_strided<8>)(to, from, run);
  });
  return result;
}

Bytes map_bytes(const Operation& map) {
  const Bytes result = Bytes::allocate(count_of(map) * size_of(map.dtype));
  Values inputs = map.inputs;
  std::ranges::transform(inputs, inputs.begin(), materialize);
  std::vector<Scalar> arguments(inputs.size());
  for (int64_t i = 0, count = count_of(map); i < count; ++i) {
    std::ranges::transform(inputs, arguments.begin(), [&](Value x) {
      return Scalar::load(x->dtype, x->data.data() + i * size_of(x->dtype));
    });
    evaluate(map.fn, map.dtype, arguments).store(result.data() + i * size_of(map.dtype));
  }
  return result;
}

/// Truth values are 0 and 1, so comparisons and choices are arithmetic too.
std::optional<Sym> map_symbols(const Operation& map, const std::vector<Sym>& args) {
  const Sym& x = args.front();
  const Sym& y = args.back();
  const auto positive = [](const Sym& value) { return min(max(value, 0), 1); };
  const bool logical = map.dtype == DType::Bool;
  // A length less a window is negative only for inputs that are too short, which get a plan of their own.
  const auto rounds_down = [&] {
    if (!proves_less(0, y) || (!proves_nonnegative(x) && estimate(x, int64_t{1} << 14) <= 0)) return false;
    map.inputs[0]->graph->require(x);
    return true;
  };
  switch (map.fn) {
    case Fn::Add: return x + y;
    case Fn::Sub: return x - y;
    case Fn::Mul: return x * y;
    case Fn::Div: return rounds_down() ? std::optional(x / y) : std::nullopt;
    case Fn::Rem: return rounds_down() ? std::optional(x % y) : std::nullopt;
    case Fn::Neg: return -x;
    case Fn::Abs: return max(x, -x);
    case Fn::Min: return min(x, y);
    case Fn::Max: return max(x, y);
    case Fn::Eq: return 1 - positive(max(x - y, y - x));
    case Fn::Lt: return positive(y - x);
    case Fn::Le: return 1 - positive(x - y);
    case Fn::And: return logical ? std::optional(min(x, y)) : std::nullopt;
    case Fn::Or: return logical ? std::optional(max(x, y)) : std::nullopt;
    case Fn::Not: return logical ? std::optional(1 - x) : std::nullopt;
    case Fn::Select: return x * args[1] + (1 - x) * y;
    case Fn::Cast: return logical ? positive(max(x, -x)) : x;
    default: return std::nullopt;
  }
}

std::optional<std::vector<Sym>> fold_symbols(const Operation& operation) {
  if (is_float(operation.dtype) || is_short(operation.dtype) || count_of(operation) > kSmallTensor)
    return std::nullopt;
  std::vector<std::vector<Sym>> inputs;
  for (const Value x : operation.inputs) {
    auto elements = symbols_of(x);
    if (!elements || (operation.kind == Kind::Gather && !inputs.empty() && !is_static(*elements)))
      return std::nullopt;
    inputs.push_back(std::move(*elements));
  }
  std::vector<Sym> result(count_of(operation));
  if (operation.kind != Kind::Map) {
    for_each_run(operation, [&](const Run& run) {
      for (int64_t i = 0; i < run.count; ++i) {
        result[run.target + i] =
            run.input < 0 ? operation.fill.as_int() : inputs[run.input][run.source + i * run.stride];
      }
    });
    return result;
  }
  for (std::size_t i = 0; i < result.size(); ++i) {
    std::vector<Sym> args(inputs.size());
    std::ranges::transform(inputs, args.begin(), [&](const auto& elements) { return elements[i]; });
    const auto element = map_symbols(operation, args);
    if (!element) return std::nullopt;
    result[i] = *element;
  }
  return result;
}

/// Kernels compute sizes in 32 bits, so larger constants stay in tensors, where they are exact.
bool fits_kernels(const Sym& value) {
  const auto small = [](int64_t number) { return number > -(int64_t{1} << 24) && number < int64_t{1} << 24; };
  return value.is_constant() ||
         (small(value.constant()) && std::ranges::all_of(value.terms(), small, &Term::coefficient));
}

}  // namespace

bool is_constant(Value x) { return is_known(x, Kind::Constant); }

Value materialize(Value x) {
  return x->kind == Kind::Constant ? x : constant(*x->graph, x->dtype, x->shape, move_bytes(*x));
}

std::optional<Scalar> uniform_value(Value x) {
  if (x->kind == Kind::View && x->conditions.empty()) x = x->inputs[0];
  if (x->kind != Kind::Constant || x->count() != 1) return std::nullopt;
  return Scalar::load(x->dtype, x->data.data());
}

std::optional<std::vector<Sym>> symbols_of(Value x) {
  if (x->kind == Kind::Symbols) return x->index;
  if (is_float(x->dtype) || !is_static(x->shape) || count_of(*x) > kSmallTensor) return std::nullopt;
  if (is_known(x, Kind::Symbols)) return fold_symbols(*x);
  if (!is_constant(x)) return std::nullopt;
  const Bytes data = materialize(x)->data;
  std::vector<Sym> values;
  for (std::size_t at = 0; at < data.size(); at += size_of(x->dtype)) {
    values.emplace_back(Scalar::load(x->dtype, data.data() + at).as_int());
  }
  return values;
}

Value fold(const Operation& operation) {
  const Kind kind = operation.kind;
  if ((kind != Kind::Map && kind != Kind::Concat && kind != Kind::Gather) || !is_static(operation.shape))
    return {};
  if (kind == Kind::Map && operation.fn == Fn::Random) return {};
  Graph& graph = *operation.inputs[0]->graph;
  if (!std::ranges::all_of(operation.inputs, is_constant)) {
    const auto values = fold_symbols(operation);
    if (!values || !std::ranges::all_of(*values, fits_kernels)) return {};
    return symbols(graph, operation.dtype, operation.shape, *values);
  }
  int64_t budget = kSmallTensor;
  for (const Value x : operation.inputs) {
    if (kind != Kind::Gather) budget += count_of(x->kind == Kind::View ? *x->inputs[0] : *x);
  }
  if (count_of(operation) > (kind == Kind::Gather ? kSmallTensor : budget)) return {};
  const Bytes data = kind == Kind::Map ? map_bytes(operation) : move_bytes(operation);
  const int size = size_of(operation.dtype);
  if (std::memcmp(data.data(), data.data() + size, data.size() - size) == 0) {
    return full(graph, operation.shape, Scalar::load(operation.dtype, data.data()));
  }
  return constant(graph, operation.dtype, operation.shape, data);
}

}  // namespace treadle::graph
