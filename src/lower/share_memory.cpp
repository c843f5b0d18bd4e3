#include "lower/share_memory.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "ir/polynomial.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "te/updates.h"

namespace tw {
namespace {

/// Each store to `tensor`, after the statements that lie around it.
void find_stores(const Stmt& stmt, const Tensor& tensor, std::vector<Stmt>& path,
                 std::vector<std::vector<Stmt>>& found) {
  path.push_back(stmt);
  if (stmt->kind == StmtKind::Store && same(stmt->tensor, tensor)) found.push_back(path);
  for (const Stmt& child : stmt->body) find_stores(child, tensor, path, found);
  path.pop_back();
}

/// Whether each counter alone moves some index, so that no two iterations store to one element.
bool stores_once(const Definition& builder, const std::vector<Stmt>& path) {
  Indices counters = builder.axes;
  Indices varying = builder.axes;
  for (const Stmt& stmt : path) {
    if (stmt->kind == StmtKind::While) return false;
    if (stmt->kind == StmtKind::For) counters.push_back(stmt->variable);
    if (stmt->variable.defined()) varying.push_back(stmt->variable);
  }
  const Indices& indices = path.back()->indices;
  return std::ranges::all_of(counters, [&](const Expr& counter) {
    return std::ranges::any_of(indices, [&](const Expr& index) {
      return as_integer(linear_stride(index, counter).value_or(0)).value_or(0) != 0 &&
             !uses_any(substitute(index, {{counter, 0}}), as_set(varying));
    });
  });
}

/// Whether a builder reads of `source` only the element that it is about to write in `result`.
bool reads_before_writing(const Definition& builder, const Tensor& source, const Tensor& result) {
  std::vector<Stmt> around;
  std::vector<std::vector<Stmt>> stores;
  find_stores(builder.body, result, around, stores);
  if (stores.size() != 1) return stores.empty();
  const std::vector<Stmt>& path = stores[0];
  const Indices& written = path.back()->indices;
  std::vector<Stmt> indices;
  for (const Expr& index : written) indices.push_back(evaluate(index));
  const std::vector<Tensor> deciding = free_names(block(indices)).tensors;
  bool holds = stores_once(builder, path);
  visit(builder.body, [&](const Stmt& stmt) {
    const bool precedes = std::ranges::count(path, stmt) > 0;
    const auto check = [&](const Expr& node) {
      if (node->kind == Kind::Load && same(node->tensor, source))
        holds = holds && precedes && same(node->args, written);
    };
    if (stmt->value.defined()) visit(stmt->value, check);
    for (const Expr& index : stmt->indices) visit(index, check);
  });
  // An index that reads what the builder writes may not keep its value.
  visit(builder.body, [&](const Stmt& stmt) {
    if (stmt->kind == StmtKind::Store) holds = holds && !is_among(stmt->tensor, deciding);
  });
  return holds;
}

/// The tensor that a stage of `te::start_of_update` copies whole, unless a step has changed that.
std::optional<Tensor> copied_by(const Definition& start) {
  std::optional<Tensor> source;
  visit(start.body, [&](const Stmt& stmt) {
    if (stmt->kind != StmtKind::Store || stmt->value->kind != Kind::Load) return;
    const Tensor& read = stmt->value->tensor;
    if (same(simplify(stmt->value->args), simplify(stmt->indices)) &&
        same(simplify(read.shape()), stmt->tensor.shape()) && !read->address.defined()) {
      source = read;
    }
  });
  return source;
}

/// The tensor that an update starts from, if no variant needs its memory once the update has begun.
std::optional<Tensor> spent_source(const ScheduleState& state, const te::Update& update) {
  const TensorId start = state.find(update.start);
  const TensorId builder = state.find(update.result);
  std::optional<Tensor> source = copied_by(*state.stages[start].definition);
  if (!source || is_among(*source, state.outputs)) return std::nullopt;
  if (state.stages[state.find(*source)].compute_at != none) return std::nullopt;
  const auto turn = [&](TensorId id) { return std::ranges::find(state.order, id); };
  for (const TensorId id : state.order) {
    if (!is_among(*source, state.stages[id].reads)) continue;
    const std::vector<IterId> around = state.loops_around(id);
    const TensorId host = around.empty() ? id : state.iters[around[0]].stage;
    if (id == builder ? !reads_before_writing(*state.stages[id].definition, *source, update.result)
                      : turn(host) >= turn(builder)) {
      return std::nullopt;
    }
  }
  for (const Step& step : state.trace) {
    if (!step.variant) continue;
    const std::optional<Tensor> theirs = spent_source(*step.variant, update);
    if (!theirs || !same(*theirs, *source)) return std::nullopt;
  }
  return source;
}

std::size_t position_of(const Tensor& tensor, const std::vector<Tensor>& list) {
  const auto is_it = [&](const Tensor& other) { return same(tensor, other); };
  return std::ranges::find_if(list, is_it) - list.begin();
}

struct Sharing {
  std::map<std::uint64_t, Tensor> homes;  ///< By the tensors that have no memory of their own.
  std::set<std::uint64_t> dropped_copies;
  std::vector<UpdatedInput> inputs;

  const Tensor& home_of(const Tensor& tensor) const {
    const auto found = homes.find(tensor->id);
    return found == homes.end() ? tensor : found->second;
  }
};

/// The last update comes first, so that a chain of them all works in the memory of its result.
Sharing plan_sharing(const ScheduleState& state) {
  Sharing sharing;
  for (const TensorId id : state.order | std::views::reverse) {
    for (const te::Update& update : te::updates_of(*state.stages[id].definition)) {
      const Tensor home = sharing.home_of(update.result);
      sharing.homes[update.start->id] = home;
      const std::optional<Tensor> source = spent_source(state, update);
      if (!source || sharing.homes.contains((*source)->id)) continue;
      if (is_among(*source, state.inputs)) {
        if (!is_among(home, state.outputs)) continue;
        sharing.inputs.push_back(
            {position_of(*source, state.inputs), position_of(home, state.outputs)});
      }
      sharing.homes[(*source)->id] = home;
      sharing.dropped_copies.insert(update.start->id);
    }
  }
  return sharing;
}

Stmt move_stores(const Stmt& stmt, const Sharing& sharing) {
  if (te::as_update(stmt)) return block();
  if (stmt->kind == StmtKind::Store) {
    if (sharing.dropped_copies.contains(stmt->tensor->id)) return block();
    return store(sharing.home_of(stmt->tensor), stmt->indices, stmt->value);
  }
  const Stmt mapped =
      map_children(stmt, {}, [&](const Stmt& child) { return move_stores(child, sharing); });
  const bool has_moved =
      stmt->kind == StmtKind::Allocate && sharing.homes.contains(stmt->tensor->id);
  return has_moved ? mapped->body[0] : mapped;
}

}  // namespace

std::vector<UpdatedInput> updated_inputs(const ScheduleState& state) {
  return plan_sharing(state).inputs;
}

Stmt share_memory(const Stmt& loops, const ScheduleState& state) {
  const Sharing sharing = plan_sharing(state);
  if (sharing.homes.empty()) return loops;
  return transform(move_stores(loops, sharing), [&](const Expr& expr) {
    if (expr->kind != Kind::Load || !sharing.homes.contains(expr->tensor->id)) return expr;
    ExprNode node = *expr.operator->();
    node.tensor = sharing.home_of(expr->tensor);
    return make_expr(std::move(node));
  });
}

}  // namespace tw
