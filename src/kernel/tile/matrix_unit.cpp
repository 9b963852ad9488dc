#include "kernel/tile/matrix_unit.hpp"

#include "kernel/value.hpp"

namespace treadle::kernel {
namespace {

/// Each thread holds 4 x 4 fragments of its own, row by row. Operands are held outer axis first.
class ThreadUnit final : public MatrixUnit {
 public:
  ThreadUnit() : MatrixUnit(kEdge, 1, DType::F32) {}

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
  explicit CooperativeUnit(const Capabilities& device)
      : MatrixUnit(device.matrix, device.subgroup, DType::F16) {}

  std::vector<Variable> declare_sum(Builder& b) const override {
    return {b.declare({DType::F32, edge, MatrixUse::Sum})};
  }

  Fragment load(Builder& b, MatrixUse use, const OperandTile& from, const Sym& outer,
                const Sym& depth) const override {
    const SharedTile& tile = from.tile;
    const Sym chunk = from.lines_along_depth ? tile.chunk(outer, depth) : tile.chunk(depth, outer);
    return {b.add({.op = Op::MatrixLoad,
                   .type = {tile.dtype, edge, use},
                   .args = {b.index(chunk).id},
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
           .args = {b.index(to.chunk(row, column)).id, sum[0].id},
           .buffer = to.buffer,
           .immediate = to.pitch()});
  }
};

}  // namespace

OperandTile MatrixUnit::operand_tile(int extent, int depth, bool lines_along_depth) const {
  if (!lines_along_depth) return {{operand, depth, extent}, false};
  return {{operand, extent, depth, threads == 1 ? edge : 1}, true};
}

std::unique_ptr<MatrixUnit> matrix_unit(const Capabilities& capabilities, DType dtype) {
  if (dtype == DType::F16 && capabilities.matrix != 0) return std::make_unique<CooperativeUnit>(capabilities);
  return std::make_unique<ThreadUnit>();
}

}  // namespace treadle::kernel
