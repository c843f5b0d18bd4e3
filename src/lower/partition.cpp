#include <algorithm>
#include <bit>
#include <numeric>

#include "ir/facts.h"
#include "ir/scalar.h"
#include "ir/simplify.h"
#include "lower/lower.h"
#include "lower/usual_case.h"

namespace tw {
namespace {

/// A vector at a border is cut into this many pieces, most of which are still clear of it.
constexpr std::int64_t border_pieces = 4;

std::vector<Expr> loads_in(const Expr& expr, const std::function<bool(const Expr&)>& is_chosen) {
  std::vector<Expr> loads;
  visit(expr, [&](const Expr& node) {
    if (node->kind == Kind::Load && is_chosen(node)) loads.push_back(node);
  });
  return loads;
}

/// The loads whose lanes lie at distances that are not known before the loop runs.
std::vector<Expr> gathers_in(const Expr& expr, const Expr& lane) {
  const auto is_uneven = [&](const Expr& atom) {
    return uses(atom, lane) && free_names(evaluate(atom)).variables.size() > 1;
  };
  return loads_in(expr, [&](const Expr& load) {
    return is_index(load->args[0]) &&
           std::ranges::any_of(Polynomial(load->args[0]).atoms(), is_uneven);
  });
}

bool is_guard(const Stmt& stmt) {
  return stmt->kind == StmtKind::If && is_empty(stmt->body[1]) && !stmt->value->reads_memory;
}

/// One statement for two that update the same element, or null. That is worth it where they gather,
/// as the taps of an unrolled window then share one test for the border, and where the element
/// cannot be in a register, since each would be stored.
Stmt merged(const Stmt& first, const Stmt& second, const Expr& lane) {
  if (first->kind != second->kind) return nullptr;
  const bool are_vectors = first->loop == LoopKind::Vectorized && second->loop == first->loop &&
                           same(first->variable, second->variable);
  if ((are_vectors || (is_guard(first) && is_guard(second))) && same(first->value, second->value)) {
    StmtNode node = *first;
    node.body[0] = merged(first->body[0], second->body[0], are_vectors ? first->variable : lane);
    return node.body[0] ? make_stmt(std::move(node)) : nullptr;
  }
  if (first->kind != StmtKind::Store || !lane.defined() || !same(first->tensor, second->tensor) ||
      !same(first->indices, second->indices) || !is_index(first->indices[0]) ||
      first->value->depth + second->value->depth > max_expr_depth / 2) {
    return nullptr;
  }
  const std::vector<Expr> totals =
      loads_in(second->value, [&](const Expr& load) { return same(load->tensor, first->tensor); });
  if (totals.size() != 1 || !same(totals[0]->args, first->indices)) return nullptr;
  const Expr value = substitute(second->value, {{totals[0], first->value}});
  const bool is_in_memory = !as_integer(simplify(substitute(first->indices[0], {{lane, 0}})));
  const bool gains = is_in_memory || !gathers_in(value, lane).empty();
  return gains ? store(first->tensor, first->indices, value) : nullptr;
}

Stmt merge_updates(const Stmt& stmt, const Expr& lane) {
  if (stmt->kind != StmtKind::Block) return stmt;
  std::vector<Stmt> parts;
  for (Stmt part : stmt->body) {
    while (const Stmt both = parts.empty() ? nullptr : merged(parts.back(), part, lane)) {
      part = both;
      parts.pop_back();
    }
    parts.push_back(part);
  }
  return block(parts);
}

/// The version of a vectorized loop for the borders. What it would gather is first computed into an
/// array, by short vectors, and one lane at a time only in those that meet the border.
class Border {
 public:
  Border(const Stmt& loop, std::vector<Stmt> around)
      : loop_(loop), lane_(loop->variable), around_(std::move(around)) {
    visit(loop, [&](const Stmt& stmt) {
      if (stmt->kind == StmtKind::Store) written_.push_back(stmt->tensor);
    });
  }

  Stmt build() {
    const Stmt body = without_gathers(loop_->body[0], true);
    fills_.push_back(for_loop(lane_, loop_->value, body, loop_->loop));
    Stmt result = block(fills_);
    for (const Tensor& array : arrays_) result = allocate(array, result);
    return result;
  }

 private:
  Stmt without_gathers(const Stmt& stmt, const Expr& guard) {
    if (stmt->kind == StmtKind::Block || is_guard(stmt)) {
      const Expr inside = is_guard(stmt) ? guard & stmt->value : guard;
      return map_children(stmt, {}, [&](const Stmt& s) { return without_gathers(s, inside); });
    }
    if (stmt->kind != StmtKind::Store) return stmt;
    // One gather is quicker than this, where an instruction does it.
    const std::vector<Expr> gathers = gathers_in(stmt->value, lane_);
    if (gathers.empty() || (gathers.size() == 1 && size_of(gathers[0].dtype()) >= 4)) return stmt;
    const Expr term = gathering_part(stmt->value);
    // An array that is indexed by the lane alone may be in registers, and would have to leave them.
    const auto must_stay = [&](const Expr& load) {
      return is_among(load->tensor, written_) || Polynomial(load->args[0] - lane_).as_constant();
    };
    const Tensor array = make_tensor("border", term.dtype(), {loop_->value});
    const Stmt fill = loads_in(term, must_stay).empty() ? by_pieces(array, term, guard) : nullptr;
    if (!fill) return stmt;
    arrays_.push_back(array);
    fills_.push_back(fill);
    return store(stmt->tensor, stmt->indices, substitute(stmt->value, {{term, array(lane_)}}));
  }

  /// The smallest part that holds all the gathers, and is always evaluated.
  Expr gathering_part(const Expr& expr) const {
    if (expr->kind == Kind::Load || expr->kind == Kind::Select || expr->kind == Kind::Require)
      return expr;
    std::vector<Expr> parts = expr->args;
    std::erase_if(parts, [&](const Expr& arg) { return gathers_in(arg, lane_).empty(); });
    return parts.size() == 1 ? gathering_part(parts[0]) : expr;
  }

  Stmt by_pieces(const Tensor& array, const Expr& term, const Expr& guard) const {
    // A piece holds whole pixels, so that the lanes of every piece lie alike.
    const std::int64_t lanes = as_integer(loop_->value).value_or(1);
    std::int64_t width = 1;
    visit(term, [&](const Expr& node) {
      if ((node->kind != Kind::Div && node->kind != Kind::Mod) || !is_index(node)) return;
      const std::int64_t divisor = as_integer(node->args[1]).value_or(1);
      if (divisor > 0 && divisor <= lanes && width <= lanes && uses(node, lane_))
        width = std::lcm(width, divisor);
    });
    while (width * border_pieces < lanes || width < 4) width *= 2;
    if (2 * width > lanes) return nullptr;

    const Expr piece = size_variable("piece");
    const Expr lane = size_variable("lane");
    const Stmt body = if_then(guard & (lane_ < lanes), store(array, {lane_}, term));
    const Stmt pieces =
        simplify(for_loop(piece, ceil_div(lanes, width),
                          for_loop(lane, width, substitute(body, {{lane_, piece * width + lane}}),
                                   LoopKind::Vectorized)));
    if (pieces->kind != StmtKind::For || pieces->body[0]->kind != StmtKind::For) return nullptr;
    const Stmt& whole = pieces->body[0];
    std::vector<Stmt> around = around_;
    around.push_back(pieces);
    const std::optional<Version> clear = without_borders(whole, around, Guards::Settle);
    if (!clear) return nullptr;
    return for_loop(piece, pieces->value,
                    if_then(clear->condition, clear->loop, for_loop(lane, width, whole->body[0])));
  }

  Stmt loop_;
  Expr lane_;
  std::vector<Stmt> around_;
  std::vector<Tensor> written_, arrays_;
  std::vector<Stmt> fills_;
};

Stmt with_interior(const Stmt& loop, const std::vector<Stmt>& around) {
  if (loop->kind != StmtKind::For || loop->loop != LoopKind::Vectorized) return loop;
  const std::optional<Version> interior = without_borders(loop, around, Guards::Keep);
  return interior ? if_then(interior->condition, interior->loop, Border(loop, around).build())
                  : loop;
}

Stmt merge_within(const Stmt& stmt, const Expr& lane) {
  return merge_updates(
      map_children(stmt, {}, [&](const Stmt& part) { return merge_within(part, lane); }), lane);
}

Stmt partition(const Stmt& stmt, std::vector<Stmt>& around) {
  if (stmt->kind == StmtKind::For && stmt->loop == LoopKind::Vectorized) {
    const Stmt loop = merge_within(stmt, stmt->variable);
    const std::optional<Version> simpler = without_divisions(loop);
    if (!simpler) return with_interior(loop, around);
    return if_then(simpler->condition, with_interior(simpler->loop, around), loop);
  }
  const Stmt whole = merge_updates(stmt, {});
  if (whole->kind != stmt->kind) return partition(whole, around);
  const bool binds = whole->variable.defined();
  if (binds) around.push_back(whole);
  Stmt result = map_children(whole, {}, [&](const Stmt& part) { return partition(part, around); });
  if (binds) around.pop_back();
  return result;
}

}  // namespace

Stmt partition(const Stmt& stmt) {
  std::vector<Stmt> around;
  return partition(stmt, around);
}

}  // namespace tw
