// A GPU's arithmetic is scalar, but one load or store can move 16 aligned bytes. Once loops are
// unrolled, the accesses that could share one are near each other in a run of stores.
#include <algorithm>
#include <map>

#include "ir/scalar.h"
#include "lower/gpu/launch.h"
#include "runtime/abi.h"

namespace tw::gpu {
namespace {

/// Loads under a more deeply nested condition are left alone, which bounds the work.
constexpr int max_guard_depth = 24;

/// An index as a variable part and a constant.
struct Position {
  explicit Position(const Expr& index) {
    const Polynomial whole(index);
    offset = whole.constant_term();
    base = whole - offset;
  }

  /// Whether the variable part is a multiple of `lanes`.
  bool steps_by(std::int64_t lanes) const {
    return std::ranges::all_of(
        base.terms(), [&](const Polynomial::Term& term) { return term.coefficient % lanes == 0; });
  }

  Polynomial base;
  std::int64_t offset;
};

std::int64_t widest(const Tensor& tensor) {
  return tensor.dtype() == DType::Bool ? 1 : abi::device_alignment / size_of(tensor.dtype());
}

Stmt copy_lanes(const Tensor& to, const Expr& to_start, const Tensor& from, const Expr& from_start,
                std::int64_t lanes) {
  const Expr lane = size_variable("lane");
  return for_loop(lane, lanes, store(to, {to_start + lane}, from(from_start + lane)),
                  LoopKind::Vectorized);
}

/// Maps each load in an expression, given a condition under which it may be made. That is `certain`
/// if the load is then really made, or is harmless.
class LoadMapper {
 public:
  using Function = std::function<Expr(const Expr& load, const Expr& guard, bool certain)>;

  explicit LoadMapper(Function function) : function_(std::move(function)) {}

  Expr operator()(const Expr& expr, const Expr& guard = true, bool certain = true) {
    if (!expr->reads_memory) return expr;
    ExprMap<Expr>& done = done_[certain ? 1 : 0][guard];
    if (const auto found = done.find(expr); found != done.end()) return found->second;
    return done[expr] = map(expr, guard, certain);
  }

 private:
  Expr map(const Expr& expr, const Expr& guard, bool certain) {
    if (expr->kind == Kind::Load) {
      Expr load = expr->in_bounds ? function_(expr, true, true) : function_(expr, guard, certain);
      if (!same(load, expr)) return load;
    }
    if (expr->kind != Kind::Select && expr->kind != Kind::Require) {
      return map_children(expr, [&](const Expr& arg) { return (*this)(arg, guard, certain); });
    }
    const Expr& condition = expr->args[0];
    const bool narrows =
        !condition->reads_memory && guard->depth < max_guard_depth && done_[1].size() < max_guards;
    std::vector<Expr> args{(*this)(condition, guard, certain)};
    for (std::size_t side = 1; side < expr->args.size(); ++side) {
      const Expr inner = narrows ? guard & (side == 1 ? condition : !condition) : guard;
      args.push_back((*this)(expr->args[side], inner, certain && narrows));
    }
    return with_args(expr, std::move(args));
  }

  static constexpr std::size_t max_guards = 256;

  Function function_;
  std::array<ExprMap<ExprMap<Expr>>, 2> done_;  ///< By certainty and guard.
};

class RunVectorizer {
 public:
  RunVectorizer(std::vector<Stmt> run, const std::set<std::uint64_t>& aligned)
      : run_(std::move(run)), aligned_(aligned) {
    for (const Stmt& stmt : run_) written_.insert(stmt->tensor->id);
  }

  Stmt vectorize() {
    LoadMapper note([&](const Expr& load, const Expr& guard, bool certain) {
      const Position at(load->args[0]);
      if (certain && is_candidate(load)) families_[key(load, at, guard)].offsets.insert(at.offset);
      return load;
    });
    for (const Stmt& stmt : run_) note(stmt->value);

    LoadMapper replace(
        [&](const Expr& load, const Expr& guard, bool) { return from_vector(load, guard); });
    for (std::size_t first = 0; first < run_.size();) {
      const std::int64_t lanes = count_joint_stores(first);
      const Stmt& stmt = run_[first];
      const Tensor staged = lanes > 1 ? add_vector(stmt->tensor, lanes) : Tensor();
      for (std::int64_t lane = 0; lane < lanes; ++lane) {
        const Expr value = replace(run_[first++]->value);
        result_.push_back(lanes > 1 ? store(staged, {lane}, value)
                                    : store(stmt->tensor, stmt->indices, value));
      }
      if (lanes > 1)
        result_.push_back(copy_lanes(stmt->tensor, stmt->indices[0], staged, 0, lanes));
    }
    Stmt result = block(result_);
    for (std::size_t i = vectors_.size(); i-- > 0;) result = allocate(vectors_[i], result);
    return result;
  }

 private:
  /// The loads that differ only by a constant.
  struct Family {
    std::set<std::int64_t> offsets;
    std::map<std::int64_t, Tensor> vectors;  ///< By their first offset.
  };

  /// Data may decide the index, if the run leaves that data alone.
  bool is_candidate(const Expr& load) const {
    bool changes = false;
    visit(load, [&](const Expr& node) {
      changes = changes || (node->kind == Kind::Load && written_.contains(node->tensor->id));
    });
    return aligned_.contains(load->tensor->id) && !changes;
  }

  static Expr key(const Expr& load, const Position& at, const Expr& guard) {
    return call(DType::Bool, "", {guard, load->tensor(at.base.to_expr())});
  }

  Tensor add_vector(const Tensor& like, std::int64_t lanes) {
    return vectors_.emplace_back(make_tensor(like.name() + "_part", like.dtype(), {lanes}));
  }

  /// The first use of a vector loads it, just before the statement that is being rewritten.
  Expr from_vector(const Expr& load, const Expr& guard) {
    const Position at(load->args[0]);
    const auto found = families_.find(key(load, at, guard));
    if (found == families_.end()) return load;
    Family& family = found->second;
    for (std::int64_t lanes = widest(load->tensor); lanes > 1; lanes /= 2) {
      const std::int64_t first = floor_div(at.offset, lanes) * lanes;
      const auto present = std::distance(family.offsets.lower_bound(first),
                                         family.offsets.lower_bound(first + lanes));
      if (present < lanes || !at.steps_by(lanes)) continue;
      Tensor& vector = family.vectors[first];
      if (!vector.defined()) {
        vector = add_vector(load->tensor, lanes);
        std::vector<Stmt> zeros;
        for (std::int64_t lane = 0; lane < lanes; ++lane) {
          zeros.push_back(store(vector, {lane}, cast(vector.dtype(), 0)));
        }
        result_.push_back(
            if_then(guard, copy_lanes(vector, 0, load->tensor, (at.base + first).to_expr(), lanes),
                    block(zeros)));
      }
      ExprNode element = *vector(at.offset - first).operator->();
      element.in_bounds = true;
      return make_expr(std::move(element));
    }
    return load;
  }

  std::int64_t count_joint_stores(std::size_t first) const {
    const Tensor& tensor = run_[first]->tensor;
    if (!aligned_.contains(tensor->id) || !is_index(run_[first]->indices[0])) return 1;
    const Position at(run_[first]->indices[0]);
    std::int64_t count = 0;
    for (; count < widest(tensor) && first + count < run_.size(); ++count) {
      const Stmt& next = run_[first + count];
      bool reads_it = false;
      visit(next->value, [&](const Expr& node) {
        reads_it = reads_it || (node->kind == Kind::Load && same(node->tensor, tensor));
      });
      const auto gap = (Polynomial(next->indices[0]) - at.base - at.offset).as_constant();
      if (reads_it || !same(next->tensor, tensor) || gap != count) break;
    }
    for (const std::int64_t lanes : {16, 8, 4, 2}) {
      if (count >= lanes && at.steps_by(lanes) && at.offset % lanes == 0) return lanes;
    }
    return 1;
  }

  std::vector<Stmt> run_, result_;
  const std::set<std::uint64_t>& aligned_;
  std::set<std::uint64_t> written_;
  ExprMap<Family> families_;
  std::vector<Tensor> vectors_;
};

/// Unrolling repeats a guard for each copy, which would cut the runs short.
std::vector<Stmt> merge_guards(const std::vector<Stmt>& statements) {
  const auto is_guard = [](const Stmt& stmt) {
    return stmt->kind == StmtKind::If && is_empty(stmt->body[1]) && !stmt->value->reads_memory;
  };
  std::vector<Stmt> merged;
  for (const Stmt& stmt : statements) {
    if (!merged.empty() && is_guard(stmt) && is_guard(merged.back()) &&
        same(stmt->value, merged.back()->value)) {
      merged.back() = if_then(stmt->value, block({merged.back()->body[0], stmt->body[0]}));
    } else {
      merged.push_back(stmt);
    }
  }
  return merged;
}

}  // namespace

Stmt vectorize_accesses(const Stmt& stmt, const std::set<std::uint64_t>& aligned) {
  const auto recurse = [&](const Stmt& child) { return vectorize_accesses(child, aligned); };
  if (stmt->kind == StmtKind::Store) return RunVectorizer({stmt}, aligned).vectorize();
  if (stmt->kind != StmtKind::Block) return map_children(stmt, {}, recurse);
  std::vector<Stmt> result;
  std::vector<Stmt> run;
  for (const Stmt& child : merge_guards(stmt->body)) {
    if (child->kind == StmtKind::Store) {
      run.push_back(child);
      continue;
    }
    result.push_back(RunVectorizer(std::exchange(run, {}), aligned).vectorize());
    result.push_back(recurse(child));
  }
  result.push_back(RunVectorizer(std::move(run), aligned).vectorize());
  return block(result);
}

}  // namespace tw::gpu
