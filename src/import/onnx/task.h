// The names in reach of a node, and the nodes that remain to be converted.
#pragma once

#include <memory>
#include <unordered_map>

#include "import/onnx/call.h"
#include "import/onnx/datum.h"

namespace tw::onnx {

/// The names of one use of a graph.
struct Scope {
  const GraphProto* graph = nullptr;
  std::shared_ptr<const Scope> parent;  ///< Null for the model and for a function.
  const Opsets* opsets = nullptr;
  Attributes arguments;  ///< Those of the enclosing function.
  std::string prefix;    ///< Tells the nodes of one call of a function from those of another.
  int depth = 0;
  std::unordered_map<std::string_view, Datum> values;
  std::unordered_map<std::string_view, const TensorProto*> unsupported;

  /// Undefined for an input that is left out.
  Datum find(std::string_view name) const;
  Datum output(std::string_view name) const;
};

using ScopeRef = std::shared_ptr<Scope>;

/// Converts a node, or, if its body has been inlined as `callee`, takes the results from there.
struct Step {
  const NodeProto* node;
  ScopeRef scope;
  ScopeRef callee;

  std::string name() const { return scope->prefix + std::string(node->name); }
};

/// What remains to be done for some names. The last step comes first.
struct Task {
  struct Result {
    ScopeRef scope;
    std::string_view name;
  };

  std::vector<Step> steps;
  std::vector<Result> results;

  /// For the outputs of a graph.
  static Task of(const ScopeRef& root);

  void inline_call(const Step& call, const ScopeRef& callee);

  /// The `count` steps after `current`, for all that they and `current` leave to the others.
  Task next_steps(const Step& current, std::size_t count) const;

  /// Whether any step but the next `count` may read the name.
  bool reads_later(std::string_view name, std::size_t count) const;
};

}  // namespace tw::onnx
