// Turns symbolic indices into U32 arithmetic, which wraps: only a comparison or a division looks at the sign.
#include <algorithm>

#include "kernel/value.hpp"

namespace treadle::kernel {
namespace {

Value as_signed(Value value) { return bitcast(value, DType::I32); }

/// The most recently bound index in a term. Summing in this order keeps a loop's invariant part together.
int newest(const Term& term) {
  int id = -1;
  for (const AtomPtr& atom : term.factors) {
    if (atom->kind == Atom::Kind::Index) {
      id = std::max(id, atom->id);
      continue;
    }
    for (const Sym& side : {atom->left, atom->right}) {
      for (const Term& inner : side.terms()) id = std::max(id, newest(inner));
    }
  }
  return id;
}

}  // namespace

Sym Builder::thread() { return bind(add({Op::Thread}), kernel_.threads); }

Sym Builder::group() { return bind(add({Op::Group}), kernel_.grid[0]); }

Sym Builder::bind(Value value, const Sym& extent) {
  if (value.is_constant()) return value.instruction().constant.as_int();
  const auto id = std::ranges::find(bound_, value.id, &Value::id) - bound_.begin();
  if (id == std::ssize(bound_)) bound_.push_back(value);
  return Sym::index(static_cast<int>(id), extent);
}

Sym Builder::clamp(const Sym& value, const Sym& extent) {
  if (proves_less(value, extent)) return value;
  return bind(call(Fn::FastMin, {index(value), index(extent - 1)}), extent);
}

Value Builder::atom(const Atom& atom) {
  if (atom.kind == Atom::Kind::Size) return parameter(Sym::size(atom.name));
  if (atom.kind == Atom::Kind::Index) return bound_[atom.id];
  const Value left = index(atom.left);
  const Value right = index(atom.right);
  if (atom.kind >= Atom::Kind::Min) {
    const Fn fn = atom.kind == Atom::Kind::Min ? Fn::FastMin : Fn::FastMax;
    return bitcast(call(fn, {as_signed(left), as_signed(right)}), DType::U32);
  }
  if (proves_nonnegative(atom.left)) return atom.kind == Atom::Kind::Div ? left / right : left % right;
  const Value sign = bitcast(as_signed(left) >> 31, DType::U32);
  const Value quotient = ((left ^ sign) / right) ^ sign;
  return atom.kind == Atom::Kind::Div ? quotient : left - quotient * right;
}

Value Builder::index(const Sym& value) {
  std::vector<Term> terms(value.terms().begin(), value.terms().end());
  std::ranges::stable_sort(terms, {}, newest);
  Value sum = u32(0);
  for (const Term& term : terms) {
    Value product = u32(term.coefficient);
    for (const AtomPtr& factor : term.factors) product = atom(*factor) * product;
    sum = sum + product;
  }
  return sum + value.constant();
}

Value Builder::nonnegative(const Sym& value) {
  if (proves_nonnegative(value)) return boolean(true);
  if (proves_less(value, 0)) return boolean(false);
  return 0 <= as_signed(index(value));
}

void Builder::repeat(const Sym& count, const std::function<void(const Sym&)>& body) {
  loop(index(count), [&](Value counter) { body(bind(counter, count)); });
}

}  // namespace treadle::kernel
