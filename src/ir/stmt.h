#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "ir/expr.h"

namespace tw {

// clang-format off
enum class LoopKind : std::uint8_t {
  Serial, Unrolled, Vectorized, Parallel,
  Independent,  ///< See `te::Builder::begin_independent_for`. A CPU runs it in order.
  BlockX, BlockY, BlockZ, ThreadX, ThreadY, ThreadZ,
};
// clang-format on

constexpr bool is_bound(LoopKind kind) { return kind >= LoopKind::BlockX; }
constexpr bool is_thread(LoopKind kind) { return kind >= LoopKind::ThreadX; }
constexpr bool is_block(LoopKind kind) { return is_bound(kind) && !is_thread(kind); }

/// Such as "unrolled" or "threadIdx.x"; empty for a serial loop.
std::string loop_kind_name(LoopKind kind);

/// The words that begin a loop when it is printed.
inline std::string loop_words(LoopKind kind) {
  return kind == LoopKind::Serial ? "for" : loop_kind_name(kind) + " for";
}

enum class StmtKind : std::uint8_t {
  Block,     ///< `body` in order.
  For,       ///< `body[0]` for each `variable` in [0, `value`).
  While,     ///< `body[0]` while `value` holds.
  If,        ///< `body[0]` if `value` holds, else `body[1]`.
  Let,       ///< `body[0]` with `variable` bound to `value`.
  Allocate,  ///< `body[0]` with memory for `tensor`: at the address `value`, if that is defined.
  Store,     ///< `value` into `tensor` at `indices`.
  Prefetch,  ///< A hint about `tensor` at `indices`, which may lie outside it.
  Evaluate,  ///< `value`, for its effect.
  Return,    ///< Ends the entry function with `value`.
};

struct StmtNode;
using Stmt = std::shared_ptr<const StmtNode>;

struct StmtNode {
  StmtKind kind = StmtKind::Block;
  Expr variable;
  Expr value;
  Tensor tensor;
  Indices indices;
  std::vector<Stmt> body;
  LoopKind loop = LoopKind::Serial;
};

Stmt make_stmt(StmtNode node);
Stmt block(const std::vector<Stmt>& statements = {});
Stmt for_loop(Expr variable, Expr extent, Stmt body, LoopKind kind = LoopKind::Serial);
Stmt while_loop(Expr condition, Stmt body);
Stmt if_then(Expr condition, Stmt then, Stmt otherwise = block());
Stmt let(Expr variable, Expr value, Stmt body);
Stmt allocate(Tensor tensor, Stmt body, Expr address = {});
Stmt store(Tensor tensor, Indices indices, Expr value);
Stmt prefetch(Tensor tensor, Indices indices);
Stmt evaluate(Expr value);
Stmt return_status(Expr value);

bool is_empty(const Stmt& stmt);

using StmtFunction = std::function<Stmt(const Stmt&)>;

/// Maps the expressions and statements directly in `stmt`. Either function may be null.
Stmt map_children(const Stmt& stmt, const ExprFunction& on_expr, const StmtFunction& on_stmt);

/// Applies `function` to each whole expression anywhere in `stmt`.
Stmt map_exprs(const Stmt& stmt, const ExprFunction& function);

void visit(const Stmt& stmt, const std::function<void(const Stmt&)>& function);
void visit_exprs(const Stmt& stmt, const std::function<void(const Expr&)>& function);
Stmt substitute(const Stmt& stmt, const ExprMap<Expr>& replacements);

/// What a statement uses without defining it, each in order of first use.
struct FreeNames {
  std::vector<Tensor> tensors;
  std::vector<Expr> variables;
};
FreeNames free_names(const Stmt& stmt);

/// A loop nest with everything that it needs from its caller.
struct Function {
  std::string name;
  std::vector<Tensor> tensors;
  std::vector<Expr> scalars;
  Stmt body;
};

std::string to_string(const Stmt& stmt);
std::string to_string(const Function& function);

/// Throws an internal error if a name is unbound or an operand has the wrong type or rank.
void verify(const Function& function);

}  // namespace tw
