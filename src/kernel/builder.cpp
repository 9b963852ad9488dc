#include "kernel/builder.hpp"

#include <algorithm>

#include "base/check.hpp"
#include "kernel/value.hpp"

namespace treadle::kernel {
namespace {

std::vector<Id> ids_of(const Values& values) {
  std::vector<Id> ids(values.size());
  std::ranges::transform(values, ids.begin(), &Value::id);
  return ids;
}

}  // namespace

const Instruction& Value::instruction() const { return builder->kernel()[id]; }

Value Variable::get() const {
  return declaration.builder->add({Op::Get, declaration.type(), {declaration.id}});
}

void Variable::set(Value value) const { declaration.builder->add({Op::Set, {}, {declaration.id, value.id}}); }

Builder::Builder(std::string name, int threads, const Sym& groups)
    : kernel_{std::move(name), threads, {groups, 1}} {}

Builder::Builder(const Kernel& like)
    : kernel_{like.name,       like.threads, like.grid,     like.buffers,
              like.parameters, like.maps,    like.resident, like.custom} {}

Kernel Builder::finish() {
  kernel_.body = std::move(scopes_.front().block);
  return std::move(kernel_);
}

int Builder::add_buffer(Buffer buffer) {
  kernel_.buffers.push_back(std::move(buffer));
  return static_cast<int>(kernel_.buffers.size()) - 1;
}

Value Builder::append(Instruction instruction) {
  const auto id = static_cast<Id>(kernel_.instructions.size());
  if (instruction.op != Op::Constant) scopes_.back().block.push_back(id);
  kernel_.instructions.push_back(std::move(instruction));
  return {this, id};
}

Value Builder::add(Instruction instruction) {
  const Op op = instruction.op;
  const bool repeatable = op <= Op::Apply || op == Op::Extract ||
                          (op == Op::Load && kernel_.buffers[instruction.buffer].access == Access::Read);
  if (!repeatable) return append(std::move(instruction));
  for (const Scope& scope : scopes_) {
    if (const auto found = scope.known.find(instruction); found != scope.known.end())
      return {this, found->second};
  }
  const Value value = append(instruction);
  (op == Op::Constant ? scopes_.front() : scopes_.back()).known.emplace(std::move(instruction), value.id);
  return value;
}

Value Builder::constant(Scalar value) {
  return add({.op = Op::Constant, .type = {value.dtype()}, .constant = value});
}

Value Builder::parameter(const Sym& value) {
  if (value.is_constant()) return u32(value.constant());
  auto& parameters = kernel_.parameters;
  const auto slot = std::ranges::find(parameters, value) - parameters.begin();
  if (slot == std::ssize(parameters)) parameters.push_back(value);
  check<UnsupportedError>(slot < Kernel::kMaxParameters, "one kernel uses more than {} dynamic sizes",
                          Kernel::kMaxParameters);
  return add({.op = Op::Parameter, .immediate = static_cast<int>(slot)});
}

Value Builder::apply(Fn fn, DType result, const Values& args) {
  if (const auto simpler = simplify(fn, result, args)) return *simpler;
  const Type last = args.back().type();
  return add({Op::Apply, last.use == MatrixUse::None ? Type{result} : last, ids_of(args), fn});
}

Values Builder::load(int buffer, DType dtype, int lanes, Value index) {
  return load(buffer, dtype, lanes, index, boolean(true));
}

Values Builder::load(int buffer, DType dtype, int lanes, Value index, Value predicate) {
  const Type lane{computed_as(dtype)};
  if (predicate.is(0)) return {static_cast<std::size_t>(lanes), constant(Scalar::of_int(lane.dtype, 0))};
  Instruction load{.op = Op::Load, .type = {dtype, lanes}, .args = {index.id}, .buffer = buffer};
  if (!predicate.is(1)) load.args.push_back(predicate.id);
  const Value vector = add(std::move(load));
  Values values;
  for (int i = 0; i < lanes; ++i) {
    values.push_back(add({.op = Op::Extract, .type = lane, .args = {vector.id}, .immediate = i}));
  }
  return values;
}

void Builder::store(int buffer, DType dtype, Value index, const Values& lanes) {
  std::vector<Id> args = ids_of(lanes);
  args.insert(args.begin(), index.id);
  add({.op = Op::Store, .type = {dtype, static_cast<int>(lanes.size())}, .args = args, .buffer = buffer});
}

Variable Builder::declare(Type type) { return {add({Op::Declare, type})}; }

Variable Builder::variable(Value initial) {
  const Variable variable = declare(initial.type());
  if (!initial.is_constant() || initial.instruction().constant != Scalar::of_int(initial.dtype(), 0))
    variable.set(initial);
  return variable;
}

Value Builder::shuffle(Value value, int mask) {
  Values words = to_words({value}, value.dtype());
  for (Value& word : words) word = add({.op = Op::Shuffle, .args = {word.id}, .immediate = mask});
  return from_words(words, value.dtype(), 1)[0];
}

void Builder::nest(Value owner, const std::function<void()>& body) {
  scopes_.emplace_back();
  body();
  kernel_.instructions[owner.id].body = std::move(scopes_.back().block);
  scopes_.pop_back();
}

void Builder::when(Value condition, const std::function<void()>& body) {
  if (condition.is(1)) body();
  if (!condition.is_constant()) nest(add({Op::If, {}, {condition.id}}), body);
}

void Builder::forever(const std::function<void()>& body) {
  loop(u32(Kernel::kEndless), [&](Value) { body(); });
}

void Builder::loop(Value count, const std::function<void(Value)>& body) {
  if (count.is(1)) return body(u32(0));
  const Value counter = add({Op::Loop, {}, {count.id}});
  nest(counter, [&] { body(counter); });
}

}  // namespace treadle::kernel
