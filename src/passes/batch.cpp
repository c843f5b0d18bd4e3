#include "passes/batch.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "ir/simplify.h"
#include "ops/lists.h"
#include "ops/ops.h"
#include "te/definition.h"
#include "tilewright/error.h"

namespace tw {
namespace {

/// By tensor: whether it is read only in the row that is being computed, or else never by it.
using Reads = std::map<std::uint64_t, bool>;

/// Notes how a stage reads. Fails if its row or `forbidden` affects anything but the first index of
/// a tensor with as many rows, or if it reads a tensor otherwise than another stage does.
bool note_reads(const Tensor& stage, const Expr& forbidden, Reads& reads) {
  const Definition& definition = *stage->definition;
  if (definition.body) return false;
  const Expr row = reads[stage->id] ? definition.axes[0] : forbidden;
  bool holds = true;
  const auto hide_row = [&](const Expr& node) {
    if (node->kind != Kind::Load) return node;
    const bool by_row = reads[stage->id] && !node->args.empty() && same(node->args[0], row) &&
                        same(simplify(node->tensor.shape()[0]), simplify(stage.shape()[0]));
    holds = holds && reads.try_emplace(node->tensor->id, by_row).first->second == by_row;
    return by_row ? node->tensor(replaced(node->args, 0, 0)) : node;
  };
  map_exprs(definition, [&](const Expr& expr) {
    const Expr rest = transform(simplify(expr), hide_row);
    holds = holds && !uses(rest, row) && !uses(rest, forbidden);
    return expr;
  });
  const auto is_harmless = [&](const Expr& axis) {
    return same(axis, row) || !uses(axis->extent, forbidden);
  };
  return holds && std::ranges::all_of(all_axes(definition), is_harmless);
}

/// By operand: whether each row of the result reads just that row of it.
std::optional<std::vector<bool>> find_rowwise(const Node& node, std::span<const TensorType> types,
                                              const Shape& shape, const Expr& forbidden) {
  std::vector<Tensor> operands;
  for (const TensorType& type : types) operands.push_back(te::placeholder(type.shape, type.dtype));
  const std::vector<Tensor> results = define(node, operands);
  if (!same(simplify(results[0].shape()), shape)) return std::nullopt;
  Reads reads{{results[0]->id, true}};
  const std::vector<Tensor> stages = te::stages_of(results);
  for (const Tensor& stage : stages | std::views::reverse) {
    if (!note_reads(stage, forbidden, reads)) return std::nullopt;
  }
  std::vector<bool> rowwise;
  rowwise.reserve(operands.size());
  for (const Tensor& operand : operands) rowwise.push_back(reads[operand->id]);
  return rowwise;
}

}  // namespace

std::optional<Shape> Batch::item_of(const TensorType& type) const {
  if (type.rank() == 0) return std::nullopt;
  const Expr& all = type.shape[0];
  const Expr rows = simplify(as_integer(total) ? all / total : substitute(all, {{total, 1}}));
  if (!same(simplify(rows * total), all)) return std::nullopt;
  return replaced(type.shape, 0, rows);
}

TensorType Batch::slice_of(const TensorType& type) const {
  return {type.dtype, replaced(type.shape, 0, simplify(slice * item_of(type).value()[0]))};
}

std::optional<SlicedNode> slice_node(const Graph& graph, const Node& node, const Batch& batch) {
  // A user's operator may rely on the sizes that it has been given.
  if (node.outputs.size() != 1 || std::ranges::count(all_ops(), node.op) == 0) return std::nullopt;
  const Value& result = graph[node.outputs[0]];
  if (!batch.item_of(result)) return std::nullopt;
  const Shape shape = batch.slice_of(result).shape;
  SlicedNode sliced{node, {true}};
  if (node.is("reshape") || node.is("slice") || node.is("expand"))
    sliced.node.attrs["shape"] = shape;
  if (node.is("reshape"))
    return batch.item_of(graph[node.inputs[0]]) ? std::optional(sliced) : std::nullopt;

  std::vector<TensorType> types;
  for (const ValueId input : node.inputs) types.push_back(graph[input]);
  const auto rowwise = find_rowwise(node, types, result.shape, batch.slice);
  if (!rowwise) return std::nullopt;
  sliced.takes_slice = *rowwise;
  for (std::size_t i = 0; i < types.size(); ++i) {
    if (sliced.takes_slice[i]) types[i] = batch.slice_of(types[i]);
  }
  // The proof is repeated on the slice, in case that its size has entered a formula.
  try {
    if (find_rowwise(sliced.node, types, shape, batch.slice) == rowwise) return sliced;
  } catch (const Error&) {
    return std::nullopt;  // The operator needs that size to be a constant.
  }
  return std::nullopt;
}

}  // namespace tw
