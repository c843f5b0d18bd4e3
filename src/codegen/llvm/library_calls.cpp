#include "codegen/llvm/library_calls.h"

#include <llvm/IR/MDBuilder.h>
#include <llvm/IR/Module.h>

#include "codegen/llvm/arithmetic.h"
#include "codegen/llvm/lanes.h"

namespace tw {
namespace {

using Builder = llvm::IRBuilder<>;
using llvm::Value;

/// `results` with the call's result in one lane, or that result alone if the operands are scalars.
Value* call_in_lane(Builder& b, const Expr& call, llvm::ArrayRef<Value*> operands, Value* results,
                    Value* lane) {
  llvm::Type* type = llvm_type(b.getContext(), call.dtype());
  const std::string name = std::string(math_name(call->function)) + (type->isFloatTy() ? "f" : "");
  const llvm::FunctionCallee callee = b.GetInsertBlock()->getModule()->getOrInsertFunction(
      name, llvm::FunctionType::get(type, std::vector(operands.size(), type), false));
  if (count_lanes(results) == 0) return b.CreateCall(callee, operands);
  std::vector<Value*> scalars;
  for (Value* operand : operands) scalars.push_back(b.CreateExtractElement(operand, lane));
  return b.CreateInsertElement(results, b.CreateCall(callee, scalars), lane);
}

}  // namespace

bool is_library_call(const Expr& expr) {
  return expr->kind == Kind::Math && expr->function > Math::Sqrt && expr->function < Math::Dot;
}

Value* emit_library_call(Builder& b, const Expr& call, llvm::ArrayRef<Value*> operands) {
  Value* results = llvm::PoisonValue::get(operands[0]->getType());
  for (int lane = 0; lane < std::max(count_lanes(results), 1); ++lane)
    results = call_in_lane(b, call, operands, results, b.getInt32(lane));
  return results;
}

// The lanes go through a loop, which keeps code that seldom runs short.
Value* emit_rare_call(Builder& b, const Expr& call, llvm::ArrayRef<Value*> operands,
                      Value* is_usual, Value* usual) {
  llvm::BasicBlock* before = b.GetInsertBlock();
  const auto new_block = [&](const char* name) {
    return llvm::BasicBlock::Create(b.getContext(), name, before->getParent());
  };
  llvm::BasicBlock* loop = new_block("rare");
  llvm::BasicBlock* blend = new_block("blend");
  llvm::BasicBlock* end = new_block("end");
  b.CreateCondBr(count_lanes(is_usual) > 0 ? b.CreateAndReduce(is_usual) : is_usual, end, loop,
                 llvm::MDBuilder(b.getContext()).createBranchWeights(1 << 20, 1));

  b.SetInsertPoint(loop);
  llvm::PHINode* lane = b.CreatePHI(b.getInt32Ty(), 2);
  llvm::PHINode* earlier = b.CreatePHI(usual->getType(), 2);
  Value* results = call_in_lane(b, call, operands, earlier, lane);
  Value* next = b.CreateAdd(lane, b.getInt32(1));
  lane->addIncoming(b.getInt32(0), before);
  lane->addIncoming(next, loop);
  earlier->addIncoming(usual, before);
  earlier->addIncoming(results, loop);
  b.CreateCondBr(b.CreateICmpSLT(next, b.getInt32(count_lanes(usual))), loop, blend);

  b.SetInsertPoint(blend);
  Value* blended = b.CreateSelect(is_usual, usual, results);
  b.CreateBr(end);

  b.SetInsertPoint(end);
  llvm::PHINode* result = b.CreatePHI(usual->getType(), 2);
  result->addIncoming(usual, before);
  result->addIncoming(blended, blend);
  return result;
}

}  // namespace tw
