#include "file/codec.hpp"
#include "kernel/definition.hpp"

namespace treadle::file {
namespace {

template <class E>
Names names_up_to(E last) {
  Names names;
  for (int i = 0; i <= static_cast<int>(last); ++i) names.push_back(name_of(static_cast<E>(i)));
  return names;
}

Names list(DType) { return names_up_to(DType::F64); }
Names list(Fn) { return names_up_to(Fn::Narrow); }
Names list(kernel::Op) { return names_up_to(kernel::Op::GroupAwait); }
Names list(kernel::Target) { return {"wgsl", "spirv", "ptx"}; }
Names list(kernel::MatrixUse) { return {"none", "left", "right", "sum"}; }
Names list(kernel::Access) { return {"read", "write", "shared", "private"}; }
Names list(kernel::Role) { return {"buffer", "local", "scalar"}; }
Names list(graph::Role) { return names_up_to(graph::Role::Column); }
Names list(graph::Reduction) { return names_up_to(graph::Reduction::LastArgMax); }
Names list(graph::Kind) { return names_up_to(graph::Kind::Written); }

}  // namespace

template <class E>
const Names& names_of() {
  static const Names names = list(E{});
  return names;
}

template const Names& names_of<DType>();
template const Names& names_of<Fn>();
template const Names& names_of<kernel::Op>();
template const Names& names_of<kernel::Target>();
template const Names& names_of<kernel::MatrixUse>();
template const Names& names_of<kernel::Access>();
template const Names& names_of<kernel::Role>();
template const Names& names_of<graph::Role>();
template const Names& names_of<graph::Reduction>();
template const Names& names_of<graph::Kind>();

}  // namespace treadle::file
