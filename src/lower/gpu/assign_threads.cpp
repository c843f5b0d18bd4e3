// Each outermost loop over threads arranges the block's threads in its own way, so a tile can be
// loaded by 256 threads in a row and used by 16 x 16. Whatever differs between threads is moved
// inside the sections, and so no thread can skip a barrier.
#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "ir/interval.h"
#include "ir/scalar.h"
#include "ir/simplify.h"
#include "lower/gpu/instructions.h"
#include "tilewright/error.h"

namespace tw::gpu {
namespace {

/// How many threads share the independent loops of a stage with statements.
constexpr std::int64_t sharing_threads = 256;

using Sizes = std::array<std::int64_t, 3>;

bool is_thread_loop(const Stmt& stmt) {
  return stmt->kind == StmtKind::For && is_thread(stmt->loop);
}

int axis_of(const Stmt& loop) {
  return static_cast<int>(loop->loop) - static_cast<int>(LoopKind::ThreadX);
}

/// Neighbouring threads take neighbouring iterations.
Stmt share_independent_loops(const Stmt& stmt) {
  if (stmt->kind != StmtKind::For || stmt->loop != LoopKind::Independent) {
    return map_children(stmt, {}, share_independent_loops);
  }
  const Expr extent = is_index(stmt->value) ? stmt->value : variable("extent");
  const std::int64_t threads =
      std::clamp<std::int64_t>(as_integer(extent).value_or(sharing_threads), 1, sharing_threads);
  const Expr thread = size_variable("thread");
  const Expr round = size_variable("round");
  const Stmt body = substitute(stmt->body[0], {{stmt->variable, round * threads + thread}});
  const Stmt shared =
      for_loop(thread, threads, for_loop(round, ceil_div(extent - thread, threads), body),
               LoopKind::ThreadX);
  return is_index(stmt->value) ? shared : let(extent, stmt->value, shared);
}

void find_sizes(const Stmt& stmt, const Facts& facts, Sizes& sizes) {
  if (!has_loop(stmt, is_thread)) return;
  if (is_thread_loop(stmt)) {
    const auto most = facts.upper_bound(stmt->value);
    if (!most || most > max_threads) {
      throw Unsupported(fmt::format(
          "a loop of {} iterations is bound to threads, of which a block has at most {}; split it",
          to_string(stmt->value), max_threads));
    }
    sizes[axis_of(stmt)] = std::max(sizes[axis_of(stmt)], *most);
  }
  for (std::size_t i = 0; i < stmt->body.size(); ++i) {
    find_sizes(stmt->body[i], facts_inside(stmt, i, facts), sizes);
  }
}

/// A point in the body.
struct Place {
  Facts facts;
  Expr guard = true;  ///< Which threads get here.
  Sizes sizes{1, 1, 1};
  std::array<bool, 3> bound{};  ///< Which axes the loops around it are bound to.

  std::int64_t threads() const { return sizes[0] * sizes[1] * sizes[2]; }
};

class ThreadAssigner {
 public:
  explicit ThreadAssigner(Launch& launch) : launch_(launch), varying_{launch.thread} {}

  Stmt assign(const Stmt& stmt, Place at) {
    if (steers_pipeline(stmt)) return stmt;
    if (!has_loop(stmt, is_thread)) return section(stmt, at);
    switch (stmt->kind) {
      case StmtKind::Block: return sequence(stmt, at);
      case StmtKind::For: return is_thread(stmt->loop) ? threads(stmt, at) : loop(stmt, at);
      case StmtKind::If: return branch(stmt, at);
      case StmtKind::Allocate: return allocation(stmt, at);
      case StmtKind::Let: {
        const Expr value = guarded(stmt->value, at);
        if (varies(value)) varying_.push_back(stmt->variable);
        return let(stmt->variable, value, assign(stmt->body[0], at));
      }
      default:
        if (varies(guarded(stmt->value, at))) refuse_divergence();
        return while_loop(stmt->value, assign(stmt->body[0], at));
    }
  }

 private:
  [[noreturn]] static void refuse_divergence() {
    throw Unsupported("threads would run a loop that holds a barrier different numbers of times");
  }

  bool varies(const Expr& expr) const {
    return std::ranges::any_of(varying_, [&](const Expr& name) { return uses(expr, name); });
  }

  Expr coordinate(int axis, const Place& at) const {
    if (at.sizes[axis] == 1) return integer(DType::Int64, 0);
    std::int64_t below = 1;
    for (int lower = 0; lower < axis; ++lower) below *= at.sizes[lower];
    const Expr quotient = launch_.thread / below;
    return below * at.sizes[axis] == at.threads() ? quotient : quotient % at.sizes[axis];
  }

  /// A value that all threads work out, but which may read memory only in those that get here.
  Expr guarded(const Expr& value, const Place& at) const {
    if (!value->reads_memory || at.threads() == 1) return value;
    return select(at.guard & (launch_.thread < at.threads()), value, cast(value.dtype(), 0));
  }

  /// Of the threads that differ only along axes that nothing is bound to, the first does the work.
  Stmt section(const Stmt& stmt, const Place& at) const {
    if (is_empty(stmt)) return stmt;
    Expr guard = at.guard;
    for (int axis = 0; axis < 3; ++axis) {
      if (!at.bound[axis]) guard = guard & (coordinate(axis, at) == 0);
    }
    return for_loop(launch_.thread, at.threads(), if_then(guard, stmt), LoopKind::ThreadX);
  }

  Stmt sequence(const Stmt& stmt, const Place& at) {
    std::vector<Stmt> parts;
    std::vector<Stmt> plain;
    for (const Stmt& child : stmt->body) {
      if (!has_loop(child, is_thread) && !steers_pipeline(child)) {
        plain.push_back(child);
        continue;
      }
      parts.push_back(section(block(std::exchange(plain, {})), at));
      parts.push_back(assign(child, at));
    }
    parts.push_back(section(block(plain), at));
    return block(parts);
  }

  Stmt threads(const Stmt& stmt, Place at) {
    if (std::ranges::count(at.bound, true) == 0) {
      find_sizes(stmt, at.facts, at.sizes);
      std::int64_t team = 1;
      visit(stmt, [&](const Stmt& inner) { team = std::max(team, team_size(inner)); });
      at.sizes[0] = ceil_div(at.sizes[0], team) * team;
      if (at.threads() > max_threads) {
        throw Unsupported(fmt::format("a block would have {} threads, and can have at most {}",
                                      at.threads(), max_threads));
      }
      launch_.threads = std::max(launch_.threads, at.threads());
      at.facts.enter_loop(launch_.thread, at.threads());
    }
    const int axis = axis_of(stmt);
    const Expr which = coordinate(axis, at);
    at.bound[axis] = true;
    if (!is_constant(stmt->value, at.sizes[axis])) at.guard = at.guard & (which < stmt->value);
    return assign(substitute(stmt->body[0], {{stmt->variable, which}}), at);
  }

  Stmt loop(const Stmt& stmt, Place at) {
    Expr extent = guarded(stmt->value, at);
    if (varies(extent)) {
      at.guard = at.guard & (stmt->variable < extent);
      extent = bounds_of(extent, {{launch_.thread, {0, at.threads() - 1}}}).max;
      if (!extent.defined() || varies(extent)) refuse_divergence();
    }
    at.facts.enter_loop(stmt->variable, extent);
    return for_loop(stmt->variable, extent, assign(stmt->body[0], at));
  }

  Stmt branch(const Stmt& stmt, const Place& at) {
    const Expr test = guarded(stmt->value, at);
    const bool diverges = varies(test);
    const Expr condition = diverges && test->reads_memory ? variable("holds", DType::Bool) : test;
    if (diverges) varying_.push_back(condition);
    std::vector<Stmt> sides;
    for (std::size_t side = 0; side < 2; ++side) {
      Place inside = at;
      inside.facts = facts_inside(stmt, side, at.facts);
      if (diverges) inside.guard = at.guard & (side == 0 ? condition : !condition);
      sides.push_back(assign(stmt->body[side], inside));
    }
    if (!diverges) return if_then(test, sides[0], sides[1]);
    return same(condition, test) ? block(sides) : let(condition, test, block(sides));
  }

  /// Within loops over threads there is a copy for each of their iterations. Those of neighbouring
  /// threads are interleaved, which spreads them over the banks of shared memory.
  Stmt allocation(const Stmt& stmt, const Place& at) {
    const Tensor& tensor = stmt->tensor;
    const Expr& size = tensor.shape()[0];
    std::int64_t copies = 1;
    Expr copy = 0;
    for (int axis = 0; axis < 3; ++axis) {
      if (!at.bound[axis]) continue;
      copy = copy + coordinate(axis, at) * copies;
      copies *= at.sizes[axis];
    }
    if (copies == 1) return allocate(tensor, assign(stmt->body[0], at));
    const Tensor all = make_tensor(tensor.name(), tensor.dtype(), {simplify(size * copies)});
    const auto place = [&](const Indices& index) {
      return Indices{at.bound[0] ? index[0] * copies + copy : copy * size + index[0]};
    };
    return allocate(all, assign(redirect(stmt->body[0], tensor, all, place), at));
  }

  Launch& launch_;
  std::vector<Expr> varying_;  ///< What may differ between threads.
};

}  // namespace

void assign_threads(Launch& launch) {
  Stmt& body = launch.function.body;
  if (!has_loop(body, is_thread)) body = share_independent_loops(body);
  body = ThreadAssigner(launch).assign(body, {launch.facts()});
}

}  // namespace tw::gpu
