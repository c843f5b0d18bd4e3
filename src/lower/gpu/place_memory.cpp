#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "ir/interval.h"
#include "ir/simplify.h"
#include "lower/gpu/instructions.h"
#include "tilewright/error.h"

namespace tw::gpu {
namespace {

/// Twice what a thread's registers hold. The device keeps the excess in its own memory.
constexpr std::int64_t max_private_bytes = 2048;

/// Finds whether every access to an array is at one function of the thread plus a constant, and
/// whether those elements differ between threads. Each thread can then keep its own.
class Ownership {
 public:
  Ownership(const Stmt& allocation, const Launch& launch, const Facts& facts)
      : tensor_(allocation->tensor), thread_(launch.thread) {
    look_at(allocation->body[0], facts, 0);
    for (auto& [offset, place] : places_) place = count_++;
    is_regular_ = is_regular_ && count_ * size_of(tensor_.dtype()) <= max_private_bytes;
  }

  bool is_exclusive() const {
    if (!is_regular_ || !base_) return false;
    const Expr base = base_->to_expr();
    std::set<std::int64_t> taken;
    for (std::int64_t thread = 0; thread < threads_; ++thread) {
      const auto first = as_integer(substitute(base, {{thread_, thread}}));
      if (!first) return false;
      for (const auto& [offset, place] : places_) {
        if (!taken.insert(*first + offset).second) return false;
      }
    }
    return true;
  }

  Stmt in_registers(const Stmt& body) const {
    const Tensor own = make_tensor(tensor_.name(), tensor_.dtype(), {count_});
    return allocate(own, redirect(body, tensor_, own, [&](const Indices& index) {
                      return Indices{places_.at(offsets_.at(index[0]))};
                    }));
  }

 private:
  /// `threads` run the section around `stmt`; outside sections it is 0.
  void look_at(const Stmt& stmt, const Facts& facts, std::int64_t threads) {
    if (!is_regular_) return;
    if (stmt->kind == StmtKind::For && is_thread(stmt->loop)) threads = *as_integer(stmt->value);
    const auto on_node = [&](const Expr& node) {
      if (node->kind == Kind::Load && same(node->tensor, tensor_))
        note(node->args[0], facts, threads);
      if (node->kind == Kind::Address && same(node->tensor, tensor_)) is_regular_ = false;
    };
    if (stmt->value.defined()) visit(stmt->value, on_node);
    for (const Expr& index : stmt->indices) visit(index, on_node);
    if (stmt->kind == StmtKind::Store && same(stmt->tensor, tensor_)) {
      note(stmt->indices[0], facts, threads);
    }
    for (std::size_t i = 0; i < stmt->body.size(); ++i) {
      const bool learns = stmt->kind == StmtKind::For || stmt->kind == StmtKind::If;
      look_at(stmt->body[i], learns ? facts_inside(stmt, i, facts) : facts, threads);
    }
  }

  void note(const Expr& index, const Facts& facts, std::int64_t threads) {
    const Polynomial position(index);
    if (!base_) base_ = position - position.constant_term();
    // Under a tail's guard, a coordinate that has only one value is missing from the index.
    const Range offset = facts.range(position - *base_);
    is_regular_ = is_regular_ && threads > 0 && is_index(index) && offset.min == offset.max &&
                  offsets_.try_emplace(index, offset.min).first->second == offset.min;
    places_[offset.min] = 0;
    threads_ = std::max(threads_, threads);
  }

  Tensor tensor_;
  Expr thread_;
  bool is_regular_ = true;
  std::int64_t threads_ = 0, count_ = 0;
  std::optional<Polynomial> base_;
  ExprMap<std::int64_t> offsets_;                ///< From the base, by index.
  std::map<std::int64_t, std::int64_t> places_;  ///< In the thread's own array, by offset.
};

class MemoryPlanner {
 public:
  explicit MemoryPlanner(Launch& launch) : launch_(launch) {}

  std::vector<Tensor> run(std::int64_t shared_limit) {
    launch_.function.body = lift(launch_.function.body, launch_.facts(), false);
    std::set<std::uint64_t> read_by_warps;
    visit(launch_.function.body, [&](const Stmt& stmt) {
      if (stmt->kind != StmtKind::Evaluate || steers_pipeline(stmt)) return;
      for (const Expr& operand : stmt->value->args) {
        if (operand->kind == Kind::Address) read_by_warps.insert(operand->tensor->id);
      }
    });
    // Of the rest, the smallest are used most for their size.
    std::ranges::stable_sort(lifted_, {}, [&](const Lifted& array) {
      return std::pair(!read_by_warps.contains(array.tensor->id), array.bytes);
    });
    std::vector<Tensor> global;
    for (const Lifted& array : lifted_) {
      if (!array.per_thread && array.bytes <= shared_limit - launch_.shared_bytes()) {
        const Expr size = max(array.size, 1);
        move(array.tensor,
             launch_.shared.emplace_back(
                 make_tensor(array.tensor.name(), array.tensor.dtype(), {size})),
             1, 0);
      } else if (read_by_warps.contains(array.tensor->id)) {
        throw Unsupported(fmt::format(
            "tensor cores read {:?} from shared memory, but it takes {} bytes and {} are left",
            array.tensor.name(), array.bytes, shared_limit - launch_.shared_bytes()));
      } else {
        global.push_back(move_to_global(array));
      }
    }
    return global;
  }

 private:
  struct Lifted {
    Tensor tensor;
    Expr size;
    std::int64_t bytes;  ///< `Range::unbounded` if the size is not a constant.
    bool per_thread;
  };

  /// Takes out each allocation that cannot be private.
  Stmt lift(const Stmt& stmt, const Facts& facts, bool in_section) {
    if (stmt->kind == StmtKind::Store) return stmt;
    if (stmt->kind == StmtKind::Let) ranges_[stmt->variable] = {};
    if (stmt->kind == StmtKind::For) {
      ranges_[stmt->variable] = {0, bounds_of(stmt->value - 1, ranges_).max};
      in_section = in_section || is_thread(stmt->loop);
    }
    std::size_t child = 0;
    const Stmt result = map_children(stmt, {}, [&](const Stmt& inner) {
      return lift(inner, facts_inside(stmt, child++, facts), in_section);
    });
    if (stmt->kind != StmtKind::Allocate) return result;
    const Tensor& tensor = stmt->tensor;
    const auto count = as_integer(tensor.shape()[0]);
    if (in_section && count && *count <= max_private_bytes / size_of(tensor.dtype())) return result;
    if (!in_section) {
      const Ownership ownership(result, launch_, facts);
      if (ownership.is_exclusive()) return ownership.in_registers(result->body[0]);
    }
    // Unrolling repeats an allocation.
    const auto is_it = [&](const Lifted& other) { return same(other.tensor, tensor); };
    if (std::ranges::none_of(lifted_, is_it)) {
      const Expr size = largest_size(tensor, ranges_, launch_.function.scalars);
      const auto most = as_integer(size);
      lifted_.push_back(
          {tensor, size, most ? *most * size_of(tensor.dtype()) : Range::unbounded, in_section});
    }
    return result->body[0];
  }

  void move(const Tensor& from, const Tensor& to, std::int64_t stride, const Expr& start) {
    launch_.function.body = redirect(launch_.function.body, from, to, [&](const Indices& index) {
      return Indices{start + index[0] * stride};
    });
  }

  /// Each block has a part. Within it, the arrays of threads are interleaved.
  Tensor move_to_global(const Lifted& array) {
    const std::int64_t copies = array.per_thread ? launch_.threads : 1;
    const Expr part = array.size * copies;
    const Expr block = (launch_.block[2] * launch_.grid[1] + launch_.block[1]) * launch_.grid[0] +
                       launch_.block[0];
    Expr size = part;
    for (const Expr& extent : launch_.grid) size = size * max(extent, 0);
    const Tensor all = make_tensor(array.tensor.name(), array.tensor.dtype(), {simplify(size)});
    move(array.tensor, all, copies, block * part + (array.per_thread ? launch_.thread : Expr(0)));
    return all;
  }

  Launch& launch_;
  ExprMap<Interval> ranges_;
  std::vector<Lifted> lifted_;
};

}  // namespace

std::vector<Tensor> place_memory(Launch& launch, std::int64_t shared_limit) {
  return MemoryPlanner(launch).run(shared_limit);
}

}  // namespace tw::gpu
