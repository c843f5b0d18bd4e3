#include "cli/verify_command.h"

#include <fmt/format.h>

#include <algorithm>

#include "driver/model.h"
#include "driver/program.h"
#include "driver/targets.h"
#include "driver/verify.h"
#include "graph/state.h"
#include "import/import.h"
#include "runner/commands.h"
#include "runtime/thread_count.h"
#include "support/check.h"
#include "support/distinct_names.h"
#include "support/parse_number.h"
#include "support/suggest.h"
#include "support/text.h"
#include "target/multipliers.h"

namespace tw::cli {
namespace {

struct Arguments {
  std::string model;
  runner::RunFlags flags;
  std::string expected;
  std::string tolerance;
};

/// Eight units in the last place of `BFloat16`, for a build whose products round their operands.
constexpr double rounded_tolerance = 0x1p-4;

/// Tensor cores take a model's halves as they are, where the plain build has `Float32`.
bool may_round(const Graph& graph, const Target& target) {
  if (target.device != DeviceKind::Cuda)
    return fastest_multiplier(target, {.rounds = true}).precision != Precision::Full;
  bool rounds = target.precision != Precision::Full;
  for (ValueId value = 0; value < graph.value_count(); ++value)
    rounds = rounds || is_half(graph[value].dtype);
  return rounds;
}

std::optional<double> parse_tolerance(const std::string& text) {
  if (text.empty()) return std::nullopt;
  const double value = parse_number<double>(text).value_or(-1);
  if (value >= 0) return value;
  throw runner::UsageError("--tolerance takes a number, such as 1e-4, not " + quote(text));
}

class Verifier {
 public:
  Verifier(const Arguments& arguments, const CompileFlags& flags)
      : path_(arguments.model),
        flags_(flags),
        tolerance_(parse_tolerance(arguments.tolerance)),
        threads_(runtime::thread_count(arguments.flags.threads)),
        feeds_(arguments.flags.read_inputs()) {
    if (arguments.expected.empty()) return;
    expected_ = runner::read_npz(arguments.expected);
    if (expected_.empty()) throw InvalidInput(arguments.expected + " holds no arrays");
  }

  void run() {
    const Verdict verdict = reading_.files().while_unchanged(
        [&] { return flags_.is_library(path_) ? check_library() : check_model(); });
    const char* oracle = expected_.empty() ? "the plain build" : "the expected values";
    if (!verdict.first) {
      runner::print(fmt::format("{} {} with {}\n", verdict.compared,
                                verdict.compared == 1 ? "tensor agrees" : "tensors agree", oracle));
      return;
    }
    const auto& [tensor, nodes, description] = *verdict.first;
    throw Error(fmt::format("{}: the first tensor to differ from {} is {}{}: {}", path_, oracle,
                            quote(tensor), nodes.empty() ? "" : ", from " + describe_nodes(nodes),
                            description));
  }

 private:
  Verdict check_model() {
    const CompileOptions options = flags_.compile_options();
    CompileOptions plain;  // With no layouts or libraries, not even those that the target names.
    const std::vector<Target> targets = resolve_targets(options.target, options.precision);
    plain.target = to_string(targets);
    plain.optimize = Optimize::None;
    plain.weights = options.weights;
    const Graph graph = import_file(path_, options);
    for (const Target& target : targets) {
      if (!tolerance_ && may_round(graph, target)) tolerance_ = rounded_tolerance;
    }
    if (!expected_.empty())
      return compare_with_expected(graph, build(options), expected_, tolerance_);
    if (options.optimize == Optimize::None) {
      throw runner::UsageError("the plain build can only be compared with --expected FILE.npz");
    }
    return compare_builds(graph, build(options), build(plain), tolerance_);
  }

  Build build(const CompileOptions& options) {
    return [this, options](Graph graph) {
      // The state takes the repeated outputs, which leaves all of the graph's own to be compared.
      for (const StateTensor& state : graph.state())
        graph.add_output(state.output, graph.outputs()[ends_of(graph, state).output].value);
      Compiled compiled = with_context([&] { return path_; },
                                       [&] { return compile_graph(std::move(graph), options); });
      // A first run multiplies its state's weights by zeros. A state that grows may need other
      // inputs for a second.
      const std::vector<StateInfo>& state = compiled.metadata.state;
      const bool runs_twice =
          expected_.empty() && !state.empty() &&
          std::ranges::all_of(state, [](const StateInfo& one) { return one.start == one.shape; });
      const Model model = make_model(std::move(compiled), threads_);
      // Expected values belong to particular inputs, so none can be made up for them.
      if (expected_.empty()) feeds_ = model.sample_inputs(feeds_);
      if (runs_twice) model.run(feeds_);
      return model.run(feeds_);
    };
  }

  Verdict check_library() const {
    if (expected_.empty()) {
      throw runner::UsageError(
          path_ + " is compiled already, so it can only be compared with --expected FILE.npz");
    }
    const Model model = load(path_, threads_);
    const std::vector<std::string> names = distinct_names(model.outputs());
    for (const auto& [name, array] : expected_) {
      if (std::ranges::count(names, name) != 0) continue;
      throw InvalidInput(
          fmt::format("{} has no output {}{}", path_, quote(name), did_you_mean(name, names)));
    }
    const std::vector<Array> outputs = model.run(feeds_);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (!expected_.contains(names[i])) continue;
      if (const auto problem =
              describe_difference(outputs[i], expected_.at(names[i]), tolerance_)) {
        return {expected_.size(), Difference{names[i], {}, *problem}};
      }
    }
    return {expected_.size()};
  }

  Reading reading_;
  std::string path_;
  const CompileFlags& flags_;
  std::optional<double> tolerance_;
  int threads_;
  Feeds feeds_, expected_;
};

}  // namespace

runner::Command verify_command(CompileFlags& flags) {
  const auto arguments = std::make_shared<Arguments>();
  const std::vector<runner::Option> options = arguments->flags.options(
      {"MODEL", "", "A model, or with --expected a library made by `compile`", &arguments->model},
      {{"--expected", "FILE.npz", "Outputs or inner tensors by name; default: the plain build's",
        &arguments->expected},
       {"--tolerance", "X", "As a share of a tensor's largest element; default: 1e-3",
        &arguments->tolerance}});
  return {"verify", "Name the first tensor that goes wrong", flags.options(options),
          [arguments, &flags] { Verifier(*arguments, flags).run(); }};
}

}  // namespace tw::cli
