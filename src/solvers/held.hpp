// A block of columns that a workgroup holds in its registers while it factors them.
#pragma once

#include "solvers/workgroup.hpp"

namespace treadle::solvers {

/// A thread's elements of the block, in registers. Each step moves them down by one, so that a loop can name
/// them.
class Line {
 public:
  Line(Workgroup& w, int block, const std::function<Term(Term)>& element) {
    for (int t = 0; t < block; ++t) rest_.push_back(w.variable(element(least(w.first + t, w.end - 1))));
  }

  int size() const { return static_cast<int>(rest_.size()); }
  Term operator[](int t) const { return rest_[t].get(); }

  /// Drops the first, and subtracts `factor` times `other(t)` from each that was at t.
  void advance(Term factor, const std::function<Term(int)>& other) const {
    for (int t = 1; t < size(); ++t) rest_[t - 1].set(fma(-factor, other(t), rest_[t].get()));
  }

  /// Fills the place that `advance` has freed.
  void append(Term x) const { rest_.back().set(x); }

  /// After the last step, stores what has been appended as a row of `a`.
  void put_back(Workgroup& w, const Workgroup::Matrix& a, Term exists, Term row) const {
    for (int t = 0; t < size(); ++t)
      w.when(exists & (w.first + size() <= w.end + t), [&] { a.set(w.end + t - size(), row, (*this)[t]); });
  }

 private:
  std::vector<kernel::Variable> rest_;
};

/// A thread's rows of the block, each with its number. Those past the matrix repeat its last.
using HeldRows = std::vector<std::pair<Term, Line>>;

inline HeldRows hold_rows(Workgroup& w, const Workgroup::Matrix& a, int block) {
  HeldRows rows;
  for (int64_t start = 0; start < a.width; start += w.kernel().threads) {
    const Term number = w.first + w.place(Place::Thread) + start;
    rows.emplace_back(number, Line(w, block, [&](Term j) { return a(j, least(number, a.width - 1)); }));
  }
  return rows;
}

/// Workgroup memory with a line for each step of a block. A line has room to be read from any of its places
/// on.
class Board {
 public:
  Board(Workgroup& w, DType dtype, int block)
      : w_(w), lines_{w.shared(2 * block * block * size_of(dtype)), dtype, w.u32(0), 2 * block} {}

  Term operator()(Term step, Term place) const { return lines_(step - w_.first, place); }
  void set(Term step, Term place, Term value) const { lines_.set(step - w_.first, place, value); }
  void post(Term step, const Line& line) const {
    for (int t = 0; t < line.size(); ++t) set(step, w_.u32(t), line[t]);
  }

 private:
  Workgroup& w_;
  Workgroup::Matrix lines_;
};

}  // namespace treadle::solvers
