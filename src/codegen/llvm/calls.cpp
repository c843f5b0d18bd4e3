// Calls into the runtime and to other functions, and parallel loops, which are both.
#include <llvm/IR/MDBuilder.h>

#include <array>
#include <cstddef>

#include "codegen/llvm/arithmetic.h"
#include "codegen/llvm/emitter.h"
#include "ir/index_check.h"
#include "runtime/abi.h"
#include "support/check.h"

namespace tw {

llvm::Value* Emitter::context_field(std::string_view name) {
  using abi::Context;
  static constexpr auto fields = std::to_array<std::pair<std::string_view, std::size_t>>({
      {"threads", offsetof(Context, threads)},
      {"fault", offsetof(Context, fault)},
      {"parallel_for", offsetof(Context, parallel_for)},
      {"reserve", offsetof(Context, reserve)},
      {"output", offsetof(Context, output)},
      {"fail", offsetof(Context, fail)},
      {"run_region", offsetof(Context, run_region)},
      {"begin_kernel", offsetof(Context, begin_kernel)},
      {"end_kernel", offsetof(Context, end_kernel)},
      {"device_weights", offsetof(Context, device_weights)},
      {"launch", offsetof(Context, launch)},
      {"device_copy", offsetof(Context, device_copy)},
      {"download", offsetof(Context, download)},
      {"seed", offsetof(Context, seed)},
  });
  for (const auto& [field, offset] : fields) {
    if (field == name) return b_.CreateConstGEP1_64(b_.getInt8Ty(), context_, offset);
  }
  internal_error("the context has no field " + std::string(name));
}

/// Every operand and result of a service travels in one 64-bit register.
llvm::Value* Emitter::call_service(std::string_view name, std::vector<Value*> operands) {
  operands.insert(operands.begin(), context_);
  std::vector<llvm::Type*> types;
  for (const Value* operand : operands) types.push_back(operand->getType());
  return b_.CreateCall(llvm::FunctionType::get(b_.getInt64Ty(), types, false),
                       b_.CreateLoad(b_.getPtrTy(), context_field(name)), operands);
}

llvm::Value* Emitter::call(const Expr& call) {
  const std::string& name = call->name;
  if (name == "thread") return thread_;
  if (name == "weights") {
    auto* weights =
        llvm::cast<llvm::GlobalVariable>(module_.getOrInsertGlobal(weights_symbol, b_.getInt8Ty()));
    weights->setVisibility(llvm::GlobalValue::HiddenVisibility);
    return b_.CreatePtrToInt(weights, b_.getInt64Ty());
  }
  std::vector<Value*> operands;
  for (const Expr& arg : call->args) operands.push_back(value(arg));
  if (constexpr std::string_view prefix = "context."; name.starts_with(prefix)) {
    const std::string field = name.substr(prefix.size());
    if (operands.empty()) return b_.CreateLoad(b_.getInt64Ty(), context_field(field));
    return call_service(field, operands);
  }
  scopes_.note_call();
  if (name == "copy") {
    return b_.CreateMemCpy(b_.CreateIntToPtr(operands[0], b_.getPtrTy()), {},
                           b_.CreateIntToPtr(operands[1], b_.getPtrTy()), {}, operands[2]);
  }
  operands.insert(operands.begin(), context_);
  std::vector<llvm::Type*> types;
  for (const Value* operand : operands) types.push_back(operand->getType());
  llvm::FunctionCallee callee =
      module_.getOrInsertFunction(name, llvm::FunctionType::get(b_.getInt32Ty(), types, false));
  llvm::cast<llvm::Function>(callee.getCallee())
      ->setVisibility(llvm::GlobalValue::HiddenVisibility);
  return b_.CreateCall(callee, operands);
}

/// For a loop that may never end, whose turns are counted in memory. Now and then it starts an
/// empty parallel loop, which is where a runtime looks for an interruption.
void Emitter::allow_interruption(Value* turns) {
  constexpr std::int64_t turns_between = 1 << 14;
  Value* count = b_.CreateAdd(b_.CreateLoad(b_.getInt64Ty(), turns), b_.getInt64(1));
  b_.CreateStore(count, turns);
  llvm::BasicBlock* ask = new_block("ask");
  llvm::BasicBlock* go_on = new_block("go_on");
  b_.CreateCondBr(b_.CreateIsNull(b_.CreateAnd(count, turns_between - 1)), ask, go_on,
                  llvm::MDBuilder(llvm_).createBranchWeights(1, turns_between));
  b_.SetInsertPoint(ask);
  Value* none = llvm::ConstantPointerNull::get(b_.getPtrTy());
  call_service("parallel_for", {none, none, b_.getInt64(0)});
  b_.CreateBr(go_on);
  b_.SetInsertPoint(go_on);
}

/// The first thread to meet a fault has the runtime write its message, with the values of the first
/// lane that failed.
void Emitter::report_fault(Value* failed, const Expr& require, std::span<Value* const> values,
                           Value* failed_lanes) {
  llvm::BasicBlock* fault = new_block("fault");
  llvm::BasicBlock* go_on = new_block("go_on");
  b_.CreateCondBr(failed, fault, go_on, llvm::MDBuilder(llvm_).createBranchWeights(1, 1 << 20));
  b_.SetInsertPoint(fault);
  Value* exchange =
      b_.CreateAtomicCmpXchg(context_field("fault"), llvm::ConstantPointerNull::get(b_.getPtrTy()),
                             b_.CreateGlobalString(require->name), llvm::MaybeAlign(),
                             llvm::AtomicOrdering::Monotonic, llvm::AtomicOrdering::Monotonic);
  const auto report = [&] {
    Value* lane = b_.getInt64(0);
    if (failed_lanes != nullptr) {
      lane = b_.CreateBinaryIntrinsic(llvm::Intrinsic::cttz,
                                      b_.CreateBitCast(failed_lanes, b_.getIntNTy(lanes_)),
                                      b_.getTrue());
    }
    Value* list = stack_memory(llvm::ArrayType::get(b_.getInt64Ty(), values.size()));
    for (std::size_t i = 0; i < values.size(); ++i) {
      b_.CreateStore(
          values[i]->getType()->isVectorTy() ? b_.CreateExtractElement(values[i], lane) : values[i],
          b_.CreateConstGEP1_64(b_.getInt64Ty(), list, i));
    }
    call_service("fail", {b_.CreateGlobalString(fault_message(require, "\x01")), list,
                          b_.getInt64(values.size())});
  };
  if (!values.empty()) branch(b_.CreateExtractValue(exchange, 1), report);
  b_.CreateBr(go_on);
  b_.SetInsertPoint(go_on);
}

/// The body becomes a function, whose pointers LLVM knows not to overlap, and an `abi::Task` that
/// calls it with the contents of a closure.
void Emitter::parallel_loop(const Stmt& loop) {
  const FreeNames names = free_names(loop);
  Function part{function_->getName().str() + ".part", names.tensors, names.variables};
  for (const char* name : {"begin", "end", "thread"}) part.scalars.push_back(variable(name));
  Emitter inner(module_, target_, scopes_.facts());
  llvm::Function* body = inner.begin_function(part);
  body->setLinkage(llvm::Function::InternalLinkage);
  const unsigned captured = body->arg_size() - 3;
  inner.thread_ = body->getArg(captured + 2);
  inner.counted_loop(loop, body->getArg(captured), body->getArg(captured + 1));
  inner.b_.CreateRet(b_.getInt32(0));

  auto* layout =
      llvm::StructType::get(llvm_, body->getFunctionType()->params().take_front(captured));
  llvm::Type* index = b_.getInt64Ty();
  llvm::Function* task = llvm::Function::Create(
      llvm::FunctionType::get(b_.getVoidTy(), {b_.getPtrTy(), index, index, index}, false),
      llvm::Function::InternalLinkage, function_->getName() + ".task", module_);
  task->setDoesNotThrow();
  llvm::IRBuilder<> unpack(llvm::BasicBlock::Create(llvm_, "entry", task));
  std::vector<Value*> arguments;
  for (unsigned i = 0; i < captured; ++i) {
    arguments.push_back(unpack.CreateLoad(layout->getElementType(i),
                                          unpack.CreateStructGEP(layout, task->getArg(0), i)));
  }
  for (unsigned i = 1; i < 4; ++i) arguments.push_back(task->getArg(i));
  unpack.CreateCall(body, arguments);
  unpack.CreateRetVoid();

  std::vector<Value*> contents{context_};
  for (const Tensor& tensor : names.tensors) contents.push_back(scopes_.lookup(tensor->id));
  for (const Expr& scalar : names.variables) contents.push_back(value(scalar));
  Value* closure = stack_memory(layout);
  for (unsigned i = 0; i < captured; ++i)
    b_.CreateStore(contents[i], b_.CreateStructGEP(layout, closure, i));
  call_service("parallel_for", {task, closure, value(loop->value)});
  scopes_.note_writes(loop);
}

}  // namespace tw
