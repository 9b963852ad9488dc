#include "frontends/aten/call.hpp"

#include <algorithm>

#include "graph/fold.hpp"

namespace treadle::aten {
namespace {

DType promote(DType a, DType b) {
  const auto [low, high] = std::minmax(a, b);
  if (low == DType::F16 && high == DType::BF16) return DType::F32;
  return low == DType::I8 && high == DType::U8 ? DType::I16 : high;
}

int category(DType dtype) { return is_float(dtype) ? 2 : dtype == DType::Bool ? 0 : 1; }

}  // namespace

const Argument& Call::argument(Key key) const {
  static const Argument kNone;
  const auto found = key.position >= 0
                         ? arguments_.begin() + std::min<int64_t>(key.position, std::ssize(arguments_))
                         : std::ranges::find(arguments_, key.name, &Arguments::value_type::first);
  return found == arguments_.end() ? kNone : found->second;
}

bool Call::is_complex() const {
  return std::ranges::any_of(arguments_, &Argument::is_complex, &Arguments::value_type::second) ||
         (has("dtype") && aten::is_complex(integer("dtype")));
}

Call Call::with(const std::function<Argument(const std::string&, const Argument&)>& change) const {
  Call changed = *this;
  for (auto& [name, given] : changed.arguments_) given = change(name, given);
  return changed;
}

Value Call::operator[](Key key) const { return as(key, promoted({key})); }

Value Call::convert(const Argument& argument, DType dtype) const {
  if (argument.tag == Tag::Tensor) return ops::cast(argument.tensor, dtype);
  if (argument.tag == Tag::Integer) return scalar(argument.integer, dtype);
  check(argument.tag == Tag::Number, "a tensor or a number is missing");
  return argument.input ? imported_.argument(argument.input, dtype)
                        : graph::full(graph, {}, to_scalar(argument.number, dtype));
}

Values Call::tensors(Key key) const {
  Values values;
  for (const Argument& item : argument(key).items)
    values.push_back(item.tag == Tag::None ? Value() : convert(item, promoted({&item, 1})));
  return values;
}

Sym Call::size(Key key) const {
  const Argument& given = argument(key);
  return given.tag == Tag::Integer ? given.integer : Sym(static_cast<int64_t>(real(key)));
}

Shape Call::sizes(Key key) const {
  const Argument& given = argument(key);
  if (given.tag != Tag::List) return has(key) ? Shape{size(key)} : Shape{};
  Shape values;
  for (const Argument& item : given.items)
    values.push_back(item.tag == Tag::Integer ? item.integer : to_scalar(item.number, DType::I64).as_int());
  return values;
}

Integers Call::integers(Key key) const {
  Integers values;
  for (const Sym& value : sizes(key)) values.push_back(ops::fixed(value));
  return values;
}

double Call::real(Key key) const {
  const Argument& given = argument(key);
  if (given.tag == Tag::Integer) return static_cast<double>(ops::fixed(given.integer));
  check<UnsupportedError>(given.tag == Tag::Number, "argument {} must be a number", key.name);
  if (given.input) imported_.fixed_numbers.insert(*given.input);
  return to_scalar(given.input ? numbers_[*given.input] : given.number, DType::F64).as_float();
}

bool Call::is(Key key, double value) const {
  const Argument& given = argument(key);
  const bool known =
      given.tag == Tag::Integer ? given.integer.is_constant() : given.tag == Tag::Number && !given.input;
  return known && real(key) == value;
}

Integers Call::reduced_axes() const {
  const int rank = (*this)[0]->rank();
  const Integers given = integers("dim");
  ops::normalize_axes(given, std::max(rank, 1));
  return given.empty() || rank == 0 ? ops::axes_between(0, rank) : given;
}

DType Call::dtype(DType otherwise) const {
  const Key key = has("dtype") ? "dtype" : "out_type";
  if (!has(key)) return otherwise;
  return supported_dtype(integer(key) - (aten::is_complex(integer(key)) ? kToComplex : 0));
}

DType Call::promoted(std::span<const Argument> arguments) const {
  // Python's numbers, then tensors with no axes, then the rest. A lower rank counts only by its category.
  std::array<std::optional<DType>, 3> ranks;
  for (const Argument& x : arguments) {
    if (x.tag == Tag::None) continue;
    const DType plain = x.tag == Tag::Integer
                            ? DType::I64
                            : std::array{DType::Bool, DType::I64, default_float()}[x.number.index()];
    const DType own = x.tensor ? x.tensor->dtype : x.dtype.value_or(plain);
    std::optional<DType>& rank = ranks[x.tensor ? 1 + std::min(x.tensor->rank(), 1) : x.dtype ? 1 : 0];
    rank = promote(rank.value_or(own), own);
  }
  std::optional<DType> result;
  for (const std::optional<DType> rank : ranks) {
    if (rank && (!result || category(*rank) >= category(*result))) result = rank;
  }
  check(result.has_value(), "a tensor is missing");
  return *result;
}

DType Call::promoted(std::initializer_list<Key> keys) const {
  std::vector<Argument> chosen;
  for (const Key key : keys) chosen.push_back(argument(key));
  return promoted(chosen);
}

Value Call::random_key() const {
  using ops::operator+;
  constexpr int64_t kStep = 0x61c8864680b583eb;
  const Value seed = imported_.argument(std::nullopt, DType::I64);
  const std::uint64_t step = std::uint64_t{kStep} * imported_.random_draws++;
  return step == 0 ? seed
                   : seed + graph::full(graph, {}, Scalar::of_int(DType::I64, static_cast<int64_t>(step)));
}

void Call::follow(const Argument& tensor) {
  if (tensor.placement) order = tensor.placement->order;
}

Value Call::assign(const Argument& target, Value value) const {
  check(target.placement && std::ranges::contains(imported_.writable, target.placement->memory),
        "the tensor to be written is not on the device");
  const Value old = target.tensor;
  check(category(value->dtype) <= category(old->dtype),
        "result type {} can't be cast to the desired output type {}", value->dtype, old->dtype);
  const Shape shape = ops::broadcast_shapes(graph, old->shape, value->shape);
  check(shape.size() == old->shape.size(), "output with shape {} doesn't match the broadcast shape {}",
        shape_text(old->shape), shape_text(shape));
  for (int axis = 0; axis < old->rank(); ++axis)
    ops::same_size(graph, old->shape[axis], shape[axis], "the sizes of the output and the result");
  // Another write may come between, and change an input before it is copied.
  const bool exposed = imported_.writable.size() > 1 && value->kind == graph::Kind::Input;
  target.placement->write(
      graph::broadcast(ops::narrow(exposed ? graph::packed(value) : value, old->dtype), old->shape));
  return target.placement->read();
}

}  // namespace treadle::aten
