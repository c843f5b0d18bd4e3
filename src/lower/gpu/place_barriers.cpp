// The iterations of a section are independent, so only the steps around sections can conflict.
#include <algorithm>
#include <limits>
#include <map>

#include "ir/simplifier.h"
#include "lower/gpu/instructions.h"

namespace tw::gpu {
namespace {

// Who makes an access. Any other number says that thread t touches the element at t plus it.
constexpr std::int64_t any_thread = std::numeric_limits<std::int64_t>::min();
constexpr std::int64_t first_thread = any_thread + 1;

struct Access {
  std::uint64_t tensor;
  std::int64_t owner;
  bool writes;

  auto operator<=>(const Access&) const = default;
};

using Accesses = std::set<Access>;

Accesses joined(Accesses first, const Accesses& second) {
  first.insert(second.begin(), second.end());
  return first;
}

bool is_section(const Stmt& stmt) { return stmt->kind == StmtKind::For && is_thread(stmt->loop); }

/// The arrays that take turns in the loop with this body.
std::vector<Tensor> find_rings(const Stmt& body) {
  std::vector<Tensor> rings = rings_of(body);
  for (std::size_t i = 0; body->kind != StmtKind::For && rings.empty() && i < body->body.size();
       ++i)
    rings = find_rings(body->body[i]);
  return rings;
}

class BarrierPlacer {
 public:
  explicit BarrierPlacer(const Launch& launch) : launch_(launch) {
    std::set<std::uint64_t> private_arrays;
    visit(launch.function.body, [&](const Stmt& stmt) {
      if (stmt->kind == StmtKind::Allocate) private_arrays.insert(stmt->tensor->id);
      if (stmt->kind == StmtKind::Store && !private_arrays.contains(stmt->tensor->id)) {
        is_global_[stmt->tensor->id] = true;
      }
    });
    for (const Tensor& tensor : launch.shared) is_global_[tensor->id] = false;
  }

  /// `pending` holds the accesses that may have been made since the last barrier.
  Stmt place(const Stmt& stmt, Accesses& pending) {
    if (stmt->kind == StmtKind::Block) {
      return map_children(stmt, {}, [&](const Stmt& child) { return place(child, pending); });
    }
    if (steers_pipeline(stmt)) {
      const std::vector<Tensor> rings = rings_of(stmt);
      for (const Tensor& ring : rings) pending.insert({ring->id, any_thread, true});
      return rings.empty() ? stmt : settle(pending);
    }
    if (is_section(stmt)) {
      const Stmt before = separate(pending, all_accesses(stmt));
      const bool is_all = is_constant(stmt->value, launch_.threads);
      return block({before, if_then(is_all ? true : launch_.thread < stmt->value, stmt->body[0])});
    }
    if (stmt->kind == StmtKind::For || stmt->kind == StmtKind::While) return loop(stmt, pending);
    const Stmt before = separate(pending, own_accesses(stmt, 0));
    const Accesses entry = std::exchange(pending, {});
    const Stmt result = map_children(stmt, {}, [&](const Stmt& child) {
      Accesses inside = entry;
      Stmt placed = place(child, inside);
      pending.merge(inside);
      return placed;
    });
    return block({before, result});
  }

 private:
  /// An iteration is taken to follow every access of the one before.
  Stmt loop(const Stmt& stmt, Accesses& pending) {
    const Accesses header = own_accesses(stmt, 0);
    const Stmt before = separate(pending, all_accesses(stmt));
    Accesses inside = all_accesses(stmt);
    StmtNode node = *stmt;
    const std::vector<Tensor> rings = find_rings(stmt->body[0]);
    for (const Tensor& ring : rings) taking_turns_.insert(ring->id);
    node.body[0] = place(stmt->body[0], inside);
    for (const Tensor& ring : rings) taking_turns_.erase(ring->id);
    if (stmt->kind == StmtKind::While)
      node.body[0] = block({node.body[0], separate(inside, header)});
    return block({before, make_stmt(std::move(node))});
  }

  /// A barrier if `next` conflicts with what is pending, to which it is then added.
  Stmt separate(Accesses& pending, const Accesses& next) const {
    const auto conflicts = [&](const Access& early) {
      return std::ranges::any_of(next, [&](const Access& late) {
        return early.tensor == late.tensor && (early.writes || late.writes) &&
               (early.owner != late.owner || early.owner == any_thread);
      });
    };
    if (launch_.threads == 1 || std::ranges::none_of(pending, conflicts)) {
      pending = joined(std::move(pending), next);
      return block();
    }
    const Stmt between = settle(pending);
    pending = next;
    return between;
  }

  /// The barrier after which nothing is pending.
  Stmt settle(Accesses& pending) const {
    return barrier(std::ranges::any_of(std::exchange(pending, {}), [&](const Access& access) {
      const auto found = is_global_.find(access.tensor);
      return found != is_global_.end() && found->second;
    }));
  }

  /// Those of the expressions directly in `stmt`, which is in a section of `threads`, or 0.
  Accesses own_accesses(const Stmt& stmt, std::int64_t threads) const {
    Accesses found;
    const auto note = [&](const Tensor& tensor, const Expr& index, bool writes) {
      if (is_global_.contains(tensor->id) && !taking_turns_.contains(tensor->id))
        found.insert({tensor->id, index.defined() ? owner(index, threads) : any_thread, writes});
    };
    const auto on_node = [&](const Expr& node) {
      if (node->kind == Kind::Load) note(node->tensor, node->args[0], false);
      if (node->kind == Kind::Address) note(node->tensor, {}, false);
    };
    if (stmt->value.defined()) visit(stmt->value, on_node);
    for (const Expr& index : stmt->indices) visit(index, on_node);
    if (stmt->kind == StmtKind::Store) note(stmt->tensor, stmt->indices[0], true);
    return found;
  }

  Accesses all_accesses(const Stmt& stmt, std::int64_t threads = 0) const {
    if (is_section(stmt)) threads = *as_integer(stmt->value);
    Accesses found = own_accesses(stmt, threads);
    for (const Stmt& child : stmt->body) found.merge(all_accesses(child, threads));
    return found;
  }

  std::int64_t owner(const Expr& index, std::int64_t threads) const {
    if (threads <= 1) return threads == 1 ? first_thread : any_thread;
    return as_integer(simplifier_(index - launch_.thread)).value_or(any_thread);
  }

  const Launch& launch_;
  std::map<std::uint64_t, bool> is_global_;  ///< By id, for all that threads share and may write.
  std::set<std::uint64_t> taking_turns_;     ///< The one barrier of a turn orders these.
  mutable Simplifier simplifier_;
};

}  // namespace

void place_barriers(Launch& launch) {
  Accesses pending;
  launch.function.body = BarrierPlacer(launch).place(launch.function.body, pending);
}

}  // namespace tw::gpu
