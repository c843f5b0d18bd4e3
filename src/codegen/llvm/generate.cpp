// Drives LLVM over one module.
#include <llvm/ADT/StringExtras.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/OptBisect.h>
#include <llvm/IR/Verifier.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Target/TargetMachine.h>

#include <future>
#include <thread>

#include "codegen/codegen.h"
#include "codegen/llvm/emitter.h"
#include "codegen/llvm/failures.h"
#include "codegen/llvm/machine.h"
#include "codegen/llvm/passes.h"
#include "runtime/abi.h"
#include "runtime/library_header.h"
#include "support/busy.h"
#include "support/check.h"
#include "support/interrupt.h"

namespace tw {
namespace {

/// The schedule has made every decision about loops and vectors, so this only tidies.
constexpr const char* pipeline =
    "function(sroa,early-cse,instsimplify,simplifycfg,loop-mssa(licm),adce)";

/// Over more instructions than this, a single pass can take seconds.
constexpr unsigned large_module = 5000;

}  // namespace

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

namespace {

/// LLVM asks it before each pass that can be skipped. Skipping would only slow the others down, so
/// an interruption leaves as a failure does.
struct InterruptGate : llvm::OptPassGate {
  bool isEnabled() const override { return true; }
  bool shouldRunPass(llvm::StringRef /*pass*/, llvm::StringRef /*unit*/) override {
    check_interrupt();
    return true;
  }
};

/// All of LLVM's objects that work on one module.
struct Workspace {
  std::unique_ptr<llvm::TargetMachine> machine;
  InterruptGate gate;
  llvm::LLVMContext context;
  llvm::Module module{"tilewright", context};
  llvm::SmallString<0> text;
  llvm::raw_svector_ostream stream{text};
  llvm::legacy::PassManager passes;

  void write(bool optimize, CodeForm form) {
    if (optimize) run_passes(module, *machine);
    if (form == CodeForm::Llvm) return module.print(stream, nullptr);
    const auto type = form == CodeForm::Object ? llvm::CodeGenFileType::ObjectFile
                                               : llvm::CodeGenFileType::AssemblyFile;
    ensure(!machine->addPassesToEmitFile(passes, stream, nullptr, type), "LLVM cannot emit code");
    context.setOptPassGate(gate);
    passes.run(module);
  }
};

std::string finish(std::unique_ptr<Workspace> work, bool optimize, CodeForm form) {
  Workspace* at_risk = work.release();
  catch_llvm_failures(at_risk->context, [&] { at_risk->write(optimize, form); });
  work.reset(at_risk);
  if (form != CodeForm::Assembly) return std::string(work->text);
  // The marks around what `keep_in_order` inserts, which is no instruction.
  llvm::SmallVector<llvm::StringRef> parts;
  work->text.str().split(parts, "\t#APP\n\t#NO_APP\n");
  return llvm::join(parts, "");
}

/// The same on a thread of its own, which an interruption leaves to end its current pass alone.
std::string finish_aside(std::unique_ptr<Workspace> work, bool optimize, CodeForm form) {
  const auto abandoned = std::make_shared<std::atomic<bool>>(false);
  std::packaged_task<std::string()> task([=, work = std::move(work)]() mutable {
    const Busy busy;
    const InterruptScope scope([&] { return abandoned->load(); });
    return finish(std::move(work), optimize, form);
  });
  std::future<std::string> text = task.get_future();
  std::thread(std::move(task)).detach();
  const Idle idle;
  while (text.wait_for(std::chrono::milliseconds(20)) != std::future_status::ready) {
    *abandoned = interrupted();
    if (*abandoned) throw Interrupted();
  }
  return text.get();
}

std::string generate(const Target& target, bool optimize, CodeForm form,
                     const std::function<void(llvm::Module&)>& fill) {
  const Busy busy;
  auto work = std::make_unique<Workspace>();
  work->machine = make_machine(target, optimize);
  work->context.setDiscardValueNames(form != CodeForm::Llvm);
  work->module.setTargetTriple(work->machine->getTargetTriple().str());
  work->module.setDataLayout(work->machine->createDataLayout());
  fill(work->module);
  if (llvm::verifyModule(work->module, &work->stream)) internal_error(work->text.str());
  check_interrupt();
  const bool is_large = work->module.getInstructionCount() > large_module;
  return is_large && interruption_flag() != nullptr ? finish_aside(std::move(work), optimize, form)
                                                    : finish(std::move(work), optimize, form);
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
  // In a library for several targets, a dot and a number follow the names of all but one's.
  const bool is_entry = function.name.substr(0, function.name.find('.')) == abi::entry_symbol;
  return generate(target, !is_entry, form, [&](llvm::Module& module) {
    llvm::Function* code = Emitter(module, target).emit(function);
    if (!is_entry) code->setVisibility(llvm::GlobalValue::HiddenVisibility);
  });
}

std::string generate_data(std::string_view metadata, std::string_view language,
                          const Target& target) {
  return generate(target, false, CodeForm::Object, [&](llvm::Module& module) {
    add_section(module, "tw_metadata", abi::metadata_section, metadata);
    if (!language.empty()) add_section(module, "tw_language", runtime::language_section, language);
    add_section(module, weights_symbol, abi::weights_section, "?");
  });
}

}  // namespace tw
