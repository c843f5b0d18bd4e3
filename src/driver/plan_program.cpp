#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <set>

#include "driver/blame.h"
#include "driver/operands.h"
#include "driver/plugins.h"
#include "driver/program.h"
#include "driver/weight_store.h"
#include "driver/weight_uses.h"
#include "graph/decode.h"
#include "graph/structure.h"
#include "ir/simplify.h"
#include "ir/walk.h"
#include "passes/place_parts.h"
#include "passes/quantized.h"
#include "schedule/state.h"
#include "strategy/chooser.h"
#include "strategy/common_layouts.h"
#include "strategy/implement.h"
#include "support/check.h"
#include "support/interrupt.h"
#include "support/text.h"

namespace tw {
namespace {

bool is_empty(const TensorType& type) { return is_constant(product(type.shape), 0); }

/// The input that a loop or both branches of an `if` hand on as it is, to be their output `i`.
std::optional<std::size_t> unchanged_input(const Node& node, std::size_t i) {
  if (!node.is("if") && !node.is("loop")) return std::nullopt;
  const auto input = handed_on(node.inner_graphs[0], i);
  if (node.is("if")) return input == handed_on(node.inner_graphs[1], i) ? input : std::nullopt;
  const Ints& appends = node.attrs.integers("appends");
  return input == i && i < appends.size() && appends[i] < 0 ? input : std::nullopt;
}

/// What all inner graphs share, and all targets.
struct Shared {
  Program& program;
  std::map<const Graph*, KnownValues> known;
  std::optional<CommonLayouts> layouts;  ///< If there are several targets.
  WeightStore weights{program};

  /// Kernels that look up rows of a table are made last, since a product may yet pack that table.
  /// Until then each has an empty action, and those are in this order.
  std::deque<std::function<Action()>> look_ups;

  void add_look_ups(Body& body) {
    for (Action& action : body.actions) {
      for (Body& inner : action.inner_graphs) add_look_ups(inner);
      if (action.kernel || action.node.op) continue;
      action = look_ups.front()();
      look_ups.pop_front();
    }
  }
};

/// Plans one graph, which may be an inner graph.
class Planner : public std::enable_shared_from_this<Planner> {
 public:
  Planner(Shared& shared, Setting setting)
      : shared_(shared), setting_(std::move(setting)), graph_(setting_.graph) {
    setting_.foldable = shared.known.at(&graph_).foldable;
    setting_.uses = shared.known.at(&graph_).uses;
    if (shared.layouts) setting_.layouts = &*shared.layouts;
    fusion_ = fuse(setting_);
    parts_ = place_parts(setting_, fusion_);
    for (const auto& [value, placement] : parts_.written)
      setting_.strides[value] = placement.strides;
  }

  /// Any `destinations` are where the outputs must end up.
  Body run(const std::vector<Port>& inputs, const std::vector<Port>& destinations = {}) {
    body_.inputs = inputs;
    for (std::size_t i = 0; i < destinations.size(); ++i)
      ports_[graph_.outputs()[i].value] = destinations[i];
    for (std::size_t i = 0; i < inputs.size(); ++i)
      ports_[graph_.inputs()[i]] = retyped(inputs[i], graph_.inputs()[i]);
    // Sizes are checked before anything is allocated for them, so a check runs as early as it can.
    const ExprMap<bool> late = late_symbols(graph_);
    const auto is_early = [&](const Node& node) {
      if (node.is("name_sizes")) return !late.contains(node.attrs.exprs("symbols")[0]);
      if (!node.is("check")) return false;
      Exprs parts = node.attrs.exprs("values");
      parts.push_back(node.attrs.exprs("condition")[0]);
      return std::ranges::none_of(parts, [&](const Expr& part) { return uses_any(part, late); });
    };
    for (const Node& node : graph_.nodes()) {
      if (is_early(node)) add_structural(node);
    }
    for (NodeId id = 0; id < std::ssize(graph_.nodes()); ++id) {
      check_interrupt();
      if (!is_early(graph_.nodes()[id])) add_node(id);
    }
    for (const GraphOutput& output : graph_.outputs()) body_.outputs.push_back(port(output.value));
    for (std::size_t i = 0; i < destinations.size(); ++i) {
      if (body_.outputs[i].buffer != destinations[i].buffer)
        add_copy(graph_.outputs()[i].value, destinations[i], {}, {});
    }
    return std::move(body_);
  }

  /// Copies each output that lies in a buffer which the loop is about to overwrite.
  void detach_outputs(Body& body, std::span<const Port> outputs, const std::vector<bool>& kept) {
    std::set<BufferId> overwritten;
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (!kept[i]) overwritten.insert(outputs[i].buffer);
    }
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (kept[i] || !overwritten.contains(body.outputs[i].buffer)) continue;
      body.outputs[i] = program_.add_buffer(body.outputs[i].type);
      add_copy(graph_.outputs()[i].value, body.outputs[i], {}, {});
      std::ranges::move(std::exchange(body_.actions, {}), std::back_inserter(body.actions));
    }
  }

 private:
  Port retyped(Port port, ValueId value) const {
    port.type = graph_[value];
    return port;
  }

  Port port(ValueId value) {
    if (const auto found = ports_.find(value); found != ports_.end()) return found->second;
    const auto part = parts_.written.find(value);
    if (part != parts_.written.end()) return ports_[value] = port_of(value, part->second);
    if (graph_[value].constant) return weights_.constant(graph_[value]);
    return ports_[value] = program_.add_buffer(graph_[value]);
  }

  Port port_of(ValueId value, const Placement& placement) {
    const Port whole = port(placement.whole);
    return {graph_[value], whole.buffer, whole.offset + placement.offset};
  }

  void add_node(NodeId id) {
    const Node& node = graph_.nodes()[id];
    switch (fusion_.roles[id]) {
      case Role::Inside: return;
      case Role::Kernel: return add_group(fusion_.groups.at(id));
      case Role::Alias:
        ports_[node.outputs[0]] = retyped(port(node.inputs[0]), node.outputs[0]);
        return;
      case Role::Concat:
        for (const auto& [value, placement] : parts_.copied[id]) {
          add_copy(value, port_of(value, placement), placement.strides, node.sources);
        }
        return;
      case Role::Structural: return add_structural(node);
    }
  }

  void add_copy(ValueId value, const Port& to, const Exprs& strides,
                const std::vector<std::string>& sources) {
    if (is_empty(to.type)) return;
    body_.actions.push_back(action_of(implement_copy(setting_, value, strides),
                                      {.nodes = sources, .ops = {"copy"}}, {to}));
  }

  void add_group(const Group& group) {
    const std::vector<ValueId>& results = graph_.nodes()[group.nodes.back()].outputs;
    const auto has_no_elements = [&](ValueId value) { return is_empty(graph_[value]); };
    if (std::ranges::all_of(results, has_no_elements)) return;
    if (setting_.foldable[results[0]]) return add_setup(group);
    std::vector<Port> outputs;
    for (const ValueId value : results) outputs.push_back(port(value));
    const std::vector<ValueId> tables = tables_of(group);
    if (tables.empty()) return body_.actions.push_back(action_of(group, outputs));
    body_.actions.emplace_back();
    shared_.look_ups.emplace_back([self = shared_from_this(), &group, tables, outputs] {
      for (const ValueId table : tables) self->read_from_packed_copy(table);
      return self->action_of(group, outputs);
    });
  }

  void add_setup(const Group& group) {
    const std::vector<ValueId>& results = graph_.nodes()[group.nodes.back()].outputs;
    std::vector<TensorType> types;
    for (const ValueId value : results) types.push_back(graph_[value]);
    const std::vector<Port> ports = weights_.compute(action_of(group, {}), types);
    for (std::size_t i = 0; i < results.size(); ++i) ports_[results[i]] = ports[i];

    const auto reverses = [&](NodeId id) { return is_reversible(graph_, graph_.nodes()[id]); };
    if (!std::ranges::all_of(group.nodes, reverses)) return;
    const ValueId from = graph_.nodes()[group.nodes.front()].inputs[0];
    const Expr position = size_variable("position");
    const Element zero{unflatten_index(position, graph_[from].shape), cast(graph_[from].dtype, 0)};
    const Element moved = Draft(setting_, group).forward(from, zero, results[0]);
    weights_.note_move(port(from), ports[0], position, flatten_index(moved.at, types[0].shape),
                       simplify(moved.value));
  }

  /// The known tensors, as they are stored, in which the group looks up elements.
  std::vector<ValueId> tables_of(const Group& group) const {
    std::vector<ValueId> tables;
    for (const NodeId id : group.nodes) {
      const Node& node = graph_.nodes()[id];
      if (!node.op->name.starts_with("gather") || !setting_.foldable[node.inputs[0]]) continue;
      const bool is_encoded = as_encoded(graph_, node.inputs[0]).has_value();
      for (const ValueId table :
           is_encoded ? graph_.producer(node.inputs[0])->inputs : std::vector{node.inputs[0]}) {
        if (as_integer(product(graph_[table].shape)) > min_encoded_elements)
          tables.push_back(table);
      }
    }
    return tables;
  }

  void read_from_packed_copy(ValueId table) {
    const std::optional<WeightStore::Copy> copy = weights_.packed_copy(port(table));
    if (!copy) return;
    const auto read = [copy, shape = graph_[table].shape](const Tensor& packed, const Indices& at) {
      return copy->read(packed, flatten_index(at, shape));
    };
    setting_.stand_ins[table] = {copy->port.type, read};
  }

  /// A kernel of the set-up has no outputs yet.
  Action action_of(const Group& group, std::vector<Port> outputs) {
    KernelInfo info{.nodes = sources_of(graph_, group)};
    for (const NodeId id : group.nodes) info.ops.push_back(graph_.nodes()[id].op->name);
    if (is_quantized_) info.reason = describe_floats(graph_, group.nodes);
    const auto context = [&] { return describe_nodes(info.nodes); };
    ScheduledKernel kernel = with_context(context, [&] {
      return shared_.layouts ? shared_.layouts->implement(setting_, group)
                             : implement(setting_, group);
    });
    std::vector<std::string> suspects = checking_sources(graph_, group, kernel.schedule);
    Action action = action_of(std::move(kernel), info, std::move(outputs));
    action.kernel->suspects = std::move(suspects);
    return action;
  }

  Action action_of(ScheduledKernel kernel, KernelInfo info, std::vector<Port> outputs) {
    Action action{.outputs = std::move(outputs)};
    for (const KernelInput& operand : kernel.operands)
      action.inputs.push_back(port_of(operand, info, !action.outputs.empty()));
    action.inputs = with_tables(program_, kernel.schedule, action.inputs);
    info.implementation = std::move(kernel.implementation);
    info.device = device_name(setting_.target.device);
    info.schedule = std::move(kernel.origin);
    if (!info.reason.empty() && !kernel.reason.empty()) info.reason += "; ";
    info.reason += kernel.reason;
    action.node.sources = info.nodes;
    action.kernel = {std::move(kernel.schedule), std::move(info), kernel.flops};
    return action;
  }

  /// What a kernel of the set-up reads is not stored for that.
  Port port_of(const KernelInput& operand, const KernelInfo& user, bool is_stored) {
    const Port given = retyped(port(operand.value), operand.value);
    if (!operand.packing) {
      if (setting_.stand_ins.contains(operand.value))
        return weights_.packed_copy(given).value().port;
      if (is_stored && setting_.foldable[operand.value]) weights_.note_use(given);
      return given;
    }
    const Tensor& result = state_of(*operand.packing).outputs[0];
    const TensorType type{result.dtype(), simplify(result.shape())};
    const Action packing{
        .kernel = KernelCall{*operand.packing, {.nodes = user.nodes, .ops = {"pack"}}},
        .node = {.sources = user.nodes},
        .inputs = {given}};
    const Port packed = weights_.compute(packing, {&type, 1})[0];
    if (is_stored && operand.unpack) weights_.note_packing(given, packed, operand.unpack);
    return packed;
  }

  void add_structural(const Node& node) {
    Action action{.node = {.op = node.op, .attrs = node.attrs, .sources = node.sources}};
    for (const ValueId value : node.inputs) action.inputs.push_back(port(value));
    std::vector<bool> kept;
    for (const ValueId value : node.outputs) {
      const auto input = unchanged_input(node, kept.size());
      if (input) ports_[value] = retyped(action.inputs[*input], value);
      kept.push_back(input.has_value());
      action.outputs.push_back(port(value));
    }
    if (node.is("region")) {
      action.plugin =
          call_plugin(graph_, node, setting_.foldable, setting_.target, program_.plugin_calls++);
      return body_.actions.push_back(std::move(action));
    }
    if (node.is("slices")) {
      action.inner_graphs.push_back(plan_slices(node, action));
      return add_with_inner_graphs(std::move(action), node, 0);
    }
    const std::size_t carried = node.is("loop") ? node.attrs.integer("carried") : 0;
    std::vector<Port> inputs = action.inputs;
    std::copy_n(action.outputs.begin(), carried, inputs.begin());
    for (const Graph& inner : node.inner_graphs) {
      const auto planner = planner_of(inner);
      planner->detach_outputs(action.inner_graphs.emplace_back(planner->run(inputs)),
                              std::span(inputs).first(carried), kept);
    }
    add_with_inner_graphs(std::move(action), node, carried);
  }

  /// Weights are stored only if something reads them as they are, which passing them on does not.
  void add_with_inner_graphs(Action action, const Node& node, std::size_t carried) {
    for (std::size_t i = node.inputs.size(); i-- > carried && !node.inner_graphs.empty();) {
      if (setting_.foldable[node.inputs[i]])
        action.inputs.erase(action.inputs.begin() + static_cast<std::ptrdiff_t>(i));
    }
    body_.actions.push_back(std::move(action));
  }

  /// The inner graph reads and writes its slices where they lie.
  Body plan_slices(const Node& node, const Action& action) {
    const Graph& inner = node.inner_graphs[0];
    const auto slice_of = [&](const Port& whole, const TensorType& type) {
      const Expr skipped = substitute(
          product(type.shape), {{node.attrs.exprs("items")[0], node.attrs.exprs("first")[0]}});
      return Port{type, whole.buffer, whole.offset + skipped};
    };
    std::vector<Port> inputs = action.inputs;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (!is_passed_whole(node, i)) inputs[i] = slice_of(inputs[i], inner[inner.inputs()[i]]);
    }
    std::vector<Port> destinations;
    for (std::size_t i = 0; i < action.outputs.size(); ++i)
      destinations.push_back(slice_of(action.outputs[i], inner[inner.outputs()[i].value]));
    const ExprMap<Expr> batch{{node.attrs.exprs("items")[0], node.attrs.exprs("total")[0]}};
    return planner_of(inner, batch)->run(inputs, destinations);
  }

  std::shared_ptr<Planner> planner_of(const Graph& inner, ExprMap<Expr> batch = {}) {
    Setting setting{.graph = inner,
                    .target = setting_.target,
                    .optimize = setting_.optimize,
                    .chooser = setting_.chooser,
                    .batch = std::move(batch)};
    return std::make_shared<Planner>(shared_, std::move(setting));
  }

  Shared& shared_;
  Program& program_ = shared_.program;
  WeightStore& weights_ = shared_.weights;
  Setting setting_;
  const Graph& graph_;
  bool is_quantized_ = is_quantized(graph_);
  Fusion fusion_;
  Parts parts_;
  Body body_;
  std::map<ValueId, Port> ports_;
};

}  // namespace

Program plan_program(const Graph& graph, const Target& target, Optimize optimize,
                     Chooser* chooser) {
  const std::span choosers(chooser, chooser != nullptr ? 1 : 0);
  return std::move(plan_programs(graph, {&target, 1}, optimize, choosers)[0]);
}

std::vector<Program> plan_programs(const Graph& graph, std::span<const Target> targets,
                                   Optimize optimize, std::span<Chooser> choosers) {
  std::vector<Program> programs(targets.size());
  Shared shared{programs[0], find_known_values(graph, optimize)};
  if (targets.size() > 1) shared.layouts.emplace(targets[0]);
  std::vector<Port> inputs;
  for (const ValueId input : graph.inputs()) inputs.push_back(programs[0].add_buffer(graph[input]));
  for (std::size_t i = 0; i < targets.size(); ++i) {
    Chooser* chooser = choosers.empty() ? nullptr : &choosers[i];
    const Setting setting{
        .graph = graph, .target = targets[i], .optimize = optimize, .chooser = chooser};
    programs[i].body = std::make_shared<Planner>(shared, setting)->run(inputs);
    shared.add_look_ups(programs[i].body);
  }
  for (Program& program : std::span(programs).subspan(1)) program.buffers = programs[0].buffers;
  return programs;
}

}  // namespace tw
