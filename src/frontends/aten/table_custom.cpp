#include "custom/launch.hpp"
#include "frontends/aten/call.hpp"

namespace treadle::aten {
namespace {

Shape words_for(const Call& in, const kernel::Argument& declared, const Argument& given) {
  const DType dtype = declared.passed_as();
  if (given.tag == Tag::Integer) {
    const Sym& value = given.integer;
    if (value.is_constant() || is_float(dtype) || declared.role == kernel::Role::Local)
      return custom::words_of(declared, Scalar::of_int(DType::I64, ops::fixed(value)));
    return dtype == DType::I64 ? Shape{value, value / (int64_t{1} << 32)} : Shape{value};
  }
  const bool is_real = std::holds_alternative<double>(given.number);
  check(given.tag == Tag::Number && (is_float(dtype) || !is_real),
        "argument '{}' must be a number that {} holds", declared.name, dtype);
  return given.input ? in.convert(given, dtype == DType::Bool ? DType::U32 : dtype)->index
                     : custom::words_of(declared, to_scalar(given.number, is_real ? DType::F64 : DType::I64));
}

/// The Python package has counted the arguments.
Argument launch(Call& in) {
  const custom::Source& source = custom::enrolled(in.text("key"));
  in.graph.source = format("kernel '{}'", source.definition.code.name);
  const Values buffers = in.tensors("buffers");
  Shape numbers = custom::geometry(source.definition, in.sizes("grid"), in.integers("local"));
  std::size_t buffer = 0;
  std::size_t number = 0;
  for (const kernel::Argument& declared : source.definition.arguments) {
    if (declared.role == kernel::Role::Buffer) custom::check_dtype(declared, buffers.at(buffer++)->dtype);
    for (int lane = 0; lane < declared.lanes && declared.role != kernel::Role::Buffer; ++lane)
      numbers.append_range(words_for(in, declared, in.argument("numbers").items.at(number++)));
  }
  return custom::launch(source, buffers, std::move(numbers), in.flag("checked"));
}

}  // namespace

Table custom_table() { return {{"treadle::kernel", launch}}; }

}  // namespace treadle::aten
