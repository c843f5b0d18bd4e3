#include "te/independence.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/simplify.h"
#include "support/text.h"
#include "tilewright/error.h"

namespace tw::te {
namespace {

/// Each pair is compared, so later ones are let pass.
constexpr std::size_t max_accesses = 64;

/// The accesses to the outputs that every run makes, at indices that its axes and loops decide.
class CertainAccesses {
 public:
  explicit CertainAccesses(const Definition& definition) : definition_(definition) {
    statement(definition.body);
  }

  std::vector<Expr> writes, all;

 private:
  bool is_foreseen(const Expr& expr) const {
    return !expr->reads_memory &&
           std::ranges::none_of(lets_, [&](const Expr& name) { return uses(expr, name); });
  }

  bool is_same_in_each_run(const Expr& expr) const {
    return is_foreseen(expr) && std::ranges::none_of(definition_.axes, [&](const Expr& axis) {
             return uses(expr, axis);
           });
  }

  bool note(const Expr& element) {
    if (all.size() >= max_accesses || !is_among(element->tensor, definition_.outputs) ||
        !std::ranges::all_of(element->args, [&](const Expr& i) { return is_foreseen(i); })) {
      return false;
    }
    all.push_back(element);
    return true;
  }

  void expression(const Expr& expr) {
    if (!expr->reads_memory || !seen_.emplace(expr, true).second) return;
    if (expr->kind == Kind::Select) return expression(expr->args[0]);
    if (expr->kind == Kind::Load) note(expr);
    for (const Expr& arg : expr->args) expression(arg);
  }

  void statement(const Stmt& stmt) {
    if (stmt->value.defined()) expression(stmt->value);
    if (stmt->kind == StmtKind::Store && note(stmt->tensor(stmt->indices)))
      writes.push_back(all.back());
    if (stmt->kind == StmtKind::Let) lets_.push_back(stmt->variable);
    if (stmt->kind == StmtKind::If || stmt->kind == StmtKind::While ||
        (stmt->kind == StmtKind::For &&
         (!is_same_in_each_run(stmt->value) || can_prove(stmt->value < 1)))) {
      return;
    }
    for (const Stmt& inner : stmt->body) statement(inner);
  }

  const Definition& definition_;
  Indices lets_;
  ExprMap<bool> seen_;
};

/// Whether `later`, one run further along `axis`, is the element that `earlier` is.
bool meet(const Expr& earlier, const Expr& later, const Expr& axis) {
  const auto is_equal = [&](const Expr& a, const Expr& b) {
    return is_constant(simplify(a - substitute(b, {{axis, axis + 1}})), 0);
  };
  return same(earlier->tensor, later->tensor) &&
         std::ranges::equal(earlier->args, later->args, is_equal);
}

}  // namespace

void expect_independent_runs(const Tensor& stage) {
  const Definition& definition = *stage->definition;
  const CertainAccesses accesses(definition);
  for (std::size_t position = 0; position < definition.axes.size(); ++position) {
    const Expr& axis = definition.axes[position];
    if (can_prove(axis->extent < 2)) continue;
    for (const Expr& written : accesses.writes) {
      for (const Expr& other : accesses.all) {
        if (!meet(written, other, axis) && !meet(other, written, axis)) continue;
        throw InvalidModel(fmt::format(
            "axis {} of the builder of {} is not independent: one run writes {}, which its "
            "neighbour uses as {}; make that axis a loop",
            position, quote(stage.name()), to_string(written), to_string(other)));
      }
    }
  }
}

}  // namespace tw::te
