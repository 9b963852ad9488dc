#include "schedule/evaluator.hpp"

#include <algorithm>

#include "base/check.hpp"

namespace treadle::schedule {
namespace {

using graph::Kind;
using kernel::Value;
using kernel::Values;
using plan::Fault;

bool varies(const Sym& value) { return depends_on(value, lane(2)); }

/// The index of the one aligned access that covers a run at `position`.
std::optional<Sym> vector_index(const Sym& position, int lanes) {
  const Sym start = position - lane(lanes);
  return !varies(start) && proves_multiple(start, lanes) ? std::optional(start / lanes) : std::nullopt;
}

Sym in_half(const Sym& value, int lanes, int half) {
  return substitute(value, [&](const Atom& atom) {
    const bool is_lane = atom.kind == Atom::Kind::Index && atom.id == lane(2).atom()->id;
    return is_lane ? std::optional(lane(lanes / 2) + int64_t{half} * lanes / 2) : std::nullopt;
  });
}

}  // namespace

Evaluator::Evaluator(const Group& group, kernel::Builder& b)
    : group_(group),
      b_(b),
      status_(b.add_buffer({kernel::Access::Write, int64_t{4} * plan::kFaultKinds, group.status_operand()})) {
  if (group.can_fault()) faults_ = variables(Values(plan::kFaultKinds, b.boolean(false)));
  for (int i = 0; i < std::ssize(group.operands); ++i) {
    buffers_[group.operands[i]] = b.add_buffer({kernel::Access::Read, group.operands[i]->bytes(), i});
  }
  int operand = group.result_operand();
  for (const graph::Value result : group.results()) {
    results_[result] = b.add_buffer({kernel::Access::Write, result->bytes(), operand++});
    if (result->overwrites()) buffers_[result->inputs[0]] = results_[result];
  }
}

Values Evaluator::read(graph::Value node, const Run& run, std::optional<Scalar> fill) {
  known_.clear();
  return guarded(node, run, fill.value_or(Scalar::of_int(node->dtype, 0)), {run.lanes, 0, b_.boolean(true)});
}

void Evaluator::write(const Run& whole, const Shape& shape) {
  const Step step = [&](const Run& run, const Part& part) {
    const auto exists = holds(run);
    if (!exists) return in_halves(run, part, step);
    known_.clear();
    if (exists->is(0)) return Values();
    for (const graph::Value result : group_.results()) {
      const graph::Value node = result == group_.result ? group_.body : result;
      if (node->shape != shape) continue;
      const Values values = evaluate(node, run.at, {part.lanes, part.first, *exists});
      b_.when(*exists, [&] {
        store(result, node != result && result->inverse ? substitute(*result->inverse, run.at) : run.at,
              values);
      });
    }
    return Values();
  };
  step(whole, {whole.lanes, 0, b_.boolean(true)});
}

graph::Values Evaluator::written_with(graph::Value result) const {
  return group_.siblings.empty() ? group_.results() : graph::Values{result};
}

void Evaluator::write(graph::Value result, const Run& run) {
  for (const graph::Value x : written_with(result)) {
    const graph::Value body = x == result ? body_of(x) : x;
    store(x, body != x && x->inverse ? substitute(*x->inverse, run.at) : run.at, read(body, run));
  }
}

void Evaluator::rehearse(graph::Value result, const Run& run) {
  const auto faults = std::exchange(faults_, {});
  for (const graph::Value x : written_with(result)) read(x == result ? body_of(x) : x, run);
  for (std::size_t i = 2; result->kind == Kind::Assign && i < result->inputs.size(); ++i)
    read(result->inputs[i], run);
  faults_ = faults;
}

void Evaluator::store(graph::Value result, const Coordinates& at, const Values& values) {
  const Step step = [&](const Run& run, const Part& part) {
    const auto index = vector_index(run.at[0], run.lanes);
    if (!index) return in_halves(run, part, step);
    const auto first = values.begin() + part.first;
    b_.store(results_.at(result), result->dtype, b_.index(*index), {first, first + run.lanes});
    return Values();
  };
  const auto lanes = static_cast<int>(values.size());
  if (result->kind != Kind::Assign) return void(step({{flatten(at, result->shape)}, lanes}, {lanes, 0, {}}));
  const Step assign = [&](const Run& run, const Part& part) {
    Values indices;
    for (const graph::Value input : std::span(result->inputs).subspan(2)) {
      const Values each = read(input, run);
      if (std::ranges::count(each, each[0].id, &Value::id) != run.lanes) return in_halves(run, part, assign);
      indices.push_back(each[0]);
    }
    const auto target = locate(result, run.at, indices, b_.boolean(true));
    b_.when(target.second, [&] { step({{flatten(target.first, result->shape)}, run.lanes}, part); });
    return Values();
  };
  assign({at, lanes}, {lanes, 0, {}});
}

Values Evaluator::in_halves(const Run& run, const Part& part, const Step& step) {
  ensure(run.lanes > 1, "a single element needs no splitting");
  Values values;
  for (int half = 0; half < 2; ++half) {
    Run smaller{run.at, run.lanes / 2, run.conditions};
    for (Sym& value : smaller.at) value = in_half(value, run.lanes, half);
    for (Sym& value : smaller.conditions) value = in_half(value, run.lanes, half);
    const Values some = step(smaller, {smaller.lanes, part.first + half * smaller.lanes, part.active});
    values.insert(values.end(), some.begin(), some.end());
  }
  return values;
}

/// Whether the run exists, unless that differs between its lanes.
std::optional<Value> Evaluator::holds(const Run& run) {
  Value all = b_.boolean(true);
  for (const Sym& condition : run.conditions) {
    if (proves_nonnegative(condition)) continue;
    const Sym same = varies(condition) ? condition / run.lanes : condition;
    if (varies(same)) return std::nullopt;
    all = all & b_.nonnegative(same);
  }
  return all;
}

void Evaluator::fault(Fault kind, Value condition) {
  if (faults_.empty() || condition.is(0)) return;
  const kernel::Variable& seen = faults_[static_cast<int>(kind)];
  seen.set(seen.get() | condition);
}

kernel::Kernel Evaluator::finish() {
  for (int kind = 0; kind < std::ssize(faults_); ++kind) {
    b_.when(faults_[kind].get(),
            [&] { b_.store(status_, DType::U32, b_.u32(kind), {b_.parameter(Sym::size(kStepNumber))}); });
  }
  return b_.finish();
}

Values Evaluator::guarded(graph::Value node, const Run& run, const Scalar& fill, const Part& part) {
  const auto exists = holds(run);
  if (!exists)
    return in_halves(run, part,
                     [&](const Run& half, const Part& its) { return guarded(node, half, fill, its); });
  if (exists->is(0)) return {static_cast<std::size_t>(run.lanes), constant(fill)};
  Values values = evaluate(node, run.at, {run.lanes, part.first, part.active & *exists});

  // A load gives zero where it is not active, and so does a chain of views that end in one.
  graph::Value source = node;
  while (!buffers_.contains(source) && source->kind == Kind::View && source->fill.is(0))
    source = source->inputs[0];
  if (fill.is(0) && buffers_.contains(source)) return values;
  for (Value& value : values) value = select(*exists, value, constant(fill));
  return values;
}

Values Evaluator::evaluate(graph::Value node, const Coordinates& at, const Part& part) {
  const auto key = std::tuple(node, at, part.lanes, part.first, part.active.id);
  if (const auto found = known_.find(key); found != known_.end()) return found->second;
  Values values = compute(node, at, part);
  values.resize(part.lanes, values[0]);
  return known_[key] = values;
}

Values Evaluator::split(graph::Value node, const Coordinates& at, const Part& part) {
  return in_halves({at, part.lanes}, part,
                   [&](const Run& half, const Part& its) { return evaluate(node, half.at, its); });
}

/// Gives a value for each lane, or one for all.
Values Evaluator::compute(graph::Value node, const Coordinates& at, const Part& part) {
  if (is_unwieldy(at)) {
    if (std::ranges::any_of(at, varies)) return split(node, at, part);
    Coordinates named;
    for (const Sym& index : at) named.push_back(b_.bind(b_.index(index), node->shape[named.size()]));
    return compute(node, named, part);
  }
  if (buffers_.contains(node)) return load(node, at, part);
  if (const auto found = provided_.find(node); found != provided_.end()) {
    const Values& all = found->second;
    return all.size() == 1 ? all : Values(all.begin() + part.first, all.begin() + part.first + part.lanes);
  }
  if (const auto found = elements_.find(node); found != elements_.end())
    return std::ranges::any_of(at, varies) ? split(node, at, part) : Values{found->second(at)};
  switch (node->kind) {
    case Kind::Constant: return {constant(Scalar::load(node->dtype, node->data.data()))};
    case Kind::Iota: return varies(at[0]) ? split(node, at, part) : Values{size(node->dtype, at[0])};
    case Kind::Argument: {
      Values words;
      for (const Sym& word : node->index) words.push_back(b_.parameter(word));
      return from_words(words, node->dtype, 1);
    }
    case Kind::Symbols: {
      const Sym position = flatten(at, node->shape);
      if (varies(position)) return split(node, at, part);
      Value chosen = size(node->dtype, node->index[0]);
      for (int i = 1; i < std::ssize(node->index); ++i) {
        chosen = select(b_.index(position) == i, size(node->dtype, node->index[i]), chosen);
      }
      return {chosen};
    }
    case Kind::View:
      return guarded(node->inputs[0],
                     {substitute(node->index, at), part.lanes, substitute(node->conditions, at)},
                     node->conditions.empty() ? Scalar::of_int(node->dtype, 0) : node->fill, part);
    case Kind::Unpack: return unpack(node, at, part);
    case Kind::Map: return map(node, at, part);
    case Kind::Concat: return concat(node, at, part);
    case Kind::Gather: return gather(node, at, part);
    default:
      ensure(node->kind == Kind::Stored, "a schedule provides each anchor");
      return evaluate(node->inputs[0], at, part);
  }
}

Values Evaluator::load(graph::Value node, const Coordinates& at, const Part& part) {
  const Sym position = flatten(at, node->shape);
  const int lanes = varies(position) ? part.lanes : 1;
  const auto index = varies(position) ? vector_index(position, lanes) : position;
  if (!index) return split(node, at, part);
  const auto plain = [&] {
    return b_.load(buffers_[node], node->dtype, lanes, b_.index(*index), part.active);
  };
  return node == detour_.first ? detour_.second(position, plain) : plain();
}

Values Evaluator::map(graph::Value node, const Coordinates& at, const Part& part) {
  std::vector<Values> lanes(part.lanes);
  for (const graph::Value input : node->inputs) {
    const Values values = evaluate(input, at, part);
    for (int i = 0; i < part.lanes; ++i) lanes[i].push_back(values[i]);
  }
  Values results;
  for (Values& args : lanes) {
    if (node->fn == Fn::Bitcast) {
      results.push_back(from_words(to_words(args, node->inputs[0]->dtype), node->dtype, 1)[0]);
      continue;
    }
    if (is_fallible(node)) {
      fault(Fault::Division, part.active & (args[1] == 0));
      args[1] = select(args[1] == 0, 1, args[1]);
    }
    Value value = b_.apply(node->fn, computed_as(node->dtype), args);
    if (is_short(node->dtype) && node->fn != Fn::Select) value = wrap(value, node->dtype);
    results.push_back(node->fn == Fn::Cast && is_half(node->dtype)
                          ? kernel::call(half_fns(node->dtype).round, {value})
                          : value);
  }
  return results;
}

/// Under the right exponent, a code's bits are the integer part of a float, so no conversion is needed.
Values Evaluator::unpack(graph::Value node, const Coordinates& at, const Part& part) {
  constexpr int kMantissa = 23;
  if (part.lanes > 1 && std::ranges::none_of(at, varies)) return evaluate(node, at, {1, 0, part.active});
  const int bits = node->number;
  const int in_word = 32 / bits;
  const auto index = vector_index(flatten(at, node->shape), part.lanes);
  if (!index) return split(node, at, part);
  const Sym first = *index * part.lanes;
  const int count = std::max(part.lanes / in_word, 1);
  const graph::Value packed = node->inputs[0];
  Values values;
  for (Value word :
       evaluate(packed, unflatten(first / in_word + lane(count), packed->shape), {count, 0, part.active})) {
    word = word >> b_.index(first % in_word * bits);
    for (int low = 0; low < std::min(part.lanes, in_word) * bits; low += bits) {
      const int exponent = kMantissa - low % 16;
      const Value biased = (word >> (low / 16 * 16) | 0xffff0000U) &
                           (((1 << bits) - 1) << low % 16 | (127 + exponent) << kMantissa);
      values.push_back(bitcast(biased, DType::F32) - ((1 << exponent) + node->fill.as_float()));
    }
  }
  return values;
}

Values Evaluator::concat(graph::Value node, const Coordinates& at, const Part& part) {
  const int axis = node->axes[0];
  std::vector<std::pair<Coordinates, Value>> pieces;
  Coordinates inner = at;
  for (const graph::Value input : node->inputs) {
    const auto inside = holds({{}, part.lanes, {inner[axis], input->shape[axis] - 1 - inner[axis]}});
    if (!inside) return split(node, at, part);
    if (inside->is(1)) return evaluate(input, inner, part);
    pieces.emplace_back(inner, *inside);
    inner[axis] = inner[axis] - input->shape[axis];
  }
  const auto result = variables(Values(part.lanes, constant(Scalar::of_int(node->dtype, 0))));
  const auto outside = known_;
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    b_.when(pieces[i].second, [&] { set(result, evaluate(node->inputs[i], pieces[i].first, part)); });
    known_ = outside;
  }
  return get(result);
}

Values Evaluator::gather(graph::Value node, const Coordinates& at, const Part& part) {
  Values indices;
  for (const graph::Value input : std::span(node->inputs).subspan(1)) {
    const Values lanes = evaluate(input, at, part);
    if (std::ranges::count(lanes, lanes[0].id, &Value::id) != part.lanes) return split(node, at, part);
    indices.push_back(lanes[0]);
  }
  return evaluate(node->inputs[0], locate(node, at, indices, part.active).first, part);
}

std::pair<Coordinates, Value> Evaluator::locate(graph::Value node, Coordinates at, const Values& indices,
                                                Value active) {
  at = substitute(node->index, at);
  Value valid = b_.boolean(true);
  for (std::size_t i = 0; i < indices.size(); ++i) {
    const Sym& extent = node->inputs[0]->shape[node->axes[i]];
    const Value length = size(indices[i].dtype(), extent);
    const Value index = select(indices[i] < 0, indices[i] + length, indices[i]);
    const Value inside = (0 <= index) & (index < length);
    at[node->axes[i]] = b_.bind(select(inside, bitcast(cast(index, DType::I32), DType::U32), 0), extent);
    valid = valid & inside;
  }
  fault(Fault::Index, active & ~valid);
  return {at, valid};
}

Value Evaluator::size(DType dtype, const Sym& value) {
  if (value.is_constant()) return constant(Scalar::of_int(dtype, value.constant()));
  return cast(bitcast(b_.index(value), DType::I32), computed_as(dtype));
}

Value Evaluator::constant(const Scalar& value) {
  return b_.constant(treadle::evaluate(Fn::Cast, computed_as(value.dtype()), {&value, 1}));
}

}  // namespace treadle::schedule
