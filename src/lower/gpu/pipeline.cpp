// With n buffers, turn t of the loop copies for iteration t and does the rest of iteration t - n +
// 1:
//
//   wait until at most n - 2 groups of copies are pending; barrier
//   start the plain copies into buffer t % n, and load the operands of the others
//   close the group
//   the rest, which reads buffer (t - n + 1) % n
//   compute and store the other copies
#include <algorithm>
#include <bit>

#include <fmt/format.h>

#include "lower/gpu/instructions.h"

namespace tw::gpu {
namespace {

constexpr int oldest_asynchronous_arch = 80;

Stmt instruction(std::string name, std::vector<Expr> operands = {}) {
  return evaluate(call(DType::Int32, std::move(name), std::move(operands)));
}

/// Maps each statement that holds no other, and drops what is then empty or unused.
Stmt map_leaves(const Stmt& stmt, const std::vector<Tensor>& unallocated, const StmtFunction& map) {
  if (stmt->kind != StmtKind::Block && stmt->body.empty()) return map(stmt);
  const Stmt result = map_children(
      stmt, {}, [&](const Stmt& child) { return map_leaves(child, unallocated, map); });
  if (stmt->kind == StmtKind::Block) return result;
  if (std::ranges::all_of(result->body, is_empty)) return block();
  if (stmt->kind != StmtKind::Allocate) return result;
  const bool stays = !is_among(stmt->tensor, unallocated) &&
                     is_among(stmt->tensor, free_names(result->body[0]).tensors);
  return stays ? result : result->body[0];
}

/// The one load that a value is computed from, with its guard. Using it later hides the wait for
/// it.
std::optional<PlainCopy> only_load(Expr value) {
  Expr guard = true;
  while (value->kind != Kind::Load) {
    const auto reads = [](const Expr& arg) { return arg->reads_memory; };
    if (value->kind == Kind::Select && !reads(value->args[0]) && reads(value->args[1])) {
      guard = guard & value->args[0];
      value = Expr(value->args[1]);
    } else if (value->kind != Kind::Select && value->kind != Kind::Require &&
               std::ranges::count_if(value->args, reads) == 1) {
      value = Expr(*std::ranges::find_if(value->args, reads));
    } else {
      return std::nullopt;
    }
  }
  return PlainCopy{guard, value};
}

class Pipeliner {
 public:
  Pipeliner(const std::vector<Tensor>& copies, int buffers, bool is_asynchronous)
      : copies_(copies), buffers_(buffers), is_asynchronous_(is_asynchronous) {
    for (const Tensor& copy : copies) {
      // It keeps the identity, by which its swizzle is known.
      TensorNode ring = *copy.operator->();
      ring.shape.insert(ring.shape.begin(), integer(DType::Int64, buffers));
      rings_.emplace_back(std::make_shared<const TensorNode>(std::move(ring)));
    }
  }

  Stmt run(const Stmt& stmt) {
    if (stmt->kind == StmtKind::For && allocates_copy(stmt->body[0])) return rotate(stmt);
    return map_children(stmt, {}, [&](const Stmt& child) { return run(child); });
  }

 private:
  bool allocates_copy(const Stmt& stmt) const {
    if (stmt->kind == StmtKind::Allocate && is_among(stmt->tensor, copies_)) return true;
    return stmt->kind != StmtKind::For && std::ranges::any_of(stmt->body, [&](const Stmt& child) {
             return allocates_copy(child);
           });
  }

  bool fills(const Stmt& stmt) const {
    return stmt->kind == StmtKind::Store && is_among(stmt->tensor, copies_);
  }

  bool goes_directly(const Stmt& fill) const {
    return is_asynchronous_ && as_plain_copy(fill->value);
  }

  Stmt start(const Stmt& fill) {
    if (!fills(fill)) return block();
    if (goes_directly(fill)) return fill;
    const std::optional<PlainCopy> part = only_load(fill->value);
    const Expr value = part ? under_guards({part->guard}, part->load) : fill->value;
    Tensor& held = held_[fill->tensor->id];
    if (!held.defined()) {
      // Threads beyond the end of a row must not seem to own the start of the next.
      Shape shape = fill->tensor.shape();
      if (const auto row = shape.empty() ? std::nullopt : as_integer(shape.back()); row > 0)
        shape.back() = std::bit_ceil<std::uint64_t>(*row);
      held = make_tensor(fill->tensor.name() + "_held", value.dtype(), shape);
    }
    return store(held, fill->indices, value);
  }

  Stmt finish(const Stmt& fill) const {
    if (!fills(fill) || goes_directly(fill)) return block();
    const Expr held = held_.at(fill->tensor->id)(fill->indices);
    const std::optional<PlainCopy> part = only_load(fill->value);
    return store(fill->tensor, fill->indices,
                 part ? substitute(fill->value, {{part->load, held}}) : held);
  }

  /// A part of the loop's body for one iteration, in that iteration's buffers.
  Stmt part(const Stmt& loop, const Expr& iteration, const StmtFunction& choose) const {
    Stmt body =
        substitute(map_leaves(loop->body[0], copies_, choose), {{loop->variable, iteration}});
    if (is_empty(body)) return body;
    for (const Tensor& ring : rings_) {
      body = redirect(body, ring, ring, [&](Indices at) {
        at.insert(at.begin(), iteration % buffers_);
        return at;
      });
    }
    return if_then((iteration >= 0) & (iteration < loop->value), body);
  }

  Stmt rotate(const Stmt& loop) {
    const Expr turn = size_variable(loop->variable->name);
    std::vector<Expr> addresses;
    for (const Tensor& ring : rings_)
      addresses.push_back(address_of(ring, Indices(ring.rank(), 0)));
    const auto if_asynchronous = [&](std::string name) {
      return is_asynchronous_ ? instruction(std::move(name)) : block();
    };
    Stmt body = block({
        if_asynchronous(fmt::format("wait_copies<{}>", buffers_ - 2)),
        instruction("next_buffers", addresses),
        part(loop, turn, [&](const Stmt& leaf) { return start(leaf); }),
        if_asynchronous("commit_copies"),
        part(loop, turn - (buffers_ - 1),
             [&](const Stmt& leaf) { return fills(leaf) ? block() : leaf; }),
        part(loop, turn, [&](const Stmt& leaf) { return finish(leaf); }),
    });
    for (const auto& [id, held] : held_) body = allocate(held, body);
    body = for_loop(turn, loop->value + (buffers_ - 1), body);
    for (const Tensor& ring : rings_) body = allocate(ring, body);
    return body;
  }

  const std::vector<Tensor>& copies_;
  std::vector<Tensor> rings_;
  std::map<std::uint64_t, Tensor> held_;  ///< By copy: what waits in registers during a turn.
  int buffers_;
  bool is_asynchronous_;
};

bool calls(const Stmt& stmt, std::string_view prefix) {
  return stmt->kind == StmtKind::Evaluate && stmt->value->kind == Kind::Call &&
         stmt->value->name.starts_with(prefix);
}

}  // namespace

Stmt DeviceInstructions::pipeline(const Stmt& loops, const std::vector<Tensor>& copies,
                                  int buffers) const {
  if (!has_loop(loops, is_thread) || has_loop(loops, is_block)) return loops;
  return Pipeliner(copies, buffers, has_asynchronous_copies(target_)).run(loops);
}

bool steers_pipeline(const Stmt& stmt) {
  return calls(stmt, "wait_copies") || calls(stmt, "next_buffers") || calls(stmt, "commit_copies");
}

std::vector<Tensor> rings_of(const Stmt& stmt) {
  std::vector<Tensor> rings;
  if (!calls(stmt, "next_buffers")) return rings;
  for (const Expr& address : stmt->value->args) rings.push_back(address->tensor);
  return rings;
}

bool has_asynchronous_copies(const Target& target) {
  return target.device == DeviceKind::Cuda && target.cuda_arch >= oldest_asynchronous_arch;
}

std::optional<PlainCopy> as_plain_copy(Expr value) {
  Expr guard = true;
  while (value->kind == Kind::Select) {
    guard = te::conjoin(guard, value->args[0]);
    value = Expr(value->args[1]);
  }
  if (value->kind != Kind::Load || !std::ranges::all_of(value->args, is_index)) return std::nullopt;
  return PlainCopy{guard, value};
}

}  // namespace tw::gpu
