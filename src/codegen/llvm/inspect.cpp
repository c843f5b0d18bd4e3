// Each loop's counter is given a label for a name. That leads from LLVM's loops back to ours, and
// as the name of their blocks it comes out in the comments of the assembly.
#include "codegen/inspect.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Analysis/BlockFrequencyInfo.h>
#include <llvm/Analysis/BranchProbabilityInfo.h>
#include <llvm/Analysis/LoopInfo.h>
#include <llvm/IR/Dominators.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/Target/TargetMachine.h>

#include "codegen/llvm/emitter.h"
#include "codegen/llvm/failures.h"
#include "codegen/llvm/machine.h"
#include "codegen/llvm/passes.h"
#include "support/busy.h"
#include "support/check.h"

namespace tw {
namespace {

using llvm::StringRef;

/// A block is cold if it runs once in more than this many iterations of its loop.
constexpr std::uint64_t cold_ratio = 1000;
constexpr const char* cold_name = "cold";

class Labels {
 public:
  Stmt mark(const Stmt& stmt) {
    const Stmt result = map_children(stmt, {}, [&](const Stmt& child) { return mark(child); });
    if (stmt->kind != StmtKind::For || stmt->loop == LoopKind::Vectorized) return result;
    ExprNode variable = *stmt->variable.operator->();
    variable.name = "loop." + std::to_string(loops_.size()) + ".";
    loops_.push_back(stmt.get());
    StmtNode loop = *result;
    loop.variable = make_expr(std::move(variable));
    return make_stmt(std::move(loop));
  }

  /// Null unless `name` is a label, or one to which LLVM has added digits.
  const StmtNode* find(StringRef name) const {
    std::size_t index = 0;
    const bool is_label = name.consume_front("loop.") && !name.consumeInteger(10, index) &&
                          name.consume_front(".") && name.ltrim("0123456789").empty();
    return is_label && index < loops_.size() ? loops_[index] : nullptr;
  }

 private:
  std::vector<const StmtNode*> loops_;
};

std::string tensor_at(const llvm::Value* address) {
  while (const auto* step = llvm::dyn_cast<llvm::GetElementPtrInst>(address))
    address = step->getPointerOperand();
  return llvm::isa<llvm::Argument>(address) ? address->getName().str() : "";
}

void note_access(const llvm::Instruction& instruction, LoopCode& code) {
  if (const auto* call = llvm::dyn_cast<llvm::IntrinsicInst>(&instruction)) {
    if (call->getIntrinsicID() == llvm::Intrinsic::masked_gather)
      code.gathered.insert(tensor_at(call->getArgOperand(0)));
    if (call->getIntrinsicID() == llvm::Intrinsic::masked_scatter)
      code.scattered.insert(tensor_at(call->getArgOperand(1)));
  } else if (llvm::isa<llvm::InsertElementInst>(instruction)) {
    // A broadcast fills only the first lane this way.
    const auto* load = llvm::dyn_cast<llvm::LoadInst>(instruction.getOperand(1));
    const auto* lane = llvm::dyn_cast<llvm::ConstantInt>(instruction.getOperand(2));
    if (load != nullptr && lane != nullptr && !lane->isZero())
      code.gathered.insert(tensor_at(load->getPointerOperand()));
  } else if (const auto* store = llvm::dyn_cast<llvm::StoreInst>(&instruction)) {
    if (llvm::isa<llvm::ExtractElementInst>(store->getValueOperand()))
      code.scattered.insert(tensor_at(store->getPointerOperand()));
  }
}

/// The counter of the innermost of our loops among `loop` and those around it, or null.
const llvm::PHINode* counter_of(const llvm::Loop* loop, const Labels& labels) {
  for (; loop != nullptr; loop = loop->getParentLoop()) {
    for (const llvm::PHINode& phi : loop->getHeader()->phis()) {
      if (labels.find(phi.getName()) != nullptr) return &phi;
    }
  }
  return nullptr;
}

/// Also names each block for its loop, or as cold.
void read_function(llvm::Function& function, const Labels& labels, CodeFacts& facts) {
  const llvm::DominatorTree dominators(function);
  const llvm::LoopInfo loops(dominators);
  const llvm::BranchProbabilityInfo odds(function, loops);
  const llvm::BlockFrequencyInfo frequencies(function, odds, loops);
  for (llvm::BasicBlock& block : function) {
    const llvm::PHINode* counter = counter_of(loops.getLoopFor(&block), labels);
    const llvm::BasicBlock* start = counter != nullptr ? counter->getParent() : &function.front();
    if (frequencies.getBlockFreq(&block).getFrequency() <
        frequencies.getBlockFreq(start).getFrequency() / cold_ratio) {
      block.setName(cold_name);
      continue;
    }
    block.setName(counter != nullptr ? counter->getName() : "outside");
    LoopCode& code = facts.loops[counter != nullptr ? labels.find(counter->getName()) : nullptr];
    for (const llvm::Instruction& instruction : block) note_access(instruction, code);
  }
}

void note_instruction(StringRef line, LoopCode& code) {
  const auto [mnemonic, operands] = line.ltrim().split('\t');
  if (line.ends_with(" Spill") || line.ends_with(" Reload")) {
    ++(line.ends_with(" Spill") ? code.spills : code.reloads);
    int bytes = 0;
    if (!line.split("-byte ").first.rsplit(' ').second.getAsInteger(10, bytes) && bytes >= 16)
      ++code.vector_moves;
  }
  if (llvm::is_contained(
          {"udiv", "sdiv", "divb", "divw", "divl", "divq", "idivb", "idivw", "idivl", "idivq"},
          mnemonic)) {
    ++code.divisions;
  }
  // The runtime's services are called through a register, which x86 marks with a star.
  if (const StringRef callee = operands.split('@').first.split(' ').first;
      (mnemonic == "callq" || mnemonic == "bl") && !callee.starts_with("*")) {
    code.calls.insert(callee.str());
  }
}

/// Comments after a block's label give its name, and the header of the loop that it is in.
void read_assembly(StringRef text, const Labels& labels, CodeFacts& facts) {
  struct MachineLoop {
    const StmtNode* ours = nullptr;
    LoopCode code;
  };
  std::map<StringRef, MachineLoop> by_header;
  StringRef block;
  StringRef name;
  MachineLoop* loop = nullptr;
  for (const StringRef line : llvm::split(text, '\n')) {
    if (line.starts_with(".LBB") || line.ltrim("#/ ").starts_with("%bb.")) {
      block = line.split(':').first.drop_front(2);
      name = line.split(':').second.split('%').second;
      loop = nullptr;
    }
    if (line.contains("Loop Header")) loop = &by_header[block];
    if (line.contains("in Loop: Header="))
      loop = &by_header[line.split("Header=").second.split(' ').first];
    if (loop == nullptr || name.starts_with(cold_name)) continue;
    if (loop->ours == nullptr) loop->ours = labels.find(name);
    note_instruction(line, loop->code);
  }
  // One loop of ours may have been emitted several times.
  for (auto& [header, found] : by_header) {
    if (found.ours == nullptr) continue;
    LoopCode& code = facts.loops[found.ours];
    code.calls.merge(found.code.calls);
    code.divisions = std::max(code.divisions, found.code.divisions);
    code.spills = std::max(code.spills, found.code.spills);
    code.reloads = std::max(code.reloads, found.code.reloads);
    code.vector_moves = std::max(code.vector_moves, found.code.vector_moves);
  }
}

struct Inspection {
  std::unique_ptr<llvm::TargetMachine> machine;
  llvm::LLVMContext context;
  llvm::Module module{"tilewright", context};
  llvm::SmallString<0> text;
  llvm::raw_svector_ostream stream{text};
  llvm::legacy::PassManager passes;

  CodeFacts run(const Labels& labels) {
    CodeFacts facts;
    run_passes(module, *machine);
    for (llvm::Function& function : module) {
      if (function.isIntrinsic() && !function.use_empty())
        facts.intrinsics.insert(function.getName().str());
      if (!function.isDeclaration()) read_function(function, labels, facts);
    }
    machine->Options.MCOptions.AsmVerbose = true;
    ensure(
        !machine->addPassesToEmitFile(passes, stream, nullptr, llvm::CodeGenFileType::AssemblyFile),
        "LLVM cannot emit code");
    passes.run(module);
    read_assembly(text, labels, facts);
    return facts;
  }
};

}  // namespace

CodeFacts inspect_code(const Function& function, const Target& target) {
  const Busy busy;
  Labels labels;
  Function marked = function;
  marked.body = labels.mark(function.body);
  auto work = std::make_unique<Inspection>();
  work->machine = make_machine(target, true);
  work->module.setTargetTriple(work->machine->getTargetTriple().str());
  work->module.setDataLayout(work->machine->createDataLayout());
  Emitter(work->module, target).emit(marked);

  CodeFacts facts;
  Inspection* at_risk = work.release();
  catch_llvm_failures(at_risk->context, [&] { facts = at_risk->run(labels); });
  work.reset(at_risk);
  return facts;
}

}  // namespace tw
