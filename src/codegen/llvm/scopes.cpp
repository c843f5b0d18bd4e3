#include "codegen/llvm/scopes.h"

#include <algorithm>
#include <bit>

#include "support/check.h"

namespace tw {

Scopes::Scopes(llvm::IRBuilder<>& builder, Facts facts) : builder_(builder) {
  scopes_.push_back({std::move(facts)});
}

void Scopes::enter_loop(llvm::Instruction* before, Facts facts) {
  scopes_.push_back({std::move(facts), before});
  ++top_;
}

void Scopes::enter_block(Facts facts) { enter_loop(nullptr, std::move(facts)); }

void Scopes::enter_guard() {
  enter_block({});
  scopes_.back().is_guard = true;
}

void Scopes::leave() {
  scopes_.pop_back();
  --top_;
}

int Scopes::nearest_block() const {
  int scope = top_;
  while (scopes_[scope].is_guard) --scope;
  return scope;
}

void Scopes::bind(std::uint64_t id, llvm::Value* value) { bindings_[id] = {value, top_}; }

llvm::Value* Scopes::lookup(std::uint64_t id) const {
  const auto found = bindings_.find(id);
  ensure(found != bindings_.end(), "generated code uses an unbound name");
  return found->second.value;
}

int Scopes::bit_of(const Tensor& tensor) {
  return bits_.try_emplace(tensor->id, bits_.size() % written_.size()).first->second;
}

const Traits& Scopes::traits(const Expr& expr) {
  if (const auto found = traits_.find(expr); found != traits_.end()) return found->second;
  const bool loads = expr->kind == Kind::Load;
  Traits result{.reads = loads ? std::uint64_t{1} << bit_of(expr->tensor) : 0,
                .needs_guard = expr->kind == Kind::Require || (loads && !expr->in_bounds),
                .calls = expr->kind == Kind::Call};
  if (expr->kind == Kind::Var) result.names = {expr->id};
  if (expr->tensor.defined()) result.names = {expr->tensor->id};
  for (const Expr& arg : expr->args) {
    const Traits& part = traits(arg);
    std::vector<std::uint64_t> names;
    std::ranges::set_union(result.names, part.names, std::back_inserter(names));
    result = {std::move(names), result.reads | part.reads, result.needs_guard || part.needs_guard,
              result.calls || part.calls};
  }
  return traits_[expr] = std::move(result);
}

int Scopes::level(const Expr& expr) {
  int deepest = 0;
  for (const std::uint64_t id : traits(expr).names) {
    if (const auto found = bindings_.find(id); found != bindings_.end()) {
      deepest = std::max(deepest, found->second.scope);
    }
  }
  return deepest;
}

bool Scopes::is_current(const Known& known, std::uint64_t reads) const {
  for (; reads != 0; reads &= reads - 1) {
    if (written_[std::countr_zero(reads)] > known.time) return false;
  }
  return true;
}

llvm::Value* Scopes::get(const Expr& expr, int lanes, Make make) {
  const Traits& about = traits(expr);
  if (about.calls) return make();
  for (int scope = top_; scope >= 0; --scope) {
    const auto found = scopes_[scope].known.find(expr);
    if (found == scopes_[scope].known.end()) continue;
    const Known& known = found->second;
    if (known.lanes == lanes && is_current(known, about.reads)) return known.value;
  }

  int loop = about.is_pure() ? level(expr) + 1 : top_ + 1;
  while (loop <= top_ && scopes_[loop].before_loop == nullptr) ++loop;
  if (loop > top_) {
    llvm::Value* value = make();
    scopes_[about.needs_guard ? top_ : nearest_block()].known[expr] = {value, lanes, time_};
    return value;
  }
  const llvm::IRBuilder<>::InsertPointGuard restore(builder_);
  builder_.SetInsertPoint(scopes_[loop].before_loop);
  const int top = std::exchange(top_, loop - 1);
  llvm::Value* value = make();
  scopes_[top_].known[expr] = {value, lanes, time_};
  top_ = top;
  return value;
}

void Scopes::note_writes(const Stmt& stmt) {
  visit(stmt, [&](const Stmt& part) {
    if (part->kind == StmtKind::Store) written_[bit_of(part->tensor)] = ++time_;
    if (part->kind == StmtKind::Evaluate) note_call();
  });
}

void Scopes::note_call() { written_.fill(++time_); }

}  // namespace tw
