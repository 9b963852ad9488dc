#pragma once

#include <cstdint>
#include <string_view>

namespace treadle {

/// Element types.
enum class DType : std::uint8_t { Bool, I8, U8, I16, U16, I32, U32, I64, F16, BF16, F32, F64 };

/// The bytes of one element. A Bool takes one.
constexpr int size_of(DType dtype) {
  switch (dtype) {
    case DType::Bool:
    case DType::I8:
    case DType::U8: return 1;
    case DType::I16:
    case DType::U16:
    case DType::F16:
    case DType::BF16: return 2;
    case DType::I64:
    case DType::F64: return 8;
    default: return 4;
  }
}

/// The name that NumPy gives the type.
constexpr std::string_view name_of(DType dtype) {
  switch (dtype) {
    case DType::Bool: return "bool";
    case DType::I8: return "int8";
    case DType::U8: return "uint8";
    case DType::I16: return "int16";
    case DType::U16: return "uint16";
    case DType::I32: return "int32";
    case DType::U32: return "uint32";
    case DType::I64: return "int64";
    case DType::F16: return "float16";
    case DType::BF16: return "bfloat16";
    case DType::F32: return "float32";
    default: return "float64";
  }
}

constexpr bool is_float(DType dtype) { return dtype >= DType::F16; }
constexpr bool is_half(DType dtype) { return dtype == DType::F16 || dtype == DType::BF16; }
/// An integer of fewer than 32 bits.
constexpr bool is_short(DType dtype) { return dtype >= DType::I8 && dtype <= DType::U16; }
constexpr bool is_unsigned(DType dtype) {
  return dtype == DType::U8 || dtype == DType::U16 || dtype == DType::U32;
}

}  // namespace treadle
