// Functions and control flow.
#include <algorithm>
#include <bit>

#include "codegen/llvm/arithmetic.h"
#include "codegen/llvm/emitter.h"
#include "support/check.h"

namespace tw {

Emitter::Emitter(llvm::Module& module, const Target& target, Facts facts)
    : module_(module),
      llvm_(module.getContext()),
      target_(target),
      b_(llvm_),
      scopes_(b_, std::move(facts)) {
  llvm::FastMathFlags flags;
  flags.setAllowContract();
  b_.setFastMathFlags(flags);
}

llvm::Function* Emitter::emit(const Function& function) {
  begin_function(function);
  statement(function.body);
  b_.CreateRet(b_.getInt32(0));
  return function_;
}

llvm::Function* Emitter::begin_function(const Function& function) {
  std::vector<llvm::Type*> types(1 + function.tensors.size(), b_.getPtrTy());
  for (const Expr& scalar : function.scalars) types.push_back(llvm_type(llvm_, scalar.dtype()));
  function_ = llvm::Function::Create(llvm::FunctionType::get(b_.getInt32Ty(), types, false),
                                     llvm::Function::ExternalLinkage, function.name, module_);
  function_->setDoesNotThrow();
  // Without these, LLVM splits 512-bit vectors in two on many CPUs that have them.
  function_->addFnAttr("prefer-vector-width", "512");
  function_->addFnAttr("min-legal-vector-width", "512");
  llvm::Argument* argument = function_->arg_begin();
  context_ = argument++;
  for (const Tensor& tensor : function.tensors) {
    argument->addAttr(llvm::Attribute::NoAlias);
    argument->setName(tensor.name().c_str());
    scopes_.bind(tensor->id, argument++);
  }
  for (const Expr& scalar : function.scalars) scopes_.bind(scalar->id, argument++);
  b_.SetInsertPoint(new_block("entry"));
  return function_;
}

llvm::BasicBlock* Emitter::new_block(const char* name) {
  return llvm::BasicBlock::Create(llvm_, name, function_);
}

llvm::Value* Emitter::stack_memory(llvm::Type* type) {
  llvm::BasicBlock& entry = function_->getEntryBlock();
  llvm::AllocaInst* memory = llvm::IRBuilder<>(&entry, entry.begin()).CreateAlloca(type);
  if (module_.getDataLayout().getTypeAllocSize(type) >= cache_line) {
    memory->setAlignment(llvm::Align(cache_line));
  }
  return memory;
}

void Emitter::branch(Value* condition, Action then, Action otherwise) {
  llvm::BasicBlock* then_block = new_block("then");
  llvm::BasicBlock* else_block = new_block("else");
  llvm::BasicBlock* end = otherwise ? new_block("end") : else_block;
  b_.CreateCondBr(condition, then_block, else_block);
  for (const auto& [start, action] : {std::pair{then_block, then}, {else_block, otherwise}}) {
    if (!action) continue;
    b_.SetInsertPoint(start);
    action();
    b_.CreateBr(end);
  }
  b_.SetInsertPoint(end);
}

void Emitter::scoped(const Stmt& stmt, Facts facts) {
  scopes_.enter_block(std::move(facts));
  statement(stmt);
  scopes_.leave();
}

void Emitter::statement(const Stmt& stmt) {
  switch (stmt->kind) {
    case StmtKind::Block:
      if (lanes_ > 1 && store_interleaved(stmt->body)) return;
      for (const Stmt& part : stmt->body) statement(part);
      return;
    case StmtKind::For:
      ensure(!varies(stmt->value), "the extent of a loop differs between lanes");
      if (stmt->loop == LoopKind::Vectorized) return vector_loop(stmt);
      if (stmt->loop == LoopKind::Parallel) return parallel_loop(stmt);
      return counted_loop(stmt, b_.getInt64(0), value(stmt->value));
    case StmtKind::While: return while_loop(stmt);
    case StmtKind::If: return conditional(stmt);
    case StmtKind::Let: {
      Value* bound = value(stmt->value);
      scopes_.enter_block(scopes_.facts());
      scopes_.bind(stmt->variable->id, bound);
      const bool is_vector = varies(stmt->value);
      if (is_vector) vector_lets_.push_back(stmt->variable->id);
      statement(stmt->body[0]);
      if (is_vector) vector_lets_.pop_back();
      return scopes_.leave();
    }
    case StmtKind::Allocate: return allocation(stmt);
    case StmtKind::Store: return store(stmt);
    case StmtKind::Prefetch: {
      const Expr offset =
          lanes_ > 0 ? substitute(stmt->indices[0], {{lane_, 0}}) : stmt->indices[0];
      // For reading, into the second-level cache, as data.
      b_.CreateIntrinsic(llvm::Intrinsic::prefetch, {b_.getPtrTy()},
                         {pointer(stmt->tensor, Polynomial(offset)), b_.getInt32(0), b_.getInt32(2),
                          b_.getInt32(1)});
      return;
    }
    case StmtKind::Evaluate: value(stmt->value); return;
    case StmtKind::Return:
      b_.CreateRet(b_.CreateTrunc(value(stmt->value), b_.getInt32Ty()));
      return b_.SetInsertPoint(new_block("unreachable"));
  }
}

void Emitter::counted_loop(const Stmt& loop, Value* begin, Value* end) {
  llvm::BasicBlock* before = b_.GetInsertBlock();
  llvm::BasicBlock* body = new_block("loop");
  llvm::BasicBlock* after = new_block("after");
  Facts facts = scopes_.facts();
  facts.enter_loop(loop->variable, loop->value);
  scopes_.enter_loop(b_.CreateCondBr(b_.CreateICmpSLT(begin, end), body, after), std::move(facts));
  scopes_.note_writes(loop);

  b_.SetInsertPoint(body);
  llvm::PHINode* counter = b_.CreatePHI(b_.getInt64Ty(), 2, loop->variable->name.c_str());
  counter->addIncoming(begin, before);
  scopes_.bind(loop->variable->id, counter);
  statement(loop->body[0]);
  Value* next = b_.CreateAdd(counter, b_.getInt64(1), "", true, true);
  counter->addIncoming(next, b_.GetInsertBlock());
  b_.CreateCondBr(b_.CreateICmpNE(next, end), body, after);

  scopes_.leave();
  b_.SetInsertPoint(after);
}

void Emitter::while_loop(const Stmt& loop) {
  llvm::BasicBlock* test = new_block("while");
  llvm::BasicBlock* body = new_block("loop");
  llvm::BasicBlock* after = new_block("after");
  Value* turns = stack_memory(b_.getInt64Ty());
  b_.CreateStore(b_.getInt64(0), turns);
  scopes_.enter_loop(b_.CreateBr(test), scopes_.facts());
  scopes_.note_writes(loop);
  b_.SetInsertPoint(test);
  Value* proceed = value(loop->value);
  bool may_fault = false;
  visit_exprs(loop, [&](const Expr& e) { may_fault = may_fault || e->kind == Kind::Require; });
  if (may_fault) {
    // After a fault the loop works on zeros, and might never end.
    llvm::LoadInst* fault = b_.CreateLoad(b_.getPtrTy(), context_field("fault"));
    fault->setAtomic(llvm::AtomicOrdering::Monotonic);
    proceed = b_.CreateAnd(proceed, b_.CreateIsNull(fault));
  }
  b_.CreateCondBr(proceed, body, after);
  b_.SetInsertPoint(body);
  statement(loop->body[0]);
  allow_interruption(turns);
  b_.CreateBr(test);
  scopes_.leave();
  b_.SetInsertPoint(after);
}

void Emitter::vector_loop(const Stmt& loop) {
  ensure(lanes_ == 0 && as_integer(loop->value) > 0, "a vectorized loop was not lowered");
  lane_ = loop->variable;
  // Another copy of the loop may have been serial, and have bound the variable more deeply.
  scopes_.unbind(lane_->id);
  // Between blocks, LLVM keeps a vector as scalars if it is longer than a register and no power of
  // two. So such a loop goes in pieces.
  const int extent = static_cast<int>(*as_integer(loop->value));
  for (int first = 0; first < extent; first += lanes_) {
    const int rest = extent - first;
    lanes_ = 4 * rest <= target_.vector_bytes() ? rest
                                                : static_cast<int>(std::bit_floor<unsigned>(rest));
    const Stmt body =
        first == 0 ? loop->body[0] : substitute(loop->body[0], {{lane_, lane_ + first}});
    // LLVM tests a mask lane by lane unless it is a power of two long, so it gets idle lanes.
    if (body->kind == StmtKind::If && varies(body->value) &&
        !std::has_single_bit<unsigned>(lanes_)) {
      lanes_ = static_cast<int>(std::bit_ceil<unsigned>(rest));
      llvm::SmallVector<llvm::Constant*> is_used(lanes_, b_.getFalse());
      std::fill_n(is_used.begin(), rest, b_.getTrue());
      active_ = llvm::ConstantVector::get(is_used);
    }
    statement(body);
    active_ = nullptr;
  }
  lanes_ = 0;
}

void Emitter::conditional(const Stmt& stmt) {
  Value* condition = value(stmt->value);
  if (varies(stmt->value)) {
    masked(condition, stmt->body[0]);
    return masked(b_.CreateNot(condition), stmt->body[1]);
  }
  const auto side = [&](bool holds) {
    Facts facts = scopes_.facts();
    facts.assume(stmt->value, holds);
    scoped(stmt->body[holds ? 0 : 1], std::move(facts));
  };
  if (is_empty(stmt->body[1])) return branch(condition, [&] { side(true); });
  branch(condition, [&] { side(true); }, [&] { side(false); });
}

void Emitter::masked(Value* mask, const Stmt& stmt) {
  if (is_empty(stmt)) return;
  Value* outside = std::exchange(active_, both(active_, mask));
  branch(b_.CreateOrReduce(active_), [&] { scoped(stmt, scopes_.facts()); });
  active_ = outside;
}

void Emitter::allocation(const Stmt& stmt) {
  const bool on_stack = !stmt->value.defined();
  Value* memory = nullptr;
  if (on_stack) {
    const auto count = as_integer(product(stmt->tensor.shape()));
    ensure(count.has_value(), "an allocation on the stack has no fixed size");
    memory = stack_memory(
        llvm::ArrayType::get(element_type(stmt->tensor), std::max<std::int64_t>(*count, 1)));
    b_.CreateLifetimeStart(memory);
  } else if (stmt->value->kind == Kind::Address) {
    memory = pointer(stmt->value->tensor, Polynomial(stmt->value->args[0]));
    if (thread_ != nullptr) own_scratch_.push_back(stmt->tensor);
  } else {
    memory = b_.CreateIntToPtr(value(stmt->value), b_.getPtrTy());
  }
  scopes_.enter_block(scopes_.facts());
  scopes_.bind(stmt->tensor->id, memory);
  statement(stmt->body[0]);
  scopes_.leave();
  if (on_stack) b_.CreateLifetimeEnd(memory);
}

}  // namespace tw
