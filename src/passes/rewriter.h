#pragma once

#include <functional>
#include <optional>
#include <string_view>

#include "graph/graph.h"

namespace tw {

/// Builds a new graph from an old one, node by node.
class Rewriter {
 public:
  explicit Rewriter(const Graph& old);

  const Graph& old;
  Graph graph;

  /// What a value of the old graph has become.
  ValueId operator[](ValueId value);
  std::vector<ValueId> operands(const Node& node);
  void set(ValueId value, ValueId replacement);

  /// New nodes stand for the same source nodes as this old one.
  void work_on(const Node& node) { sources_ = node.sources; }
  void also_stand_for(const Node& node);

  ValueId add(std::string_view op, std::vector<ValueId> inputs, Attrs attrs = {});
  std::vector<ValueId> add(const OpRef& op, std::vector<ValueId> inputs, Attrs attrs);
  ValueId reshape(ValueId value, const Shape& shape);
  ValueId cast(DType type, ValueId value);

  /// Applies a `transpose` node to a tensor or to what broadcasts against it. A scalar stays.
  ValueId transpose_like(const Node& transpose, ValueId value);

  /// Appends an old node as it is, on operands of the new graph.
  void copy(const Node& node, std::vector<ValueId> inputs);

  Graph finish();

 private:
  std::vector<ValueId> map_;
  std::vector<std::string> sources_;
};

/// Gives the new value for the only output of an old node, or nothing to keep the node.
using Rule = std::function<std::optional<ValueId>(Rewriter&, const Node&)>;

Graph rewrite(const Graph& graph, const Rule& rule);

/// Applies a pass to the branches and bodies of the graph's `if` and `loop` nodes.
Graph map_inner_graphs(const Graph& graph, const std::function<Graph(const Graph&)>& pass);

/// The node that makes `value`, if it applies `op`.
const Node* made_by(const Graph& graph, ValueId value, std::string_view op);

/// The value of a constant with one element.
std::optional<double> scalar_value(const Graph& graph, ValueId value);

/// Whether exactly one operand of one node is all that needs the value.
bool has_one_use(const Graph& graph, ValueId value);

bool is_convolution(const Node& node);

/// The node's tensor expressions over new placeholders, to see what it does.
std::vector<Tensor> define_alone(const Graph& graph, const Node& node);

/// Whether the node checks elements when it runs, as a gather does its indices.
bool may_fail(const Graph& graph, const Node& node);

}  // namespace tw
