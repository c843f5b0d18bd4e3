// What the files that implement `Composer` share.
#pragma once

#include <map>

#include "ir/facts.h"
#include "ops/composer.h"

namespace tw {

struct OpenGraph {
  Composer* composer = nullptr;
  OpenGraph* parent = nullptr;
  Graph graph;
  Facts facts;
  std::size_t nodes_learnt = 0;    ///< The checks among this many nodes are in `facts`.
  std::vector<ValueId> arguments;  ///< For each input, the parent's value.
  std::map<std::pair<const OpenGraph*, ValueId>, ValueId> captured;
  std::map<ValueId, Exprs> symbols_read;
  ExprMap<Expr> names;    ///< What stands for each long formula, here and in the graphs around.
  ExprMap<bool> settled;  ///< The conditions that are known to hold, or not to.

  // In the outermost graph: the first size of an input with each name, and that for the others.
  std::map<std::string, Expr> sizes_by_name;
  ExprMap<Expr> namesakes;
};

/// The value, with symbols in place of the long formulas among its sizes. Otherwise each operator
/// of a chain could lengthen them, and compiling would take more than linear time.
ValueId name_long_sizes(OpenGraph& inner, ValueId value, const std::vector<std::string>& sources);

/// Keeps an inner graph open inside the current one for as long as it lives.
class Composer::Nested {
 public:
  explicit Nested(Composer& composer);
  Nested(const Nested&) = delete;
  Nested& operator=(const Nested&) = delete;
  ~Nested();

  /// Adds an input that stands for a value of the enclosing graph.
  Term parameter(ValueId argument, TensorType type);

  InnerGraph close(const Terms& outputs);

 private:
  Composer& composer_;
  std::vector<std::string> sources_;
};

}  // namespace tw
