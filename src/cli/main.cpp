#include <filesystem>

#include "cli/c_header.h"
#include "cli/compile_flags.h"
#include "cli/language_commands.h"
#include "cli/tune_command.h"
#include "cli/verify_command.h"
#include "codegen/gpu/nvrtc.h"
#include "runner/commands.h"
#include "runner/destinations.h"
#include "runner/reports.h"
#include "support/check.h"
#include "support/files.h"
#include "support/text.h"

namespace tw::cli {
namespace {

using runner::Command;
using runtime::Library;

constexpr const char* any_model =
    "An ONNX, TFLite or language model, or a library made by `compile`";

struct Arguments {
  CompileFlags flags;
  std::string model;
  std::string output;
  std::string header;
  std::string emit;
  bool json = false;
};

void compile(const Arguments& arguments) {
  if (arguments.output.empty() && arguments.header.empty() && arguments.emit.empty()) {
    throw runner::UsageError("there is nothing to write; give -o FILE.so, --header or --emit");
  }
  refuse_hub_name(arguments.model);
  const runner::Destinations destinations(arguments.model, {arguments.output, arguments.header});
  if (arguments.flags.is_library(arguments.model)) {
    throw InvalidModel(arguments.model +
                       " is a library, not a model; `tilewright run` takes it as it is");
  }
  const Compiled compiled = arguments.flags.compile(arguments.model);
  if (!arguments.output.empty()) destinations.write(arguments.output, compiled.pieces);
  if (!arguments.header.empty()) {
    const std::string name = std::filesystem::path(arguments.header).stem();
    destinations.write(arguments.header, c_header(compiled.metadata, name));
  }
  if (!arguments.emit.empty()) runner::print(compiled.source(arguments.emit));
}

void inspect(const Arguments& arguments) {
  const Metadata metadata = arguments.flags.is_library(arguments.model)
                                ? runtime::read_metadata(arguments.model)
                                : arguments.flags.compile(arguments.model).metadata;
  runner::print((arguments.json ? runner::inspect_json : runner::inspect_text)(metadata));
}

std::shared_ptr<const Library> open(const CompileFlags& flags, const std::string& path) {
  if (flags.is_library(path)) return std::make_shared<Library>(path);
  const Compiled compiled = flags.compile(path);
  return compiled.source_files.while_unchanged(
      [&] { return with_context([&] { return path; }, [&] { return load_compiled(compiled); }); });
}

std::vector<Array> read(const CompileFlags& flags, const std::string& path) {
  if (flags.is_library(path)) return {map_file(path)};
  const Compiled compiled = flags.compile(path);
  return {compiled.source_files.while_unchanged([&] { return join_bytes(compiled.pieces); })};
}

std::vector<runner::Row> compilers_libraries() {
  try {
    return {{"nvrtc", gpu::nvrtc_version()}};
  } catch (const Error& error) {
    return {{"nvrtc", std::string("missing: ") + error.what()}};
  }
}

std::vector<Command> commands(Arguments& arguments) {
  CompileFlags& flags = arguments.flags;
  std::vector<Command> all = runner::running_commands(
      {any_model, flags.options(), [&](const std::string& path) { return open(flags, path); },
       [&](const std::string& path) { return read(flags, path); }});
  all.insert(all.begin(), {"compile", "Compile a model to a native library",
                           flags.options({
                               {"MODEL", "", "An ONNX, TFLite or language model", &arguments.model},
                               {"-o,--output", "FILE.so", "Write the library", &arguments.output},
                               {"--header", "FILE.h", "Write a C header for it", &arguments.header},
                               {"--emit",
                                "graph|dot|loops|llvm|asm|device|report",
                                "Print the model at one stage of compilation",
                                &arguments.emit,
                                {"graph", "dot", "loops", "llvm", "asm", "device", "report"}},
                           }),
                           [&] { compile(arguments); }});
  all.push_back({"inspect", "List a model's target, inputs, outputs and kernels",
                 flags.options({{"MODEL", "", any_model, &arguments.model},
                                {"--json", "", "Print JSON", &arguments.json}}),
                 [&] { inspect(arguments); }});
  all.push_back(generate_command(flags));
  all.push_back(chat_command());
  all.push_back(verify_command(flags));
  all.push_back(tune_command(flags));
  all.push_back(runner::doctor_command(compilers_libraries));
  return all;
}

}  // namespace
}  // namespace tw::cli

int main(int argc, char** argv) {
  if (argc > 1 && std::string_view(argv[1]) == "chat")
    return tw::cli::start_chat({argv + 2, argv + argc});
  tw::cli::Arguments arguments;
  return tw::runner::run_command_line("tilewright",
                                      "Compiles deep-learning models to fast native libraries.",
                                      tw::cli::commands(arguments), argc, argv);
}
