#include "runner/commands.h"

#include <algorithm>
#include <cstdio>
#include <filesystem>

#include "runner/destinations.h"
#include "runner/outputs.h"
#include "runner/report_job.h"
#include "runtime/inputs.h"
#include "runtime/session.h"
#include "runtime/thread_count.h"
#include "support/check.h"
#include "support/descriptor.h"
#include "support/text.h"

namespace tw::runner {
namespace {

namespace fs = std::filesystem;

struct Arguments {
  std::string model;
  RunFlags flags;
  std::string output;
  int top = 0;
  bool json = false;
  std::string trace;
  std::string html;
  std::string runner;
};

/// Checks all that it can before the model is opened, which may mean compiling it.
NamedArrays read_feeds(const Arguments& arguments) {
  runtime::thread_count(arguments.flags.threads);
  return arguments.flags.read_inputs();
}

void run(const Arguments& arguments, const ModelOpener& opener) {
  const Destinations destinations(arguments.model, {arguments.output});
  const Reading reading;
  const NamedArrays feeds = read_feeds(arguments);
  runtime::Session session(opener.open(arguments.model), arguments.flags.threads);
  const Metadata& metadata = session.metadata();
  const std::vector<Array> outputs = reading.files().while_unchanged(
      [&] { return session.run(runtime::order_inputs(metadata, feeds)); });
  if (!arguments.output.empty()) {
    destinations.write(arguments.output, output_file(arguments.output, metadata.outputs, outputs));
  }
  if (!arguments.output.empty() && arguments.top == 0) return;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    print(output_heading(metadata.outputs[i].name, outputs[i]));
    print(arguments.top > 0 ? top_elements(outputs[i], arguments.top) : preview(outputs[i]));
  }
}

void report(const Arguments& arguments, const ModelOpener& opener, bool profiles) {
  const Destinations destinations(arguments.model, {arguments.trace, arguments.html});
  const ReportJob job{arguments.model, read_feeds(arguments), arguments.flags.threads, profiles,
                      arguments.json};
  const ReportTexts texts =
      arguments.runner.empty()
          ? make_report(job, opener.open(arguments.model))
          : request_report(job, opener.read(arguments.model), arguments.runner);
  if (!arguments.trace.empty()) destinations.write(arguments.trace, texts.trace);
  if (!arguments.html.empty()) destinations.write(arguments.html, texts.html);
  print(texts.summary);
}

void bench(const Arguments& arguments, const ModelOpener& opener) {
  report(arguments, opener, false);
}
void profile(const Arguments& arguments, const ModelOpener& opener) {
  report(arguments, opener, true);
}

/// Both a name and a path may hold '=', so this prefers the first one that a file's name follows.
std::size_t find_separator(const std::string& assignment) {
  std::error_code ignored;
  for (std::size_t at = 0; (at = assignment.find('=', at)) != std::string::npos; ++at) {
    if (fs::exists(assignment.substr(at + 1), ignored)) return at;
  }
  return assignment.find('=');
}

}  // namespace

std::vector<Option> RunFlags::options(const Option& model, const std::vector<Option>& own) {
  std::vector<Option> all{
      model,
      {"--input", "NAME=FILE.npy", "One input; may be repeated", &input_files},
      {"--inputs", "FILE.npz", "Inputs by name", &input_archive},
      {"--threads", "N", "Default: TILEWRIGHT_NUM_THREADS, else every usable core", &threads}};
  all.insert(all.end(), own.begin(), own.end());
  return all;
}

NamedArrays RunFlags::read_inputs() const {
  NamedArrays feeds = read_named_files(input_files, "--input");
  if (!input_archive.empty()) feeds.merge(read_npz(input_archive));
  return feeds;
}

std::vector<Command> running_commands(const ModelOpener& opener) {
  const auto arguments = std::make_shared<Arguments>();
  const auto command = [&](const char* name, const char* help,
                           void (*action)(const Arguments&, const ModelOpener&),
                           const std::vector<Option>& own) {
    std::vector<Option> options =
        arguments->flags.options({"MODEL", "", opener.help, &arguments->model}, own);
    options.insert(options.end(), opener.options.begin(), opener.options.end());
    return Command{name, help, options, [=] { action(*arguments, opener); }};
  };
  const Option json{"--json", "", "Print JSON", &arguments->json};
  const Option runner{"--runner", "COMMAND",
                      R"(Measure elsewhere: "ssh board tilewright-run worker")",
                      &arguments->runner};
  return {
      command(
          "run", "Run a model, and print or save its outputs", run,
          {{"-o,--output", "FILE.npz", "Save the outputs by name", &arguments->output},
           {"--top", "N", "Print the N largest elements of each output's rows", &arguments->top}}),
      command("bench", "Measure a model's latency, on made-up inputs unless some are given", bench,
              {json, runner}),
      command("profile", "Measure each kernel against this machine's peak", profile,
              {json,
               runner,
               {"--trace", "FILE.json", "Write one run as a Chrome trace", &arguments->trace},
               {"--html", "FILE.html", "Write a page with a roofline plot", &arguments->html}}),
  };
}

NamedArrays read_named_files(std::span<const std::string> assignments, std::string_view option) {
  NamedArrays arrays;
  for (const std::string& assignment : assignments) {
    const std::size_t separator = find_separator(assignment);
    if (separator == std::string::npos) {
      throw UsageError(std::string(option) + " takes NAME=FILE.npy, not " + quote(assignment));
    }
    const std::string name = assignment.substr(0, separator);
    if (arrays.contains(name))
      throw UsageError(std::string(option) + " is given twice for " + quote(name));
    arrays[name] = read_npy(assignment.substr(separator + 1));
  }
  return arrays;
}

void print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw_write_error("to standard output");
  }
}

}  // namespace tw::runner
