#include "lower/transpose_tiles.h"

#include <algorithm>

#include "ir/facts.h"

namespace tw {
namespace {

/// A larger formula is not written out for each row, since its loads are a small part of its time.
constexpr int max_nodes = 160;

/// The loads that always happen, and that step along memory with `row` but jump with `lane`.
std::vector<Expr> loads_across(const Stmt& store, const Expr& row, const Expr& lane) {
  const auto is_across = [&](const Expr& load) {
    const Expr& offset = load->args[0];
    // The lanes of a last, partial vector may be held back at a limit.
    const auto unlimited = [&](const Expr& node) {
      if (node->kind != Kind::Min || uses(node->args[0], lane) == uses(node->args[1], lane))
        return node;
      return node->args[uses(node->args[0], lane) ? 0 : 1];
    };
    const std::optional<Expr> jump = linear_stride(transform(offset, unlimited), lane);
    return is_index(offset) && !same(load->tensor, store->tensor) && jump &&
           as_integer(*jump).value_or(2) > 1 &&
           is_constant(linear_stride(offset, row).value_or(0), 1);
  };
  std::vector<Expr> loads;
  ExprMap<bool> seen;
  const ExprFunction search = [&](const Expr& node) {
    if (!seen.emplace(node, true).second || node->kind == Kind::Require) return node;
    if (node->kind == Kind::Load && is_across(node)) loads.push_back(node);
    if (node->kind == Kind::Select) {
      search(node->args[0]);
    } else {
      for (const Expr& arg : node->args) search(arg);
    }
    return node;
  };
  search(store->value);
  return seen.size() > max_nodes ? std::vector<Expr>{} : loads;
}

/// The rows from `first` on, as many as there are lanes.
Stmt square(const Stmt& rows, const Expr& first, const std::vector<Expr>& loads) {
  const Stmt& lanes = rows->body[0];
  const Expr& side = lanes->value;
  const Expr row = size_variable("row");
  const Expr place = lanes->variable * side + row;
  std::vector<Tensor> tiles;
  std::vector<Stmt> statements;
  ExprMap<Expr> replacements;
  for (const Expr& load : loads) {
    const Tensor& tile = tiles.emplace_back(make_tensor("tile", load.dtype(), {side * side}));
    const Stmt copy = store(tile, {place}, substitute(load, {{rows->variable, first + row}}));
    statements.push_back(for_loop(lanes->variable, side,
                                  for_loop(row, side, copy, LoopKind::Vectorized),
                                  LoopKind::Unrolled));
    replacements[load] = tile(place);
  }
  const Stmt body = substitute(substitute(lanes, replacements), {{rows->variable, first + row}});
  statements.push_back(for_loop(row, side, body, LoopKind::Unrolled));
  Stmt result = block(statements);
  for (const Tensor& tile : tiles) result = allocate(tile, result);
  return result;
}

bool has_rows_of_vectors(const Stmt& stmt) {
  if (stmt->kind != StmtKind::For || stmt->loop != LoopKind::Serial || !is_index(stmt->value))
    return false;
  const Stmt& lanes = stmt->body[0];
  if (lanes->kind != StmtKind::For || lanes->loop != LoopKind::Vectorized) return false;
  const std::int64_t side = as_integer(lanes->value).value_or(0);
  const Stmt& body = lanes->body[0];
  return (side == 4 || side == 8 || side == max_tile_side) && body->kind == StmtKind::Store &&
         uses(body->indices[0], stmt->variable) && Facts().range(stmt->value).max >= side;
}

}  // namespace

Stmt transpose_tiles(const Stmt& stmt) {
  if (!has_rows_of_vectors(stmt)) return map_children(stmt, {}, transpose_tiles);
  const Stmt& lanes = stmt->body[0];
  const std::vector<Expr> loads = loads_across(lanes->body[0], stmt->variable, lanes->variable);
  if (loads.empty()) return stmt;
  const Expr& side = lanes->value;
  const Expr rows = max(stmt->value, 0);
  const Expr tile = size_variable("tile");
  const Stmt rest = substitute(lanes, {{stmt->variable, rows / side * side + stmt->variable}});
  return block({for_loop(tile, rows / side, square(stmt, tile * side, loads)),
                for_loop(stmt->variable, rows % side, rest)});
}

}  // namespace tw
