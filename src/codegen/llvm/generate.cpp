// Drives LLVM over one module.
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Verifier.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Target/TargetMachine.h>

#include "codegen/codegen.h"
#include "codegen/llvm/emitter.h"
#include "codegen/llvm/machine.h"
#include "runtime/abi.h"
#include "support/check.h"

namespace tw {
namespace {

/// The schedule has made every decision about loops and vectors, so this only tidies.
constexpr const char* pipeline =
    "function(sroa,early-cse,instsimplify,simplifycfg,loop-mssa(licm),adce)";

void run_passes(llvm::Module& module, llvm::TargetMachine& machine) {
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager components;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(&machine);
  builder.registerModuleAnalyses(modules);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, components, modules);
  llvm::ModulePassManager passes;
  llvm::cantFail(builder.parsePassPipeline(passes, pipeline));
  passes.run(module, modules);
}

std::string generate(const Target& target, bool optimize, CodeForm form,
                     const std::function<void(llvm::Module&)>& fill) {
  const auto machine = make_machine(target, optimize);
  llvm::LLVMContext context;
  context.setDiscardValueNames(form != CodeForm::Llvm);
  llvm::Module module("tilewright", context);
  module.setTargetTriple(machine->getTargetTriple().str());
  module.setDataLayout(machine->createDataLayout());
  fill(module);

  llvm::SmallString<0> text;
  llvm::raw_svector_ostream stream(text);
  if (llvm::verifyModule(module, &stream)) internal_error(text.str());
  if (optimize) run_passes(module, *machine);
  if (form == CodeForm::Llvm) {
    module.print(stream, nullptr);
  } else {
    llvm::legacy::PassManager passes;
    const auto type = form == CodeForm::Object ? llvm::CodeGenFileType::ObjectFile
                                               : llvm::CodeGenFileType::AssemblyFile;
    ensure(!machine->addPassesToEmitFile(passes, stream, nullptr, type), "LLVM cannot emit code");
    passes.run(module);
  }
  return std::string(text);
}

void add_section(llvm::Module& module, const char* symbol, const char* section,
                 std::string_view bytes) {
  llvm::Constant* contents = llvm::ConstantDataArray::getString(module.getContext(), bytes, false);
  auto* global =
      llvm::cast<llvm::GlobalVariable>(module.getOrInsertGlobal(symbol, contents->getType()));
  global->setInitializer(contents);
  global->setConstant(true);
  global->setVisibility(llvm::GlobalValue::HiddenVisibility);
  global->setSection(section);
}

}  // namespace

std::string generate_code(const Function& function, const Target& target, CodeForm form) {
  const bool is_entry = function.name == abi::entry_symbol;
  return generate(target, !is_entry, form, [&](llvm::Module& module) {
    llvm::Function* code = Emitter(module, target).emit(function);
    if (!is_entry) code->setVisibility(llvm::GlobalValue::HiddenVisibility);
  });
}

std::string generate_data(std::string_view metadata, const Target& target) {
  return generate(target, false, CodeForm::Object, [&](llvm::Module& module) {
    add_section(module, "tw_metadata", abi::metadata_section, metadata);
    add_section(module, weights_symbol, abi::weights_section, "?");
  });
}

}  // namespace tw
