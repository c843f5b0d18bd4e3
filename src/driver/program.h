// A model as kernels and the memory between them: what the graph becomes before there is any code.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "runtime/metadata.h"
#include "target/target.h"
#include "tilewright/options.h"
#include "tilewright/schedule.h"
#include "tilewright/signature.h"

namespace tw {

class Chooser;

using BufferId = int;

struct Buffer {
  TensorType type;
  std::optional<Array> constant;
};

/// A tensor in a buffer.
struct Port {
  TensorType type;
  BufferId buffer = -1;
  Expr offset = 0;  ///< In elements.
};

struct KernelCall {
  Schedule schedule;
  KernelInfo info;
  Expr flops = 0;
  std::vector<std::string> suspects;  ///< The nodes to name for a bad value, if not all.
};

/// A region that a plug-in runs, or whose code it has generated.
struct PluginCall {
  KernelInfo info;
  RegionInfo region;
  Exprs sizes;
  Expr flops = 0;
  std::vector<std::string> objects;
};

struct Action;

struct Body {
  std::vector<Port> inputs, outputs;
  std::vector<Action> actions;
};

/// A kernel, a plug-in's region, or else a structural node. An inner graph reads the action's
/// inputs directly, and a loop's carried values live in the action's outputs.
struct Action {
  std::optional<KernelCall> kernel;
  Node node;  ///< Its operator, attributes and sources.
  std::vector<Port> inputs, outputs;
  std::vector<Body> inner_graphs;
  std::optional<PluginCall> plugin;
};

struct Program {
  std::vector<Buffer> buffers;
  Body body;
  std::vector<Action>
      setup;  ///< Kernels that need only constants, such as those that pack weights.

  /// Symbols that are no input's size, as formulas of those that are.
  ExprMap<Expr> derived_sizes;

  int plugin_calls = 0;

  Port add_buffer(const TensorType& type, std::optional<Array> constant = {}) {
    buffers.push_back({type, std::move(constant)});
    return {type, static_cast<BufferId>(buffers.size()) - 1};
  }
};

/// Fuses the graph's nodes, and implements and schedules each group.
Program plan_program(const Graph& graph, const Target& target, Optimize optimize,
                     Chooser* chooser = nullptr);

/// The same for the targets of one library, from the best, with a chooser for each. The programs
/// have the same buffers, and the first has the set-up of them all.
std::vector<Program> plan_programs(const Graph& graph, std::span<const Target> targets,
                                   Optimize optimize, std::span<Chooser> choosers);

/// Compiles and runs the set-up on this machine, and makes constants of the results that the body
/// reads. A large model's are written to files, and are only mapped.
void run_setup(std::span<Program> programs);
inline void run_setup(Program& program) { run_setup({&program, 1}); }

/// Calls `function` on each action, with those of an inner graph after the action that holds it.
void for_each_action(const Body& body, const std::function<void(const Action&)>& function);

/// The buffers that a body reads or writes, in order of first use.
std::vector<BufferId> buffers_of(const Body& body);

/// Such as `node "conv1"`, to begin a message with.
std::string describe_nodes(const std::vector<std::string>& names);

}  // namespace tw
