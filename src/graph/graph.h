#pragma once

#include <deque>
#include <optional>
#include <span>
#include <string>
#include <unordered_set>
#include <vector>

#include "graph/op.h"
#include "ir/expr.h"
#include "tilewright/array.h"

namespace tw {

using ValueId = int;
using NodeId = int;
constexpr NodeId no_node = -1;

constexpr int max_rank = 32;

/// No tensor has more elements, which keeps index arithmetic far from overflow.
constexpr std::int64_t max_size = std::int64_t{1} << 47;

struct TensorType {
  DType dtype = DType::Float32;
  Shape shape;  ///< Simplified.

  int rank() const { return static_cast<int>(shape.size()); }
};

struct Value : TensorType {
  std::string name;                  ///< In the source model, or empty.
  NodeId producer = no_node;         ///< None for an input or a constant.
  std::vector<NodeId> users;         ///< Once for each operand that it is.
  std::optional<Array> constant;     ///< Aligned to its element size.
  std::vector<std::string> aliases;  ///< Further names, such as an Identity gives.
};

/// What a node's tensor expression looks like, which decides how it fuses.
enum class Pattern : std::uint8_t {
  Elementwise,  ///< One formula that reads each input at the same index, or broadcasts it.
  View,         ///< One read of its only input at a computed index, and nothing else.
  Injective,    ///< Any other single result without a reduction or statements.
  Complex,      ///< Reductions, statements or several results.
  Structural,   ///< No tensor expression at all.
};

class Graph;

struct Node {
  OpRef op;
  Attrs attrs;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  std::vector<Graph> inner_graphs;
  std::vector<std::string> sources;  ///< The names of the source model's nodes that it stands for.
  Pattern pattern = Pattern::Structural;

  bool is(std::string_view name) const { return op->name == name; }
};

struct GraphOutput {
  std::string name;
  ValueId value;
};

/// An input that each run takes from an output of the run before. Both are given by name.
struct StateTensor {
  std::string input, output;
  std::optional<Array> initial;  ///< Zeros by default. A scalar fills the tensor.
};

/// Nodes are only ever appended, so their order is one in which they can run. A pass builds a new
/// graph. Each size in an input's shape is a constant or a symbol, except in an inner graph.
class Graph {
 public:
  ValueId add_input(std::string name, TensorType type);
  ValueId add_constant(Array array, std::string name = {});
  void add_output(std::string name, ValueId value);
  void add_state(StateTensor tensor) { state_.push_back(std::move(tensor)); }

  /// Applies an operator: checks the attributes, infers the types, and appends a `check` for each
  /// requirement that is still open. Small results that are already known, as numbers or in terms
  /// of symbols, come back as constants or `sizes` nodes. Throws `InvalidModel` or `Unsupported`.
  std::vector<ValueId> add(const OpRef& op, std::vector<ValueId> inputs, Attrs attrs = {},
                           std::vector<std::string> sources = {});

  /// Appends a node as it is, with new outputs of the given types.
  std::vector<ValueId> append(Node node, std::span<const TensorType> types);

  /// Appends a `check`, unless the requirement certainly holds or has been checked already. Throws
  /// `InvalidModel` if it certainly fails.
  void require(Requirement requirement, std::vector<std::string> sources);

  /// A value that has a name keeps it, and gains an alias.
  void set_name(ValueId value, std::string name);

  const Value& operator[](ValueId value) const { return values_[value]; }
  int value_count() const { return static_cast<int>(values_.size()); }
  const std::vector<Node>& nodes() const { return nodes_; }
  const std::vector<ValueId>& inputs() const { return inputs_; }
  const std::vector<GraphOutput>& outputs() const { return outputs_; }

  /// `inputs` and `outputs` include both ends of each, so that a pass need not know of state.
  const std::vector<StateTensor>& state() const { return state_; }

  /// The node that makes `value`, or null.
  const Node* producer(ValueId value) const;
  bool is_output(ValueId value) const;

 private:
  std::deque<Value> values_;  // References to values survive appending.
  std::vector<Node> nodes_;
  std::vector<ValueId> inputs_;
  std::vector<GraphOutput> outputs_;
  std::vector<StateTensor> state_;
  std::unordered_set<Expr, SameExpr, SameExpr> checked_;
};

/// The node's tensor expressions over the given operands.
std::vector<Tensor> define(const Node& node, std::vector<Tensor> inputs);

std::string to_string(const TensorType& type);
std::string to_string(const Graph& graph);
std::string to_dot(const Graph& graph);

}  // namespace tw
