#include "compile/limits.hpp"

#include "base/check.hpp"
#include "graph/primitives.hpp"
#include "schedule/sort.hpp"

namespace treadle {
namespace {

void check_count(graph::Value node, const Sym& count) {
  constexpr int64_t kMostElements = std::numeric_limits<std::int32_t>::max();
  check<UnsupportedError>(!proves_less(kMostElements, count), "{}: {} elements are more than the limit of {}",
                          node->source, count, kMostElements);
  node->graph->require(kMostElements - count);
}

void check_bytes(graph::Value node, const Sym& bytes, const kernel::Capabilities& capabilities) {
  check<OutOfMemoryError>(
      !proves_less(capabilities.max_buffer_bytes, bytes),
      "out of memory: {} needs {} bytes for {}{}, and the device's largest buffer holds {}", node->source,
      bytes, node->dtype, shape_text(node->shape), capabilities.max_buffer_bytes);
  if (!bytes.is_constant()) node->graph->require(capabilities.max_binding_bytes - bytes);
}

}  // namespace

void check_computable(graph::Value node, const kernel::Capabilities& capabilities) {
  using graph::Kind;
  const auto limit = [&](const Sym& count) { check_count(node, count); };
  const bool reads_f64 = !node->inputs.empty() && node->inputs[0]->dtype == DType::F64;
  check<UnsupportedError>(capabilities.float64 || (node->dtype != DType::F64 && !reads_f64),
                          "{}: this device has no float64", node->source);

  // Windows and broadcasts are never stored, so only what gets a single index is bounded.
  const bool is_virtual =
      node->kind == Kind::Map || node->kind == Kind::Scores || (node->kind == Kind::View && !node->inverse);
  if (!is_virtual) limit(node->count());
  for (const Sym& extent : node->shape) limit(extent);
  if (node->kind == Kind::Reduce) limit(node->inputs[0]->count() / node->count());
  if (node->kind == Kind::Contract) limit(product(depth_of(*node)));
  if (node->kind == Kind::Sort) {
    check_bytes(node, schedule::sort_scratch_bytes(node), capabilities);
    limit(schedule::sort_scratch_bytes(node) / 8);
  }
  if (node->kind != Kind::Symbols) return;
  for (const Sym& value : node->index) {
    if (!value.is_constant()) limit(max(value, -value));
  }
}

void check_storable(graph::Value node, const kernel::Capabilities& capabilities) {
  check_bytes(node, node->bytes(), capabilities);
  check_count(node, node->count());
}

}  // namespace treadle
