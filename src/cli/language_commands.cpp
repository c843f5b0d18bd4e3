#include "cli/language_commands.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "language/sampler.h"
#include "runner/commands.h"
#include "support/parse_number.h"
#include "support/text.h"
#include "tilewright/language.h"

namespace tw::cli {
namespace {

using runner::UsageError;

struct Arguments {
  std::string model, prompt;
  std::string max_tokens, temperature, top_k, top_p, min_p, repetition_penalty, seed;
  std::vector<std::string> stop;
  int threads = 0;
};

template <class Number>
void parse(std::optional<Number>& number, const std::string& text, const char* option) {
  if (text.empty()) return;
  number = parse_number<Number>(text);
  if (number) return;
  throw UsageError(fmt::format("{} takes a {}number, not {}", option,
                               std::is_integral_v<Number> ? "whole " : "", quote(text)));
}

GenerateOptions generate_options(const Arguments& arguments) try {
  GenerateOptions options{.stop = arguments.stop};
  parse(options.max_tokens, arguments.max_tokens, "--max-tokens");
  parse(options.temperature, arguments.temperature, "--temperature");
  parse(options.top_k, arguments.top_k, "--top-k");
  parse(options.top_p, arguments.top_p, "--top-p");
  parse(options.min_p, arguments.min_p, "--min-p");
  parse(options.repetition_penalty, arguments.repetition_penalty, "--repetition-penalty");
  parse(options.seed, arguments.seed, "--seed");
  language::check_options(options);
  return options;
} catch (const InvalidInput& error) {
  throw UsageError(error.what());
}

void generate(const Arguments& arguments, const CompileFlags& flags) {
  if (arguments.prompt.empty()) throw UsageError("give --prompt TEXT, the text to continue");
  const GenerateOptions options = generate_options(arguments);
  refuse_hub_name(arguments.model);
  flags.is_library(arguments.model);  // It refuses options that cannot apply.
  CompileOptions compiling = flags.compile_options();
  compiling.threads = arguments.threads;
  const LanguageModel model(arguments.model, compiling);
  Generation text = model.generate(arguments.prompt, options);
  while (const std::optional<std::string> piece = text.next()) runner::print(*piece);
  runner::print("\n");
  if (text.finish() == Generation::Finish::ContextFull)
    fmt::print(stderr, "warning: the context of {} tokens is full\n", model.context_length());
}

/// With -c, Python would also import whatever lies in the current folder.
constexpr const char* chat_program = R"(
import sys
sys.path[:] = filter(None, sys.path)
try:
    from tilewright._chat import main
except ImportError as error:
    sys.exit(f"error: chat needs the tilewright package in {sys.executable}, or in the Python "
             f"that TILEWRIGHT_PYTHON names: {error}")
sys.exit(main(sys.argv[1:]))
)";

}  // namespace

void refuse_hub_name(const std::string& model) {
  if (std::ranges::count(model, '/') != 1 || model.starts_with('/')) return;
  for (const char* ending : {".gguf", ".onnx", ".so", ".tflite"}) {
    if (model.ends_with(ending)) return;
  }
  if (::access(model.substr(0, model.find('/')).c_str(), F_OK) == 0) return;
  throw InvalidInput(model +
                     " is no file or folder; only `tilewright chat` and the Python package "
                     "download models from the Hugging Face Hub");
}

runner::Command generate_command(CompileFlags& flags) {
  const auto given = std::make_shared<Arguments>();
  const std::vector<runner::Option> options{
      {"MODEL", "", "A GGUF file, a checkpoint's folder, or a library made from one",
       &given->model},
      {"--prompt", "TEXT", "The text to continue", &given->prompt},
      {"--max-tokens", "N", "Default: until the context is full", &given->max_tokens},
      {"--temperature", "X", "0 takes the likeliest token", &given->temperature},
      {"--top-k", "N", "Keep the N likeliest tokens; 0 keeps all", &given->top_k},
      {"--top-p", "X", "Keep the likeliest tokens until they have this probability", &given->top_p},
      {"--min-p", "X", "Drop tokens under this share of the likeliest one's probability",
       &given->min_p},
      {"--repetition-penalty", "X", "Over 1, discourage the tokens so far",
       &given->repetition_penalty},
      {"--seed", "N", "Make the sampling repeat", &given->seed},
      {"--stop", "TEXT", "End the text here; may be repeated", &given->stop},
      {"--threads", "N", "Default: TILEWRIGHT_NUM_THREADS, else every usable core",
       &given->threads}};
  return {"generate", "Continue a text with a language model", flags.options(options),
          [given, &flags] { generate(*given, flags); }};
}

runner::Command chat_command() {
  return {"chat", "Talk with a language model; needs the Python package", {}, [] {
            throw UsageError("chat must be the first argument");
          }};
}

int start_chat(std::span<char* const> arguments) {
  const char* named = std::getenv("TILEWRIGHT_PYTHON");
  std::vector<const char*> command{named != nullptr ? named : "python3", "-c", chat_program};
  command.insert(command.end(), arguments.begin(), arguments.end());
  command.push_back(nullptr);
  ::execvp(command[0], const_cast<char* const*>(command.data()));
  fmt::print(stderr, "error: chat needs Python, but {} cannot be started; set TILEWRIGHT_PYTHON\n",
             quote(command[0]));
  return 1;
}

}  // namespace tw::cli
