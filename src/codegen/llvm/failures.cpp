#include "codegen/llvm/failures.h"

#include <llvm/IR/DiagnosticInfo.h>
#include <llvm/IR/DiagnosticPrinter.h>
#include <llvm/IR/LLVMContext.h>
#include <llvm/Support/ErrorHandling.h>
#include <llvm/Support/PrettyStackTrace.h>

#include <cstdio>
#include <string>
#include <string_view>
#include <utility>

#include "support/text.h"
#include "tilewright/error.h"

namespace tw {
namespace {

thread_local bool is_catching = false;

[[noreturn]] void refuse(std::string_view reason) {
  throw Unsupported("LLVM cannot generate code for this target: " +
                    printable(reason.substr(0, reason.find('\n'))));
}

/// Other libraries in the process may share this LLVM. For them it ends the process, as ever.
void on_fatal_error(void* /*data*/, const char* reason, bool /*diagnose*/) {
  if (is_catching) refuse(reason);
  std::fprintf(stderr, "LLVM ERROR: %s\n", reason);
}

void on_diagnostic(const llvm::DiagnosticInfo* info, void* first_error) {
  std::string& text = *static_cast<std::string*>(first_error);
  if (info->getSeverity() != llvm::DS_Error || !text.empty()) return;
  llvm::raw_string_ostream stream(text);
  llvm::DiagnosticPrinterRawOStream printer(stream);
  info->print(printer);
}

}  // namespace

void catch_llvm_failures(llvm::LLVMContext& context, const std::function<void()>& action) {
  [[maybe_unused]] static const bool installed = [] {
    llvm::install_fatal_error_handler(on_fatal_error);
    llvm::install_bad_alloc_error_handler([](void*, const char*, bool) { throw std::bad_alloc(); });
    return true;
  }();
  std::string first_error;
  context.setDiagnosticHandlerCallBack(on_diagnostic, &first_error);
  const void* trace = llvm::SavePrettyStackState();
  const bool was_catching = std::exchange(is_catching, true);
  try {
    action();
  } catch (...) {
    is_catching = was_catching;
    llvm::RestorePrettyStackState(trace);
    throw;
  }
  is_catching = was_catching;
  if (!first_error.empty()) refuse(first_error);
}

}  // namespace tw
