// What the solvers' kernels are built with. A solver launches the same few kernels for each block of columns,
// in place, so a large matrix compiles as fast as a small one.
#pragma once

#include "custom/launch.hpp"
#include "kernel/collective.hpp"
#include "solvers/solvers.hpp"

namespace treadle::solvers {

using Term = kernel::Value;
using Terms = kernel::Values;
using kernel::Place;

inline constexpr int kThreads = 256;
inline constexpr int kBlock = 16;

/// The columns in a block: fewer where they are long, since one workgroup factors a block.
int block_for(int64_t rows);

// Kernels work on copies.

/// Each column of `a` as a row.
Value by_columns(Value a);
/// A row of `count` zeros for each matrix of `a`.
Value zeros_for(Value a, int64_t count, DType dtype);

inline Term quotient(Term a, Term b) { return kernel::call(Fn::Quotient, {a, b}); }
inline Term root(Term x) { return kernel::call(Fn::Sqrt, {x}); }
inline Term least(Term a, kernel::Operand auto b) { return select(a < b, a, b); }
inline Term greatest(Term a, kernel::Operand auto b) { return select(a < b, b, a); }
/// Of two pairs of a magnitude and a row, the greater; of equals, the first.
Terms better(const Terms& x, const Terms& y);

/// Builds a kernel over a batch of matrices, which is the second axis of its grid, and launches it.
class Workgroup : public kernel::CustomBuilder {
 public:
  /// The matrix of a buffer that is this workgroup's.
  struct Matrix {
    int buffer;
    DType dtype;
    Term start;
    int64_t width;

    Term operator()(Term line, Term along) const;
    void set(Term line, Term along, Term value) const;
  };

  /// Each matrix has `groups` workgroups of `threads`.
  Workgroup(const std::string& name, int threads, int64_t groups = 1);

  /// `x` is in memory of its own. A launch reads it, and replaces it if the kernel writes to it.
  Matrix matrix(Value& x);
  /// Runs `body` at `from`, and then at each `step` further that is before `to`.
  void each(Term from, Term to, int step, const std::function<void(Term)>& body);
  /// The places of an `each`. A thread reads `together` of them before it uses any, so that the reads
  /// overlap.
  struct Places {
    Term from;
    Term to;
    int step;
    int together;
  };
  /// Those of a line of `length`.
  static Places along(Term from, Term to, int step, int64_t length);
  /// Each sum of `factors[2 * i] * factors[2 * i + 1]` over the places.
  Terms dot(const Places& places, const Terms& zeros, const std::function<Terms(Term)>& factors);
  /// Passes what `read` gives for each place to `write`.
  void change(const Places& places, const std::function<Terms(Term)>& read,
              const std::function<void(Term, const Terms&)>& write);
  /// Gives each of `count` neighbouring threads the sums of what they hold.
  Terms sum(Terms shares, int count);
  /// Gives every thread the greatest `size`, which is not negative, from `from` until `to`, and its first
  /// place.
  std::pair<Term, Term> greatest_of(Term from, Term to, DType dtype, const std::function<Term(Term)>& size);

  /// The first launch ends the kernel.
  void launch(int64_t from = 0, int64_t to = 0);

  /// What a launch is given.
  Term first;
  Term end;
  kernel::Collective collective{*this, 0};

 private:
  void visit(const Places& places, const std::function<Terms(Term)>& read,
             const std::function<void(Term place, Term exists, const Terms&)>& use);

  int64_t items_;
  std::vector<Value*> matrices_;
  std::optional<custom::Source> source_;
};

/// A kernel with a thread for each of `count` things.
struct ForEach : Workgroup {
  ForEach(const std::string& name, int64_t count)
      : Workgroup(name, next_power_of_two(count, kThreads), ceil_div(count, kThreads)),
        own(place(Place::Item)),
        exists(own < count) {}
  Term own;
  Term exists;
};

void swap_rows(const Workgroup::Matrix& a, Term column, Term i, Term j);

}  // namespace treadle::solvers
