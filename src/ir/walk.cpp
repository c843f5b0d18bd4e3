#include "ir/walk.h"

#include <array>
#include <memory_resource>
#include <unordered_set>

namespace tw {
namespace {

/// Most walks are short, and would otherwise spend their time in the allocator.
class Arena {
 public:
  std::pmr::memory_resource* resource() { return &resource_; }

 private:
  std::array<std::byte, 2048> buffer_;
  std::pmr::monotonic_buffer_resource resource_{buffer_.data(), buffer_.size()};
};

struct LowWord {
  std::size_t operator()(const ExprHash& hash) const noexcept { return hash.low; }
};

class Transformer {
 public:
  explicit Transformer(const ExprFunction& function) : function_(function) {}

  Expr operator()(const Expr& expr) {
    if (expr->args.empty()) return function_(expr);
    if (const auto found = done_.find(expr->hash); found != done_.end()) return found->second;
    Expr result = function_(map_children(expr, std::ref(*this)));
    done_.emplace(expr->hash, result);
    return result;
  }

 private:
  const ExprFunction& function_;
  Arena arena_;
  std::pmr::unordered_map<ExprHash, Expr, LowWord> done_{arena_.resource()};
};

class Visitor {
 public:
  explicit Visitor(const std::function<void(const Expr&)>& function) : function_(function) {}

  void operator()(const Expr& expr) {
    if (!seen_.insert(expr->hash).second) return;
    for (const Expr& arg : expr->args) (*this)(arg);
    function_(expr);
  }

 private:
  const std::function<void(const Expr&)>& function_;
  Arena arena_;
  std::pmr::unordered_set<ExprHash, LowWord> seen_{arena_.resource()};
};

}  // namespace

Expr map_children(const Expr& expr, const ExprFunction& function) {
  std::vector<Expr> args;  // Empty while nothing has changed.
  for (std::size_t i = 0; i < expr->args.size(); ++i) {
    Expr mapped = function(expr->args[i]);
    if (mapped.operator->() == expr->args[i].operator->()) continue;
    if (args.empty()) args = expr->args;
    args[i] = std::move(mapped);
  }
  return args.empty() ? expr : with_args(expr, std::move(args));
}

Expr transform(const Expr& expr, const ExprFunction& function) {
  return Transformer(function)(expr);
}

Stmt transform(const Stmt& stmt, const ExprFunction& function) {
  Transformer transformer(function);
  return map_exprs(stmt, std::ref(transformer));
}

void visit(const Expr& expr, const std::function<void(const Expr&)>& function) {
  Visitor visitor(function);
  visitor(expr);
}

void visit_distinct(const Stmt& stmt, const std::function<void(const Expr&)>& function) {
  Visitor visitor(function);
  visit(stmt, [&](const Stmt& inner) {
    for (const Expr& index : inner->indices) visitor(index);
    if (inner->value.defined()) visitor(inner->value);
  });
}

Expr substitute(const Expr& expr, const ExprMap<Expr>& replacements) {
  return transform(expr, [&](const Expr& node) {
    const auto found = replacements.find(node);
    return found == replacements.end() ? node : cast(node.dtype(), found->second);
  });
}

Expr substitute(const Expr& expr, std::span<const Expr> from, std::span<const Expr> to) {
  ExprMap<Expr> replacements;
  for (std::size_t i = 0; i < from.size(); ++i) replacements.emplace(from[i], to[i]);
  return substitute(expr, replacements);
}

bool uses(const Expr& expr, const Expr& variable) {
  bool found = false;
  visit(expr, [&](const Expr& node) { found = found || same(node, variable); });
  return found;
}

bool uses_any(const Expr& expr, const ExprMap<bool>& variables) {
  bool found = false;
  if (!variables.empty())
    visit(expr, [&](const Expr& node) { found = found || variables.contains(node); });
  return found;
}

ExprMap<bool> as_set(std::span<const Expr> exprs) {
  ExprMap<bool> set;
  for (const Expr& expr : exprs) set.emplace(expr, true);
  return set;
}

}  // namespace tw
