// Builds a graph from handles, for importers. ops/terms.h has the operators that go with it.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "graph/graph.h"

namespace tw {

class Composer;
struct OpenGraph;

/// A value of the graph that a `Composer` builds. It ends with the inner graph in which it was
/// made, and inner graphs inside that one may use it.
class Term {
 public:
  Term() = default;

  bool defined() const { return inner_ != nullptr; }
  Composer& composer() const;
  const Value& value() const;
  DType dtype() const { return value().dtype; }
  const Shape& shape() const { return value().shape; }
  int rank() const { return value().rank(); }

  /// A negative axis counts from the end. Throws `InvalidModel` if there is no such axis.
  const Expr& size(std::int64_t axis) const;

  /// The elements, if they are few and known as numbers or as formulas of symbols.
  std::optional<Exprs> known_elements() const;

 private:
  friend class Composer;
  Term(OpenGraph* inner, ValueId id) : inner_(inner), id_(id) {}

  OpenGraph* inner_ = nullptr;
  ValueId id_ = 0;
};

using Terms = std::vector<Term>;

/// `axis` counted from the start. Throws `InvalidModel` unless it lies in [-rank, rank).
int resolve_axis(std::int64_t axis, int rank);

/// A finished inner graph, and the values of the enclosing graph that its inputs stand for.
struct InnerGraph {
  Graph graph;
  std::vector<ValueId> arguments;
};

/// What one iteration of a loop gives.
struct Iteration {
  Terms carried;
  Terms stacked;
  Expr proceed = true;
};

/// The inputs of the model whose values or sizes something depends on.
struct Causes {
  std::set<std::string> values, shapes;
};

class Composer {
 public:
  Composer();
  ~Composer();

  /// The nodes that follow stand for this node of the source model.
  void set_source(std::string name) { sources_ = {std::move(name)}; }

  Term input(std::string name, TensorType type);
  Term constant(Array array);

  /// A small tensor of numbers or formulas, cast to `dtype`.
  Term tensor(DType dtype, const Ints& shape, Exprs elements);
  Term scalar(DType dtype, const Expr& element) { return tensor(dtype, {}, {element}); }
  Term vector(const Exprs& sizes) { return tensor(DType::Int64, {std::ssize(sizes)}, sizes); }

  Terms apply(const OpRef& op, const Terms& inputs, Attrs attrs = {});
  Term apply(std::string_view op, const Terms& inputs, Attrs attrs = {});

  /// Does nothing to a term of an enclosing inner graph.
  void name(const Term& term, std::string_view name);

  /// Throws `InvalidModel` now if `condition` is certainly false; else the run checks it.
  void require(const Expr& condition, std::string message, Exprs values = {});

  /// Records something that holds without a check.
  void assume(const Expr& condition);

  /// Whether `condition` follows from what has been required and assumed, and from `given`.
  bool proves(const Expr& condition, const Expr& given = true) const;

  /// The elements of a small tensor of integers, as sizes are: new symbols unless they are known.
  Exprs read(const Term& term);

  /// The same for one element that is never negative.
  Expr read_count(const Term& term);

  /// The seed of the run, and a number that differs each time that the run comes here.
  std::pair<Expr, Expr> draw();

  bool may_be_one(const Expr& size) const;

  /// The size to which two sizes broadcast, even if either turns out to be 1 only at run time.
  Expr broadcast_size(const Expr& a, const Expr& b);

  /// Builds the branch of an `if` that runs where `condition` holds.
  InnerGraph inner_graph(const Expr& condition, const std::function<Terms()>& body,
                         const std::vector<ValueId>& arguments = {});

  /// The arguments of `if_false` must start with those of `if_true`, or the other way round.
  Terms branch(const Expr& condition, InnerGraph if_true, InnerGraph if_false);

  /// Runs `body` at most `count` times. Gives the last carried values, then the stacked ones.
  /// `body` is called again whenever it shows that a size varies.
  using LoopBody = std::function<Iteration(const Expr& iteration, const Terms& carried)>;
  Terms loop(const Expr& count, const Terms& initial, const LoopBody& body);

  /// Throws `Unsupported`: `what` must be known when compiling, and which inputs to fix for that.
  [[noreturn]] void refuse_unknown(std::string_view what, const Term& term) const;
  [[noreturn]] void refuse_unknown(std::string_view what, const Expr& formula) const;

  /// The value of a size, which must be a constant.
  std::int64_t fixed(std::string_view what, const Expr& size) const;

  Graph finish(const std::vector<std::pair<std::string, Term>>& outputs);

 private:
  class Nested;
  class LoopBuilder;

  OpenGraph& current() const { return *inner_graphs_.back(); }
  Terms terms(const std::vector<ValueId>& values) const;
  ValueId local(const Term& term, OpenGraph& inner);
  void learn_checks();
  std::optional<Terms> fold_in_float32(const OpRef& op, Terms inputs, const Attrs& attrs);
  Term decide(const Term& term);
  Exprs read(const Term& term, bool nonnegative);
  Causes causes(Terms terms, Exprs formulas) const;

  std::vector<std::unique_ptr<OpenGraph>> inner_graphs_;  ///< From the outermost in.
  std::vector<std::string> sources_;
};

}  // namespace tw
