#pragma once

#include <deque>
#include <set>

#include "base/bytes.hpp"
#include "base/scalar.hpp"
#include "base/shape.hpp"

namespace treadle::graph {

struct Node;
class Graph;

/// A tensor in a graph. Equal computations are the same node, so `==` compares meanings.
class Value {
 public:
  Value() = default;
  explicit Value(const Node* node) : node_(node) {}

  const Node* operator->() const { return node_; }
  const Node& operator*() const { return *node_; }
  explicit operator bool() const { return node_ != nullptr; }
  friend bool operator==(Value, Value) = default;
  friend std::strong_ordering operator<=>(Value a, Value b);

 private:
  const Node* node_ = nullptr;
};
using Values = std::vector<Value>;

enum class Kind : std::uint8_t {
  Input,      // Model input `number`.
  Constant,   // `data`.
  Symbols,    // A small tensor of sizes: its elements are `index`.
  Iota,       // One axis; each element is its position.
  Argument,   // One number that each run brings: `index` names its words.
  Scores,     // Stands for query-key product `number` in the logits or factors of an Attention.
  View,       // inputs[0] at `index` where no condition is negative, and `fill` elsewhere.
  Unpack,     // The codes of `number` bits in the U32 of inputs[0], the lowest first, less `fill`, as F32.
  Map,        // fn(inputs...), which all have this shape.
  Concat,     // Along axes[0].
  Gather,     // inputs[0] at `index`, but on each of `axes` at the value of the matching later input.
  Stored,     // inputs[0], laid out in memory in row-major order. With a `number`, it is never dropped.
  Assign,     // inputs[0], whose memory is overwritten at `index` with the elements of inputs[1]. Later
              // inputs give its place on `axes`, as for a Gather.
  Reduce,     // Over `axes`, which stay, with extent 1.
  Contract,   // Each input has its share of the axes by `roles`, then the summed axes.
  Attention,  // See attention.hpp.
  Scan,       // The `reduction` of the elements up to each one, along axes[0].
  Sort,       // The positions, as I32, that put the I32 of inputs[0] in order along axes[0]. It is stable.
  Fourier,    // The transform along axes[0] of inputs[0] + i inputs[1], or with a `number` its inverse, as
              // pairs. inputs[2] has the roots of unity, clockwise.
  Segments,   // Row i is the `reduction` of the rows of inputs[0] from inputs[1][i] up to inputs[1][i + 1].
  Scatter,    // inputs[0] with the elements of inputs[1] written where a Gather would read them.
  Custom,     // Launches the kernel in `data` on its inputs, as custom/launch.hpp says. It has no value.
  Written,    // Input `number` of the Custom inputs[0], as that leaves it. Nothing else may read that input.
};

/// An arg-reduction takes one axis and gives I64. NaN wins in all but the sum and the product.
enum class Reduction : std::uint8_t {
  Sum,
  Product,
  Min,
  Max,
  LogSumExp,
  ArgMin,
  ArgMax,
  LastArgMin,
  LastArgMax
};

/// Which inputs of a Contract have an axis of its result: both, the first or the second.
enum class Role : std::uint8_t { Batch, Row, Column };

std::string_view name_of(Kind kind);
std::string_view name_of(Reduction reduction);
std::string_view name_of(Role role);

/// What a node computes. Index expressions are over `axes_of(shape)`; those of an Assign or a
/// Scatter are over inputs[1].
struct Operation {
  Kind kind;
  DType dtype;
  Shape shape;
  Values inputs{};
  Fn fn = Fn::Add;
  Reduction reduction = Reduction::Sum;
  std::vector<int> axes{};
  std::vector<Role> roles{};
  Coordinates index{};
  std::vector<Sym> conditions{};
  Scalar fill{};
  /// Of a View that only rearranges: where each element of inputs[0] went.
  std::optional<Coordinates> inverse{};
  /// As in AttentionParts.
  bool normalizes = false;
  bool zero_undefined_rows = false;
  /// A Scatter combines its updates with what is there by `reduction`.
  bool combines = false;
  /// A Scatter overwrites the memory of inputs[0], as an Assign does.
  bool in_place = false;
  /// An Input seldom changes between runs. Other nodes are weights if they are computed element by element
  /// from weights and constants alone.
  bool weights = false;
  int number = 0;

  friend auto operator<=>(const Operation&, const Operation&) = default;
};

struct Node : Operation {
  Graph* graph;
  int id;
  Bytes data;
  std::string source;  ///< The op in the user's model that this came from.

  int rank() const { return static_cast<int>(shape.size()); }
  Sym count() const { return product(shape); }
  Sym bytes() const { return count() * size_of(dtype); }
  /// Whether it needs a schedule of its own, and cannot be computed element by element.
  bool is_anchor() const { return kind >= Kind::Reduce && kind != Kind::Written; }
  /// Nodes that read inputs[0] see it as it was before this one.
  bool overwrites() const { return kind == Kind::Assign || in_place; }
  /// An Input that is not among the graph's, which its maker replaces before the graph is compiled.
  bool is_stand_in() const { return kind == Kind::Input && number < 0; }
  bool is_map(Fn which) const { return kind == Kind::Map && fn == which; }
  /// A cast from a 16-bit float to F32, which costs nothing, since kernels compute in F32.
  bool widens() const { return is_map(Fn::Cast) && is_half(inputs[0]->dtype) && dtype == DType::F32; }
};

struct Port {
  std::string name;
  Value value;
};

/// Owns nodes. Those that no output reaches are dead, and nothing looks at them.
class Graph {
 public:
  Graph() = default;
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  /// Adds a node as it is, unless an equal one exists. Use the functions of primitives.hpp instead.
  Value add(Operation operation, Bytes data = {});
  /// The live nodes, each after its inputs.
  Values order() const;
  std::size_t size() const { return nodes_.size(); }

  /// Limits the graph to the sizes at which `condition` is not negative.
  void require(const Sym& condition);
  void require_equal(const Sym& a, const Sym& b);

  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::set<Sym> requirements;
  /// Named sizes that are required to equal a constant or another name. A front end may use these
  /// to build a simpler graph.
  std::map<std::string, Sym> equalities;
  std::string source;  ///< Given to new nodes.

 private:
  std::deque<Node> nodes_;
  std::map<std::pair<Operation, std::string>, Value> known_;
};

/// The nodes that `roots` depend on, each after its inputs, not looking past those that `is_leaf` accepts.
Values reachable(const Values& roots, const std::function<bool(Value)>& is_leaf);

/// A node as text, with its inputs called by `name`.
std::string describe(Value node, const std::function<std::string(Value)>& name);
std::string to_string(const Graph& graph);

/// Checks that the shapes and dtypes of each live node agree with its inputs.
void verify(const Graph& graph);

}  // namespace treadle::graph
