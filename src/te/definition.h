#pragma once

#include <span>
#include <vector>

#include "ir/stmt.h"
#include "tilewright/array.h"
#include "tilewright/te.h"

namespace tw {

/// Folds a stage's value over `axes`.
struct Reduction {
  Indices axes;
  Expr identity;
  Expr left, right;  ///< The variables of `combine`: the result so far, and the next value.
  Expr combine;
  Expr where;
};

/// How the elements of a tensor are computed. Points of `axes` are independent of one another.
struct Definition {
  Indices axes;

  Expr value;  ///< The element at `axes`; undefined if the stage is imperative.
  std::optional<Reduction> reduction;
  Expr where = true;  ///< Elements outside it are neither computed nor stored.

  Stmt body;                    ///< An imperative stage runs this at each point of `axes`.
  std::vector<Tensor> outputs;  ///< What `body` writes. Each is the `same` as one result.

  int depth = 0;  ///< See `te::checked_depth`.
};

/// The axes of a definition, then those of its reduction.
Indices all_axes(const Definition& definition);

/// The same definition with `function` applied to each of its expressions.
Definition map_exprs(Definition definition, const ExprFunction& function);

namespace te {

/// A tensor with a new identity, of the shape of the definition's axes.
Tensor define(Definition definition, std::string name);

/// The results of an imperative definition.
std::vector<Tensor> define_statements(Definition definition);

/// `te::compute` for an element that has been written in terms of `axes` already.
Tensor compute_over(const Indices& axes, const Expr& value, std::string name);

/// The levels of expressions from a definition back to the inputs. Freeing a tensor recurses that
/// deep, so too many throw `Unsupported`.
int checked_depth(const Definition& definition);

/// `first & second`, where `second` may read memory only if `first` holds.
Expr conjoin(const Expr& first, const Expr& second);

/// Fresh axis variables for a shape.
Indices axes_of(const Shape& shape);

inline bool is_input(const Tensor& tensor) { return tensor->definition == nullptr; }

/// Whether each element is one expression, with no reduction and no statements.
bool is_injective(const Tensor& tensor);

/// The tensors that the stage of `tensor` writes.
inline std::vector<Tensor> results_of(const Tensor& tensor) {
  return tensor->definition->body ? tensor->definition->outputs : std::vector{tensor};
}

/// A statement that holds every expression of a definition, to look through and not to run.
Stmt as_statement(const Definition& definition);

/// The tensors that a definition reads, in order of first use.
std::vector<Tensor> producers(const Definition& definition);

/// Every computed tensor that `outputs` need, producers first. An imperative stage appears once.
std::vector<Tensor> stages_of(std::span<const Tensor> outputs);

/// Replaces each read of an injective tensor for which `chosen` holds by its definition,
/// repeatedly.
Expr inline_reads(const Expr& expr, const std::function<bool(const Tensor&)>& chosen);

/// Computes `outputs` with the reference interpreter. `sizes` gives a constant to each symbol.
/// Throws `InvalidInput` where a `require` fails, and an internal error at any access out of
/// bounds.
std::vector<Array> evaluate(std::span<const Tensor> outputs, std::span<const Tensor> inputs,
                            std::span<const Array> values, const ExprMap<Expr>& sizes = {});

}  // namespace te
}  // namespace tw
