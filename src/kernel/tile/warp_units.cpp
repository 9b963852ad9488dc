// NVIDIA's tensor cores. A fragment is 16 x 16. Of its sums, the thread numbered 4g + t in a warp holds, in
// this order, columns 2t and 2t + 1 of rows g and g + 8, and then the same eight columns further on.
// An operand is four words in the same order.
#include "kernel/tile/matrix_unit.hpp"
#include "kernel/value.hpp"

namespace treadle::kernel {
namespace {

Values four_results(Builder& b, const Instruction& instruction) {
  const Value vector = b.add(instruction);
  Values lanes;
  for (int i = 0; i < 4; ++i)
    lanes.push_back(
        b.add({.op = Op::Extract, .type = {vector.dtype()}, .args = {vector.id}, .immediate = i}));
  return lanes;
}

class WarpUnit : public MatrixUnit {
 public:
  WarpUnit(Kind kind, DType dtype) : MatrixUnit(kind, 16, 32, dtype) {}

  std::vector<Variable> declare_sum(Builder& b) const override { return variables(Values(8, b.f32(0))); }

  Fragment load(Builder& b, MatrixUse, const OperandTile& from, const Sym& outer,
                const Sym& depth) const override {
    const Sym lane = b.thread() % threads;
    const Value chunk = from.lines_along_depth
                            ? from.tile.chunk(b, outer + lane % 16, depth + lane / 16 * 8)
                            : from.tile.chunk(b, depth + lane / 16 * 8 + lane % 8, outer + lane / 8 % 2 * 8);
    return four_results(b, {.op = Op::FragmentLoad,
                            .type = {DType::U32, 4},
                            .args = {chunk.id},
                            .buffer = from.tile.buffer,
                            .transposed = !from.lines_along_depth});
  }

  Fragment multiply_add(const Fragment& left, const Fragment& right, Fragment sum) const override {
    for (int half = 0; half < 2; ++half) {
      std::vector<Id> args{left[0].id, left[1].id,     left[2].id,
                           left[3].id, right[half].id, right[half + 2].id};
      for (int i = 0; i < 4; ++i) args.push_back(sum[4 * half + i].id);
      const Values result = four_results(*left[0].builder, {.op = Op::FragmentFma,
                                                            .type = {DType::F32, 4},
                                                            .args = args,
                                                            .immediate = static_cast<int>(operand)});
      std::ranges::copy(result, sum.begin() + 4 * half);
    }
    return sum;
  }

  void store(Builder& b, const Fragment& sum, const SharedTile& to, const Sym& row,
             const Sym& column) const override {
    const Sym lane = b.thread() % threads;
    for (int i = 0; i < 4; ++i)
      to.store(b, row + lane / 4 + i % 2 * 8, column + lane % 4 * 2 + i / 2 * 8,
               {sum[2 * i], sum[2 * i + 1]});
  }
};

class WarpgroupUnit final : public WarpUnit {
 public:
  explicit WarpgroupUnit(DType dtype) : WarpUnit(Kind::Warpgroup, dtype) {}

  void start_product(Builder& b, const UnitWork& work, const Sums& sums) const override {
    const auto describe = [&](const OperandTile& from, const Sym& outer, int depth) {
      const SharedTile& tile = from.tile;
      const Value first = from.lines_along_depth ? tile.chunk(b, outer, depth) : tile.chunk(b, depth, outer);
      return (first + ((from.lines_along_depth ? 1 : tile.lines * SharedTile::kPanelChunks) << 16)).id;
    };
    const int left_flag = work.left == nullptr           ? kLeftInRegisters
                          : work.left->lines_along_depth ? 0
                                                         : kLeftTransposed;
    b.add({Op::GroupStart});
    for (int depth = 0; depth < work.right.depth(); depth += edge) {
      for (std::size_t i = 0; i < sums.size(); ++i) {
        std::vector<Id> args{describe(work.right, work.columns[0], depth)};
        if (work.left != nullptr) {
          args.push_back(describe(*work.left, work.rows[i] / 64 * 64, depth));
        } else {
          for (const Value word : work.held[i][depth / edge]) args.push_back(word.id);
        }
        for (const auto& fragment : sums[i]) {
          for (const Variable& sum : fragment) args.push_back(sum.declaration.id);
        }
        b.add({.op = Op::GroupFma,
               .type = {operand},
               .args = args,
               .buffer = work.right.tile.buffer,
               .immediate = left_flag | (work.right.lines_along_depth ? 0 : kRightTransposed)});
      }
    }
    b.add({Op::GroupCommit});
  }

  void settle(Builder& b, int pending) const override { b.add({.op = Op::GroupAwait, .immediate = pending}); }
};

}  // namespace

MatrixUnits warp_units(const Capabilities& capabilities, DType dtype) {
  const auto warp = std::make_shared<WarpUnit>(MatrixUnit::Kind::Warp, dtype);
  return capabilities.warpgroups ? MatrixUnits{std::make_shared<WarpgroupUnit>(dtype), warp}
                                 : MatrixUnits{warp};
}

}  // namespace treadle::kernel
