#include "passes/widen_halves.h"

#include <algorithm>
#include <ranges>

#include "ops/halves.h"
#include "ops/ops.h"
#include "support/dtype.h"

namespace tw {
namespace {

constexpr ValueId absent = -1;

bool has_halves(const Graph& graph) {
  return std::ranges::any_of(std::views::iota(0, graph.value_count()),
                             [&](ValueId value) { return is_half(graph[value].dtype); }) ||
         std::ranges::any_of(graph.nodes(), [](const Node& node) {
           return std::ranges::any_of(node.inner_graphs, has_halves);
         });
}

bool is_control_flow(const Node& node) { return node.is("if") || node.is("loop"); }

DType widened(DType type) { return is_half(type) ? DType::Float32 : type; }

/// What a value of the old graph has become. Either is made from the other when it is first needed.
struct Forms {
  ValueId wide = absent;    ///< For a value of any other type, the value itself.
  ValueId narrow = absent;  ///< In half precision.
  bool is_exact = false;    ///< Whether `narrow` has lost nothing.
};

class Widener {
 public:
  /// The new graph's inputs and outputs have these types: the old ones, or their widened ones.
  Widener(const Graph& old, const std::vector<DType>& inputs, std::vector<DType> outputs)
      : old_(old),
        output_types_(std::move(outputs)),
        forms_(old.value_count()),
        feeds_arithmetic_(old.value_count()),
        is_stored_(old.value_count()) {
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const Value& input = old[old.inputs()[i]];
      set(old.inputs()[i], graph_.add_input(input.name, {inputs[i], input.shape}));
    }
    for (const StateTensor& state : old.state()) graph_.add_state(state);
    trace_uses();
  }

  Graph run() {
    for (const Node& node : old_.nodes()) {
      sources_ = node.sources;
      add(node);
      // A rounding that follows its value closely joins the kernel that makes it.
      for (const ValueId output : node.outputs) {
        if (is_stored_[output] && is_half(old_[output].dtype)) narrow(output);
      }
    }
    for (std::size_t i = 0; i < output_types_.size(); ++i) {
      const auto& [name, value] = old_.outputs()[i];
      graph_.add_output(name, is_half(output_types_[i]) ? narrow(value) : wide(value));
    }
    return std::move(graph_);
  }

 private:
  void trace_uses() {
    for (std::size_t i = 0; i < output_types_.size(); ++i)
      (is_half(output_types_[i]) ? is_stored_ : feeds_arithmetic_)[old_.outputs()[i].value] = true;
    for (const Node& node : std::views::reverse(old_.nodes())) {
      const HalfUse use = half_use(*node.op, node.attrs);
      const bool moves = use == HalfUse::Moves;
      const bool computes = moves ? static_cast<bool>(feeds_arithmetic_[node.outputs[0]])
                                  : use != HalfUse::Keeps || is_control_flow(node);
      for (const ValueId input : node.inputs) {
        if (computes) feeds_arithmetic_[input] = true;
        if (moves && is_stored_[node.outputs[0]]) is_stored_[input] = true;
      }
    }
  }

  void set(ValueId value, ValueId made) {
    forms_[value] = is_half(graph_[made].dtype) ? Forms{absent, made, true} : Forms{made};
    if (graph_[made].name.empty() && graph_[made].producer != no_node)
      graph_.set_name(made, old_[value].name);
  }

  Forms& forms(ValueId value) {
    if (forms_[value].wide == absent && forms_[value].narrow == absent)
      set(value, graph_.add_constant(old_[value].constant.value(), old_[value].name));
    return forms_[value];
  }

  ValueId cast(DType type, ValueId made) {
    return graph_.add(find_op("cast"), {made}, {{"dtype", type}}, sources_)[0];
  }

  ValueId wide(ValueId value) {
    Forms& f = forms(value);
    return f.wide != absent ? f.wide : f.wide = cast(DType::Float32, f.narrow);
  }

  ValueId narrow(ValueId value) {
    Forms& f = forms(value);
    return f.narrow != absent ? f.narrow : f.narrow = cast(old_[value].dtype, f.wide);
  }

  void add(const Node& node) {
    if (is_control_flow(node)) return add_control_flow(node);
    const HalfUse use = half_use(*node.op, node.attrs);
    if (use == HalfUse::Converts && rename(node)) return;
    const std::optional<DType> moved = use == HalfUse::Moves ? narrow_move(node) : std::nullopt;
    Node copy = node;
    for (ValueId& input : copy.inputs) {
      const DType type = old_[input].dtype;
      const bool is_narrow = moved ? is_float(type) : use == HalfUse::Keeps && is_half(type);
      input = is_narrow ? narrow(input) : wide(input);
    }
    const bool keeps_results = use == HalfUse::Keeps || use == HalfUse::Converts;
    std::vector<DType> types;
    for (const ValueId output : node.outputs)
      types.push_back(
          moved.value_or(keeps_results ? old_[output].dtype : widened(old_[output].dtype)));
    append(std::move(copy), types);
  }

  /// Adds a node that has new operands, and still its old outputs.
  void append(Node node, const std::vector<DType>& dtypes) {
    const std::vector<ValueId> outputs = node.outputs;
    std::vector<TensorType> types;
    for (std::size_t i = 0; i < outputs.size(); ++i)
      types.push_back({dtypes[i], old_[outputs[i]].shape});
    const bool may_fold = node.op->define && !node.inputs.empty() &&
                          std::ranges::all_of(node.inputs, [&](ValueId input) {
                            return graph_[input].constant.has_value();
                          });
    const std::vector<ValueId> made = may_fold
                                          ? graph_.add(node.op, node.inputs, node.attrs, sources_)
                                          : graph_.append(std::move(node), types);
    for (std::size_t i = 0; i < outputs.size(); ++i) set(outputs[i], made[i]);
  }

  /// Lets a cast's result be its operand, if it only widens a half or is implied.
  bool rename(const Node& node) {
    const DType from = old_[node.inputs[0]].dtype;
    const DType to = old_[node.outputs[0]].dtype;
    if (node.op != implied_cast() && !(is_half(from) && to == DType::Float32)) return false;
    const Forms given = forms(node.inputs[0]);
    const bool stays_exact = given.is_exact && (!is_half(to) || graph_[given.narrow].dtype == to);
    if (stays_exact) {
      forms_[node.outputs[0]] = given;
    } else {
      set(node.outputs[0], wide(node.inputs[0]));
    }
    return true;
  }

  /// The half-precision type in which to move the elements, if there is no need for more.
  std::optional<DType> narrow_move(const Node& node) {
    const ValueId result = node.outputs[0];
    const DType type = old_[result].dtype;
    if (!is_float(type)) return std::nullopt;
    if (is_half(type) && !feeds_arithmetic_[result]) return type;
    std::optional<DType> common;
    bool all_exact = true;
    for (const ValueId input : node.inputs) {
      if (!is_float(old_[input].dtype)) continue;
      const Forms& f = forms(input);
      // A cache that goes in and comes out again is also read as it is stored.
      if (f.is_exact && is_half(type) && is_stored_[result] && !graph_[f.narrow].constant)
        return type;
      if (f.is_exact && !common) common = graph_[f.narrow].dtype;
      all_exact = all_exact && f.is_exact && common == graph_[f.narrow].dtype;
    }
    return all_exact ? common : std::nullopt;
  }

  /// What a loop carries is wide, since it may be a running sum.
  void add_control_flow(const Node& node) {
    const std::size_t carried = node.is("loop") ? node.attrs.integer("carried") : 0;
    Node copy = node;
    std::vector<DType> inputs;
    for (ValueId& input : copy.inputs) {
      const bool is_narrow =
          inputs.size() >= carried && is_half(old_[input].dtype) && forms(input).is_exact;
      input = is_narrow ? narrow(input) : wide(input);
      inputs.push_back(graph_[input].dtype);
    }
    std::vector<DType> outputs;
    for (const ValueId output : node.outputs) {
      const bool is_wide = outputs.size() < carried || feeds_arithmetic_[output];
      outputs.push_back(is_wide ? widened(old_[output].dtype) : old_[output].dtype);
    }
    for (Graph& inner : copy.inner_graphs) inner = Widener(inner, inputs, outputs).run();
    append(std::move(copy), outputs);
  }

  const Graph& old_;
  Graph graph_;
  std::vector<DType> output_types_;
  std::vector<Forms> forms_;
  /// By old value: whether arithmetic reads it, and whether a narrow output holds it. Both look
  /// through moves.
  std::vector<bool> feeds_arithmetic_, is_stored_;
  std::vector<std::string> sources_;
};

}  // namespace

Graph widen_halves(const Graph& graph) {
  if (!has_halves(graph)) return graph;
  std::vector<DType> inputs;
  std::vector<DType> outputs;
  for (const ValueId input : graph.inputs()) inputs.push_back(graph[input].dtype);
  for (const GraphOutput& output : graph.outputs()) outputs.push_back(graph[output.value].dtype);
  return Widener(graph, inputs, std::move(outputs)).run();
}

}  // namespace tw
