#include "kernel/tile/matrix_unit.hpp"

#include "kernel/value.hpp"

namespace treadle::kernel {
namespace {

/// Each thread holds 4 x 4 fragments of its own, row by row. Operands are held outer axis first.
class ThreadUnit final : public MatrixUnit {
 public:
  explicit ThreadUnit(const Capabilities& device)
      : MatrixUnit(Kind::Thread, kEdge, 1, DType::F32, device.unrolls) {}

  std::vector<Variable> declare_sum(Builder& b) const override { return variables(Values(kCount, b.f32(0))); }

  Fragment load(Builder& b, MatrixUse, const OperandTile& from, const Sym& outer,
                const Sym& depth) const override {
    Fragment fragment(kCount);
    for (int i = 0; i < kEdge; ++i) {
      const bool along = from.lines_along_depth;
      const Values line = from.tile.load(b, (along ? outer : depth) + i, along ? depth : outer, kEdge);
      for (int j = 0; j < kEdge; ++j) fragment[along ? i * kEdge + j : j * kEdge + i] = line[j];
    }
    return fragment;
  }

  Fragment multiply_add(const Fragment& left, const Fragment& right, Fragment sum) const override {
    for (int k = 0; k < kEdge; ++k) {
      for (int i = 0; i < kCount; ++i)
        sum[i] = fma(left[i / kEdge * kEdge + k], right[i % kEdge * kEdge + k], sum[i]);
    }
    return sum;
  }

  void store(Builder& b, const Fragment& sum, const SharedTile& to, const Sym& row,
             const Sym& column) const override {
    auto next = sum.begin();
    for (int i = 0; i < kEdge; ++i, next += kEdge) to.store(b, row + i, column, {next, next + kEdge});
  }

 private:
  static constexpr int kEdge = 4;
  static constexpr int kCount = kEdge * kEdge;
};

/// A subgroup holds each fragment as one cooperative matrix.
class CooperativeUnit final : public MatrixUnit {
 public:
  CooperativeUnit(const Capabilities& device, DType dtype)
      : MatrixUnit(Kind::Cooperative, device.matrix, device.subgroup, dtype, device.unrolls) {}

  std::vector<Variable> declare_sum(Builder& b) const override {
    return {b.declare({DType::F32, edge, MatrixUse::Sum})};
  }

  Fragment load(Builder& b, MatrixUse use, const OperandTile& from, const Sym& outer,
                const Sym& depth) const override {
    const SharedTile& tile = from.tile;
    const Value chunk = from.lines_along_depth ? tile.chunk(b, outer, depth) : tile.chunk(b, depth, outer);
    return {b.add({.op = Op::MatrixLoad,
                   .type = {tile.dtype, edge, use},
                   .args = {chunk.id},
                   .buffer = tile.buffer,
                   .immediate = tile.pitch(),
                   .transposed = from.lines_along_depth == (use == MatrixUse::Right)})};
  }

  Fragment multiply_add(const Fragment& left, const Fragment& right, Fragment sum) const override {
    return {sum[0].builder->add({Op::MatrixFma, sum[0].type(), {left[0].id, right[0].id, sum[0].id}})};
  }

  void store(Builder& b, const Fragment& sum, const SharedTile& to, const Sym& row,
             const Sym& column) const override {
    b.add({.op = Op::MatrixStore,
           .args = {to.chunk(b, row, column).id, sum[0].id},
           .buffer = to.buffer,
           .immediate = to.pitch()});
  }
};

}  // namespace

std::string_view MatrixUnit::name() const {
  return std::array{"fma", "matrix", "mma", "wgmma"}[static_cast<std::size_t>(kind)];
}

OperandTile MatrixUnit::operand_tile(int extent, int depth, bool lines_along_depth) const {
  const int padding = kind == Kind::Warpgroup ? 0 : 1;
  if (!lines_along_depth) return {{operand, depth, extent, 1, padding}, false};
  return {{operand, extent, depth, kind == Kind::Thread ? edge : 1, padding}, true};
}

void MatrixUnit::start_product(Builder& b, const UnitWork& work, const Sums& sums) const {
  const auto add_step = [&](const Sym& step) {
    const Sym depth = (step * work.slices + work.slice) * edge;
    std::vector<Fragment> columns;
    for (const Sym& column : work.columns)
      columns.push_back(load(b, MatrixUse::Right, work.right, column, depth));
    for (std::size_t i = 0; i < sums.size(); ++i) {
      const Fragment rows = work.left != nullptr ? load(b, MatrixUse::Left, *work.left, work.rows[i], depth)
                                                 : work.held[i][step.constant()];
      for (std::size_t j = 0; j < columns.size(); ++j)
        set(sums[i][j], multiply_add(rows, columns[j], get(sums[i][j])));
    }
  };
  const int steps = work.right.depth() / (work.slices * edge);
  if (!unrolls) return b.repeat(steps, add_step);
  for (int step = 0; step < steps; ++step) add_step(step);
}

MatrixUnits matrix_units(const Capabilities& capabilities, DType dtype) {
  const bool takes_dtype = dtype == DType::F16 || (dtype == DType::BF16 && capabilities.bf16);
  if (capabilities.matrix == 0 || !takes_dtype) return {std::make_shared<ThreadUnit>(capabilities)};
  if (capabilities.target == Target::Ptx) return warp_units(capabilities, dtype);
  return {std::make_shared<CooperativeUnit>(capabilities, dtype)};
}

}  // namespace treadle::kernel
