#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "driver/libraries.h"
#include "driver/program.h"
#include "graph/structure.h"
#include "passes/passes.h"
#include "passes/place_parts.h"
#include "passes/quantized.h"
#include "schedule/state.h"
#include "strategy/implement.h"
#include "support/check.h"
#include "support/interrupt.h"
#include "support/text.h"

namespace tw {
namespace {

bool is_empty(const Port& port) { return is_constant(product(port.type.shape), 0); }

/// What all regions share, so that weights are stored once.
struct Weights {
  std::map<std::tuple<const void*, DType, Ints>, Port> constants;
  std::map<std::tuple<BufferId, std::string, std::string>, Port>
      packed;  ///< By offset and packing.
};

/// Plans one graph, which may be a region.
class Planner {
 public:
  Planner(Program& program, Weights& weights, Setting setting)
      : program_(program), weights_(weights), setting_(std::move(setting)), graph_(setting_.graph) {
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
    const Exprs late = bound_symbols(graph_);
    const auto is_early = [&](const Node& node) {
      if (!node.is("check")) return false;
      Exprs parts = node.attrs.exprs("values");
      parts.push_back(node.attrs.exprs("condition")[0]);
      return std::ranges::none_of(late, [&](const Expr& symbol) {
        return std::ranges::any_of(parts, [&](const Expr& part) { return uses(part, symbol); });
      });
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
  void detach_outputs(Body& body, std::span<const Port> carried) {
    for (std::size_t i = 0; i < carried.size(); ++i) {
      if (std::ranges::count(carried, body.outputs[i].buffer, &Port::buffer) == 0) continue;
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
    const std::optional<Array>& constant = graph_[value].constant;
    if (!constant) return ports_[value] = program_.add_buffer(graph_[value]);
    const auto [known, is_new] =
        weights_.constants.try_emplace({constant->data(), constant->dtype(), constant->shape()});
    if (is_new) known->second = program_.add_buffer(graph_[value], constant);
    return known->second;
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
    if (is_empty(to)) return;
    add_kernel(implement_copy(setting_, value, strides), {.nodes = sources, .ops = {"copy"}}, {to},
               false);
  }

  void add_group(const Group& group) {
    const Node& last = graph_.nodes()[group.nodes.back()];
    std::vector<Port> outputs;
    for (const ValueId value : last.outputs) outputs.push_back(port(value));
    if (std::ranges::all_of(outputs, is_empty)) return;
    KernelInfo info;
    std::set<std::string> named;
    for (const NodeId id : group.nodes) {
      info.ops.push_back(graph_.nodes()[id].op->name);
      for (const std::string& source : graph_.nodes()[id].sources) {
        if (named.insert(source).second) info.nodes.push_back(source);
      }
    }
    if (is_quantized_) info.reason = describe_floats(graph_, group.nodes);
    const auto context = [&] { return describe_nodes(info.nodes); };
    add_kernel(with_context(context, [&] { return implement(setting_, group); }), info, outputs,
               setting_.foldable[last.outputs[0]]);
  }

  void add_kernel(ScheduledKernel kernel, KernelInfo info, std::vector<Port> outputs,
                  bool is_setup) {
    Action action{.outputs = std::move(outputs)};
    for (const KernelInput& operand : kernel.operands) {
      action.inputs.push_back(operand.packing ? packed(operand.value, *operand.packing, info)
                                              : port(operand.value));
    }
    info.implementation = std::move(kernel.implementation);
    info.device = device_name(setting_.target.device);
    info.schedule = std::move(kernel.origin);
    if (!info.reason.empty() && !kernel.reason.empty()) info.reason += "; ";
    info.reason += kernel.reason;
    action.node.sources = info.nodes;
    action.kernel = {std::move(kernel.schedule), std::move(info), kernel.flops};
    (is_setup ? program_.setup : body_.actions).push_back(std::move(action));
  }

  Port packed(ValueId value, const Schedule& packing, const KernelInfo& user) {
    const Port from = port(value);
    const auto [known, is_new] = weights_.packed.try_emplace(
        {from.buffer, to_string(from.offset), structural_key(state_of(packing))});
    if (!is_new) return known->second;
    const Tensor& result = state_of(packing).outputs[0];
    known->second = program_.add_buffer({result.dtype(), result.shape()});
    add_kernel({packing, {{value}}, "loops", 0}, {.nodes = user.nodes, .ops = {"pack"}},
               {known->second}, true);
    return known->second;
  }

  void add_structural(const Node& node) {
    Action action{.node = {.op = node.op, .attrs = node.attrs, .sources = node.sources}};
    for (const ValueId value : node.inputs) action.inputs.push_back(port(value));
    for (const ValueId value : node.outputs) action.outputs.push_back(port(value));
    if (node.is("region")) {
      action.library =
          call_library(graph_, node, setting_.foldable, setting_.target, program_.library_calls++);
      return body_.actions.push_back(std::move(action));
    }
    if (node.is("slices")) {
      action.regions.push_back(plan_slices(node, action));
      return body_.actions.push_back(std::move(action));
    }
    const std::size_t carried = node.is("loop") ? node.attrs.integer("carried") : 0;
    std::vector<Port> inputs = action.inputs;
    std::copy_n(action.outputs.begin(), carried, inputs.begin());
    std::vector<bool> foldable;
    for (const ValueId value : node.inputs)
      foldable.push_back(foldable.size() >= carried && setting_.foldable[value]);
    for (const Graph& region : node.regions) {
      Planner planner = planner_of(region, foldable);
      planner.detach_outputs(action.regions.emplace_back(planner.run(inputs)),
                             std::span(inputs).first(carried));
    }
    body_.actions.push_back(std::move(action));
  }

  /// The region reads and writes its slices where they lie.
  Body plan_slices(const Node& node, const Action& action) {
    const Graph& region = node.regions[0];
    const auto slice_of = [&](const Port& whole, const TensorType& type) {
      const Expr skipped = substitute(
          product(type.shape), {{node.attrs.exprs("items")[0], node.attrs.exprs("first")[0]}});
      return Port{type, whole.buffer, whole.offset + skipped};
    };
    std::vector<Port> inputs = action.inputs;
    std::vector<bool> foldable;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const bool is_cut = node.attrs.integers("cut")[i] != 0;
      if (is_cut) inputs[i] = slice_of(inputs[i], region[region.inputs()[i]]);
      foldable.push_back(!is_cut && setting_.foldable[node.inputs[i]]);
    }
    std::vector<Port> destinations;
    for (std::size_t i = 0; i < action.outputs.size(); ++i)
      destinations.push_back(slice_of(action.outputs[i], region[region.outputs()[i].value]));
    const ExprMap<Expr> batch{{node.attrs.exprs("items")[0], node.attrs.exprs("total")[0]}};
    return planner_of(region, foldable, batch).run(inputs, destinations);
  }

  /// `foldable` tells of the region's inputs.
  Planner planner_of(const Graph& region, const std::vector<bool>& foldable,
                     ExprMap<Expr> batch = {}) {
    return {program_,
            weights_,
            {region,
             setting_.target,
             setting_.optimize,
             find_foldable(region, foldable, true),
             {},
             setting_.chooser,
             std::move(batch)}};
  }

  Program& program_;
  Weights& weights_;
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
  Program program;
  std::vector<Port> inputs;
  for (const ValueId input : graph.inputs()) inputs.push_back(program.add_buffer(graph[input]));
  Weights weights;
  const Setting setting{graph, target, optimize, find_foldable(graph), {}, chooser};
  program.body = Planner(program, weights, setting).run(inputs);
  return program;
}

}  // namespace tw
